"""The hidden states that DMDIntel and PCA read, and the cosines by which their layer is chosen.

A token's *state* is the output of the MLP's down projection in one layer. The *instruction bias* is the state at the
token before the text. It stands for the prompt's effect, and is subtracted from the text's states.

Outside a study, a model's first call chooses the layer on the eight `CALIBRATION_SENTENCES`, which costs about as much
as 120 tokens of text. Later calls reuse the result, unless one pass over the prompt without a text, or a sum over each
embedding, shows that the model has changed. A model with hooks of your own is calibrated on every call. The option
`layer` skips all of this.
"""

from collections.abc import Hashable, Sequence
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
from attriflow.errors import AttriflowError, NotFiniteError, UnsupportedError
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
    """The options that say which states to read. DMDIntel and PCA hand them on to `trajectories`."""

    layer: int | None
    layer_offset: int
    threshold: float
    debias: bool
    bias: NotRequired[str]
    precision: NotRequired[str]


@dataclass
class Trajectory:
    """One text's hidden states in one layer, token after token."""

    states: np.ndarray
    """The states h_t, shaped (tokens, width). Under `debias`, the state at the token before the text is subtracted."""
    steps: np.ndarray
    """The steps h_t - h_(t-1) of the tokens that get a score, shaped (scored tokens, width)."""
    layer: int


def down_projections(clf: TextClassifier) -> list[torch.nn.Module]:
    """Each layer's down projection: the last linear map of its MLP, which leads back to the model's width.

    Raises an UnsupportedError unless the model is a decoder with one MLP in each layer.
    """
    if "projections" not in clf.calibrations:
        config = clf.model.config.get_text_config()
        is_causal = bool(clf.label_ids) or any(getattr(module, "is_causal", False) for module in clf.model.modules())
        lists = [module for module in clf.model.modules() if isinstance(module, torch.nn.ModuleList)]
        blocks = next((list(stack) for stack in lists if len(stack) == config.num_hidden_layers), [])
        projections = [_down_projection(block, config.hidden_size) for block in blocks]
        if not is_causal or clf.model.config.is_encoder_decoder or not projections or None in projections:
            raise UnsupportedError("DMDIntel and PCA need a decoder with one MLP in each layer.")
        clf.calibrations["projections"] = projections
    return cast(list[torch.nn.Module], clf.calibrations["projections"])


def _down_projection(block: torch.nn.Module, width: int) -> torch.nn.Module | None:
    last = None
    for name, module in block.named_modules():
        layer = getattr(module, "base_layer", module)  # A LoRA wrapper's output includes its adapter.
        excluded = any(part in name.lower() for part in ("lora_", "base_layer", "attn", "attention", "expert"))
        if isinstance(layer, torch.nn.Linear | Conv1D) and not excluded:
            outputs, inputs = layer.weight.shape
            if isinstance(layer, Conv1D):  # GPT-2's linear layer stores its weight transposed.
                outputs, inputs = inputs, outputs
            if outputs == width and (last is None or inputs != width):
                last = module
    return last


class _FarEnoughError(Exception):
    """Raised by a hook to end a forward pass once the last layer that is needed has been read."""


def read_layers(
    clf: TextClassifier, batch: Sequence[Encoded], layers: Sequence[int], precision: str, with_logits: bool = False
) -> tuple[dict[int, np.ndarray], np.ndarray | None]:
    """Run a batch, and return the states (batch, computed tokens, width) of each of these layers, and the logits.

    The computed tokens are those after the prefix that all prompts share. Without `with_logits`, the pass stops after
    the last of the layers, and the logits are None. With it, the later layers run in the model's own precision.
    """
    projections = down_projections(clf)
    by_layer: dict[int, np.ndarray] = {}
    # Steps are small differences between states, and half precision's rounding would reorder them.
    dtype = torch.promote_types(clf.dtype, torch.float32) if precision == "full" else clf.dtype
    # The prefix's pass must not run under the hooks.
    prefix = clf.prefix_state(dtype) if clf.shared_prefix_length(batch) else None
    widening = ComputeIn(dtype, clf.dtype)

    def reader(layer: int) -> RemovableHandle:
        def hook(module: torch.nn.Module, inputs: object, output: torch.Tensor) -> None:
            by_layer[layer] = output.reshape(len(batch), -1, output.shape[-1]).double().cpu().numpy()
            if layer == max(layers):
                if not with_logits:
                    raise _FarEnoughError
                widening.for_linear_layers = clf.dtype

        return projections[layer].register_forward_hook(hook)

    widened = widening if dtype != clf.dtype else nullcontext()
    with torch.no_grad(), hooked([reader(layer) for layer in layers]), suppress(_FarEnoughError), widened:
        return by_layer, checked_logits(clf.forward(batch, prefix=prefix))
    return by_layer, None


def _text_rows(states: np.ndarray, encoded: Encoded, skipped: int) -> np.ndarray:
    """Cut a prompt's states (computed tokens, width) down to the token before the text, if any, and the text's tokens.

    `skipped` is the length of the shared prefix, whose tokens were not computed.
    """
    return states[max(encoded.start - skipped - 1, 0) : encoded.stop - skipped]


def instruction_bias(example: TextExample, rows: np.ndarray, layer: int, bias: str, precision: str) -> np.ndarray:
    """The state that stands for the prompt's effect: that of the token before the text, which is the first of `rows`.

    If no token comes before the text, it is the last state of the prompt without a text. `bias="empty_prompt"` always
    takes that state, so that a run which was stored before the option existed can be rerun.
    """
    clf = cast(TextClassifier, example.clf)
    if bias == "before_text" and example.encoded.start:
        return rows[0]
    return _empty_prompt_states(clf, precision)[layer]


def _empty_prompt_states(clf: TextClassifier, precision: str) -> dict[int, np.ndarray]:
    """For each layer, the last token's state when the prompt is run without a text."""
    precision = precision if clf.dtype.itemsize < 4 else "full"  # The two are the same then, and share one pass.
    if ("bias", precision) not in clf.calibrations:
        by_layer, _ = read_layers(clf, [clf.probe("")], range(len(down_projections(clf))), precision)
        clf.calibrations["bias", precision] = {number: states[0, -1] for number, states in by_layer.items()}
    return cast(dict[int, np.ndarray], clf.calibrations["bias", precision])


def layer_cosines(clf: TextClassifier, texts: Sequence[Input], bias: str, precision: str) -> dict[int, float]:
    """For each layer from the middle one on, the mean cosine between the texts' hidden states and the prompt's.

    The prompt's state is the one that `instruction_bias` gives: by default, that of the token before the text.
    """
    key = ("cosines", bias, precision, *texts)
    if key not in clf.calibrations:
        depth = len(down_projections(clf))
        layers = range(depth // 2, depth)

        def cosine(example: TextExample, states: np.ndarray, layer: int) -> float:
            text_rows = _text_rows(states, example.encoded, clf.shared_prefix_length([example.encoded]))
            bias_state = instruction_bias(example, text_rows, layer, bias, precision)
            return _mean_cosine(states[example.computed_positions], bias_state)

        def cosines(batch: list[TextExample]) -> list[list[float]]:
            by_layer, _ = read_layers(clf, [example.encoded for example in batch], layers, precision)
            return [[cosine(example, by_layer[n][row], n) for n in layers] for row, example in enumerate(batch)]

        examples = [TextExample(clf, text) for text in texts]
        rows = clf.map(cosines, examples, [example.encoded for example in examples], None)
        clf.calibrations[key] = dict(zip(layers, np.mean(rows, axis=0).tolist(), strict=True))
    return cast(dict[int, float], clf.calibrations[key])


_KEPT: WeakKeyDictionary[TextClassifier, tuple[bytes, dict[Hashable, object]]] = WeakKeyDictionary()
"""For each model, its `_fingerprint` at the last call, and what `_calibration_cosines` has measured about it."""


def _calibration_cosines(clf: TextClassifier, bias: str, precision: str) -> dict[int, float]:
    """The `layer_cosines` of `CALIBRATION_SENTENCES`, by which a layer is chosen.

    They cost more than explaining a short text. So they are kept from call to call while the model is unchanged, and
    with them the states of the prompt without a text.
    """
    sentences = [clf.prompter.filled(sentence) for sentence in CALIBRATION_SENTENCES]
    if (fingerprint := _fingerprint(clf)) is None:
        return layer_cosines(clf, sentences, bias, precision)
    if clf not in _KEPT or _KEPT[clf][0] != fingerprint:
        _KEPT[clf] = (fingerprint, {})
    kept = _KEPT[clf][1]
    clf.calibrations |= kept
    cosines = layer_cosines(clf, sentences, bias, precision)
    keys = (("cosines", bias, precision, *sentences), ("bias", precision))
    kept |= {key: clf.calibrations[key] for key in keys if key in clf.calibrations}
    return cosines


def _fingerprint(clf: TextClassifier) -> bytes | None:
    """A hash that changes when the model's weights do, which may happen unseen between two calls.

    It covers the states of one short pass, and each row's sum in the embedding tables, which that pass does not reach.
    The result is None where that might miss a change: a user's hook may act on some positions only, and a prompt of one
    token never uses its queries and keys.
    """
    if any(map(has_foreign_hooks, clf.model.modules())) or len(clf.probe("").ids) < 2:
        return None
    if "fingerprint" not in clf.calibrations:
        tables = [module.weight for module in clf.model.modules() if isinstance(module, torch.nn.Embedding)]
        row_sums = [table.detach().sum(1).double().cpu().numpy() for table in tables]
        states = _empty_prompt_states(clf, "model").values()
        clf.calibrations["fingerprint"] = sha256(np.concatenate([*row_sums, *states]).tobytes()).digest()
    return cast(bytes, clf.calibrations["fingerprint"])


def _mean_cosine(states: np.ndarray, bias: np.ndarray) -> float:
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
    """Each example's hidden states in one layer, and their changes from token to token.

    If `layer` is None, it is chosen on fixed sentences. The states are cached in the example, so that calls with other
    DMD options need no further forward pass.
    """
    depth = len(down_projections(clf))
    if layer is None:
        layer = choose_layer(_calibration_cosines(clf, bias, precision), threshold)
    elif layer >= depth:
        raise AttriflowError(f"The option 'layer' is {layer}, but this model has the layers 0 to {depth - 1}.")
    chosen_layer = min(max(layer + layer_offset, 0), depth - 1)
    key = ("states", chosen_layer, precision)

    def read(batch: list[TextExample]) -> list[None]:
        with_logits = any(example.logits is None for example in batch)
        # With the logits known, the tokens after the text are not needed either.
        encoded = [example.encoded for example in batch]
        if not with_logits:
            encoded = [prompt if clf.is_long(prompt) else prompt.up_to_text_end() for prompt in encoded]
        by_layer, logits = read_layers(clf, encoded, [chosen_layer], precision, with_logits)
        skipped = clf.shared_prefix_length(encoded)
        for row, (example, prompt) in enumerate(zip(batch, encoded, strict=True)):
            example.cache[key] = _text_rows(by_layer[chosen_layer][row], prompt, skipped).copy()
            if example.logits is None and logits is not None:
                example.logits = logits[row]
        return [None] * len(batch)

    unread = [example for example in examples if key not in example.cache]
    clf.map(read, unread, [example.encoded for example in unread], batch_size, is_watched=True)
    results = []
    for example in examples:
        rows = example.cache[key]
        states = rows - instruction_bias(example, rows, chosen_layer, bias, precision) if debias else rows
        if not np.isfinite(states).all():
            raise NotFiniteError("The model's hidden states are not finite. Load it with dtype float32 or bfloat16.")
        if not example.encoded.start:  # Nothing precedes the text.
            states = np.vstack([np.zeros_like(states[:1]), states])
        # The modes are fitted to all the states from the first field to the last, and only the units' steps are scored.
        scored = example.token_positions - example.encoded.start
        results.append(Trajectory(states[1:], np.diff(states, axis=0)[scored], chosen_layer))
    return results
