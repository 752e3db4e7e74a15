"""The hidden states that DMDIntel reads, and the choice of their layer.

Outside a study, a model's first call runs the eight sentences, which costs about as much as 120 tokens of text. Later
calls reuse the result, unless one pass over the prompt without a text, or a sum over each embedding, shows that the
model has changed. A model with hooks of your own is calibrated on every call. The option `layer` skips all of this.
"""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import NotRequired, TypedDict, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils.hooks import RemovableHandle
from transformers.pytorch_utils import Conv1D

from attriflow.data.text.parts import Input
from attriflow.errors import AttriflowError, UnsupportedError
from attriflow.methods.dmdintel.layer_rule import choose_layer
from attriflow.methods.examples import TextExample
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.running.runtime import ComputeIn, checked_logits, has_foreign_hooks, hooked
from attriflow.models.running.text_classifier import TextClassifier

CALIBRATION_SENTENCES = (
    "The train left the station ten minutes late.",
    "I really enjoyed the meal and would order it again.",
    "This charger stopped working after two days.",
    "Scientists described a new kind of frog in the forest.",
    "Nobody answered the phone, which was annoying.",
    "She painted the kitchen a warm shade of yellow.",
    "The plot was thin, but the acting saved the film.",
    "Prices rose again in the third quarter of the year.",
)


class StateOptions(TypedDict):
    """The options of `trajectories`."""

    layer: int | None
    layer_offset: int
    threshold: float
    debias: bool
    bias: NotRequired[str]
    precision: NotRequired[str]


@dataclass
class Trajectory:
    states: np.ndarray
    """h_t: (tokens, width)."""
    steps: np.ndarray
    """h_t - h_(t-1), for the units' tokens."""
    layer: int


def down_projections(clf: TextClassifier) -> list[torch.nn.Module]:
    """In each layer, the last linear map of the MLP that leads back to the model's width."""
    if "projections" not in clf.calibrations:
        config = clf.model.config.get_text_config()
        causal = clf.label_ids or any(getattr(module, "is_causal", False) for module in clf.model.modules())
        lists = [module for module in clf.model.modules() if isinstance(module, torch.nn.ModuleList)]
        blocks = next((list(stack) for stack in lists if len(stack) == config.num_hidden_layers), [])
        projections = [_down_projection(block, config.hidden_size) for block in blocks]
        if not causal or clf.model.config.is_encoder_decoder or not projections or None in projections:
            raise UnsupportedError("DMDIntel and PCA need a decoder with one MLP in each layer.")
        clf.calibrations["projections"] = projections
    return cast(list[torch.nn.Module], clf.calibrations["projections"])


def _down_projection(block: torch.nn.Module, width: int) -> torch.nn.Module | None:
    last = None
    for name, module in block.named_modules():
        layer = getattr(module, "base_layer", module)  # A LoRA wrapper's output includes its adapter.
        excluded = any(part in name.lower() for part in ("lora_", "base_layer", "attn", "attention", "expert"))
        if isinstance(layer, torch.nn.Linear | Conv1D) and not excluded:
            outputs, inputs = layer.weight.shape[:: -1 if isinstance(layer, Conv1D) else 1]
            last = module if outputs == width and (last is None or inputs != width) else last
    return last


class _FarEnoughError(Exception):
    """Ends a forward pass above the last layer that is needed."""


def read_layers(
    clf: TextClassifier, batch: Sequence[Encoded], layers: Sequence[int], precision: str, with_logits: bool = False
) -> tuple[dict[int, np.ndarray], np.ndarray | None]:
    """Each layer's output (batch, computed tokens, width), and the logits if they are wanted."""
    projections, by_layer = down_projections(clf), {}
    # Steps are small differences between states, and half precision's rounding would reorder them.
    dtype = torch.promote_types(clf.dtype, torch.float32) if precision == "full" else clf.dtype
    # The prefix's pass must not run under the hooks.
    prefix = clf.prefix_state(dtype) if clf.shared_prefix_length(batch) else None

    def reader(layer: int) -> RemovableHandle:
        def hook(module: torch.nn.Module, inputs: object, output: torch.Tensor) -> None:
            by_layer[layer] = output.reshape(len(batch), -1, output.shape[-1]).double().cpu().numpy()
            if layer == max(layers) and not with_logits:
                raise _FarEnoughError

        return projections[layer].register_forward_hook(hook)

    widened = ComputeIn(dtype, clf.dtype) if dtype != clf.dtype else nullcontext()
    with torch.no_grad(), hooked([reader(layer) for layer in layers]), suppress(_FarEnoughError), widened:
        return by_layer, checked_logits(clf.forward(batch, prefix=prefix))
    return by_layer, None


def _text_rows(states: np.ndarray, example: TextExample) -> np.ndarray:
    """Of a prompt's states (tokens, width): that of the token before the text, if there is one, and the text's."""
    encoded, shared = example.encoded, example.clf.shared_prefix_length([example.encoded])
    return states[max(encoded.start - shared - 1, 0) : encoded.stop - shared]


def instruction_bias(example: TextExample, rows: np.ndarray, layer: int, bias: str, precision: str) -> np.ndarray:
    """b: the state at the token before the text. Without one, or on request, the empty prompt's last state."""
    clf = cast(TextClassifier, example.clf)
    if bias == "before_text" and example.encoded.start:
        return rows[0]
    return _empty_prompts_states(clf, precision)[layer]


def _empty_prompts_states(clf: TextClassifier, precision: str) -> dict[int, np.ndarray]:
    """In each layer, the last state of the prompt without a text."""
    if ("bias", precision) not in clf.calibrations:
        by_layer, _ = read_layers(clf, [clf.probe("")], range(len(down_projections(clf))), precision)
        clf.calibrations["bias", precision] = {number: states[0, -1] for number, states in by_layer.items()}
    return cast(dict[int, np.ndarray], clf.calibrations["bias", precision])


def layer_cosines(clf: TextClassifier, texts: Sequence[Input], bias: str, precision: str) -> dict[int, float]:
    """From the middle layer on, the mean cosine between the texts' states and the instruction bias."""
    key = ("cosines", bias, precision, *texts)
    if key not in clf.calibrations:
        depth = len(down_projections(clf))
        layers = range(depth // 2, depth)

        def cosine(example: TextExample, states: np.ndarray, layer: int) -> float:
            b = instruction_bias(example, _text_rows(states, example), layer, bias, precision)
            return _cosine(states[example.computed_positions], b)

        def cosines(batch: list[TextExample]) -> list[list[float]]:
            by_layer, _ = read_layers(clf, [example.encoded for example in batch], layers, precision)
            return [[cosine(example, by_layer[n][row], n) for n in layers] for row, example in enumerate(batch)]

        examples = [TextExample(clf, text) for text in texts]
        rows = clf.map(cosines, examples, [example.encoded for example in examples], None)
        clf.calibrations[key] = dict(zip(layers, np.mean(rows, axis=0).tolist(), strict=True))
    return cast(dict[int, float], clf.calibrations[key])


_STANDARD: WeakKeyDictionary[TextClassifier, dict[tuple[str, str], tuple[bytes, dict[int, float]]]] = (
    WeakKeyDictionary()
)
"""For each model and its options, the `_fingerprint` and the cosines of the latest calibration."""


def _standard_cosines(clf: TextClassifier, bias: str, precision: str) -> dict[int, float]:
    """The cosines on our fixed sentences. They cost more than a short call does, so they are kept for the next."""
    sentences = [clf.prompter.filled(sentence) for sentence in CALIBRATION_SENTENCES]
    if (fingerprint := _fingerprint(clf, precision)) is None:
        return layer_cosines(clf, sentences, bias, precision)
    kept = _STANDARD.setdefault(clf, {})
    if (bias, precision) not in kept or kept[bias, precision][0] != fingerprint:
        kept[bias, precision] = (fingerprint, layer_cosines(clf, sentences, bias, precision))
    return kept[bias, precision][1]


def _fingerprint(clf: TextClassifier, precision: str) -> bytes | None:
    """Weights may change unseen between two calls. One short pass shows that, but for the rows of lookup tables.

    None if it might not: a hook may act on some positions only, and one token never uses its queries and keys.
    """
    if any(map(has_foreign_hooks, clf.model.modules())) or len(clf.probe("").ids) < 2:
        return None
    if ("fingerprint", precision) not in clf.calibrations:
        tables = [module.weight for module in clf.model.modules() if isinstance(module, torch.nn.Embedding)]
        row_sums = [table.detach().sum(1).double().cpu().numpy() for table in tables]
        states = _empty_prompts_states(clf, precision).values()
        clf.calibrations["fingerprint", precision] = sha256(np.concatenate([*row_sums, *states]).tobytes()).digest()
    return cast(bytes, clf.calibrations["fingerprint", precision])


def _cosine(states: np.ndarray, bias: np.ndarray) -> float:
    return float(np.mean(states @ bias / np.maximum(np.linalg.norm(states, axis=1) * np.linalg.norm(bias), 1e-30)))


def trajectories(
    clf: TextClassifier,
    examples: Sequence[TextExample],
    batch_size: int | None,
    *,
    layer: int | None,
    layer_offset: int,
    threshold: float,
    debias: bool,
    bias: str = "before_text",
    precision: str = "full",
) -> list[Trajectory]:
    """The text's states in one layer. They stay with the example, so that variants share one pass."""
    depth = len(down_projections(clf))
    if layer is None:
        layer = choose_layer(_standard_cosines(clf, bias, precision), threshold)
    elif layer >= depth:
        raise AttriflowError(f"The option 'layer' is {layer}, but this model has the layers 0 to {depth - 1}.")
    chosen = min(max(layer + layer_offset, 0), depth - 1)
    key = ("states", chosen, precision)

    def read(batch: list[TextExample]) -> list[None]:
        with_logits = any(example.logits is None for example in batch)
        # With the logits known, the tokens after the text are not needed either.
        encoded = [e.encoded if with_logits or clf.is_long(e.encoded) else e.encoded.up_to_text_end() for e in batch]
        by_layer, logits = read_layers(clf, encoded, [chosen], precision, with_logits)
        skipped = clf.shared_prefix_length(encoded)
        for row, (example, one) in enumerate(zip(batch, encoded, strict=True)):
            rows = by_layer[chosen][row, max(one.start - skipped - 1, 0) : one.stop - skipped]
            example.cache[key] = rows.copy()
            example.logits = logits[row] if example.logits is None and logits is not None else example.logits
        return [None] * len(batch)

    waiting = [example for example in examples if key not in example.cache]
    clf.map(read, waiting, [example.encoded for example in waiting], batch_size, is_watched=True)
    results = []
    for example in examples:
        rows = example.cache[key]
        states = rows - instruction_bias(example, rows, chosen, bias, precision) if debias else rows
        if not np.isfinite(states).all():
            raise AttriflowError("The model's hidden states are not finite. Load it with dtype float32 or bfloat16.")
        if not example.encoded.start:  # Nothing precedes the text.
            states = np.vstack([np.zeros_like(states[:1]), states])
        # The modes are fitted to all the states from the first field to the last, and only the units' steps are scored.
        scored = example.token_positions - example.encoded.start
        results.append(Trajectory(states[1:], np.diff(states, axis=0)[scored], chosen))
    return results
