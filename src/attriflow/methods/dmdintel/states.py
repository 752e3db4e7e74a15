"""The hidden states that DMDIntel reads, and the choice of their layer."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D

from attriflow.data.inputs import Input
from attriflow.errors import AttriflowError, UnsupportedError
from attriflow.methods.examples import TextExample
from attriflow.models.encoded import Encoded
from attriflow.models.runtime import ComputeIn, checked_logits, hooked
from attriflow.models.text import TextClassifier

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
        blocks: Any = next((found for found in lists if len(found) == config.num_hidden_layers), [])
        projections = [_down_projection(block, config.hidden_size) for block in blocks]
        if not causal or clf.model.config.is_encoder_decoder or not projections or None in projections:
            raise UnsupportedError("DMDIntel and PCA need a decoder with one MLP in each layer.")
        clf.calibrations["projections"] = projections
    return clf.calibrations["projections"]


def _down_projection(block: torch.nn.Module, width: int) -> torch.nn.Module | None:
    found = None
    for name, module in block.named_modules():
        layer = getattr(module, "base_layer", module)  # A LoRA wrapper's output includes its adapter.
        excluded = any(part in name.lower() for part in ("lora_", "base_layer", "attn", "attention", "expert"))
        if isinstance(layer, torch.nn.Linear | Conv1D) and not excluded:
            outputs, inputs = layer.weight.shape[:: -1 if isinstance(layer, Conv1D) else 1]
            found = module if outputs == width and (found is None or inputs != width) else found
    return found


class _FarEnoughError(Exception):
    """Ends a forward pass above the last layer that is needed."""


def read_layers(
    clf: TextClassifier, batch: Sequence[Encoded], layers: Sequence[int], precision: str, with_logits: bool = False
) -> tuple[dict[int, np.ndarray], np.ndarray | None]:
    """Each layer's output (batch, computed tokens, width), and the logits if they are wanted."""
    projections, found = down_projections(clf), {}
    # Steps are small differences between states, and half precision's rounding would reorder them.
    dtype = torch.promote_types(clf.dtype, torch.float32) if precision == "full" else clf.dtype
    prefix = (
        clf.prefix_state(dtype) if clf.shared_prefix_length(batch) else None
    )  # Its own pass must not run under the hooks.

    def reader(layer: int) -> Any:
        def hook(module: Any, inputs: Any, output: torch.Tensor) -> None:
            found[layer] = output.reshape(len(batch), -1, output.shape[-1]).double().cpu().numpy()
            if layer == max(layers) and not with_logits:
                raise _FarEnoughError

        return projections[layer].register_forward_hook(hook)

    widened = ComputeIn(dtype, clf.dtype) if dtype != clf.dtype else nullcontext()
    with torch.no_grad(), hooked([reader(layer) for layer in layers]), suppress(_FarEnoughError), widened:
        return found, checked_logits(clf.forward(batch, prefix=prefix))
    return found, None


def _own_rows(states: np.ndarray, example: TextExample) -> np.ndarray:
    """Of a prompt's states (tokens, width): that of the token before the text, if there is one, and the text's."""
    encoded, shared = example.encoded, example.clf.shared_prefix_length([example.encoded])
    return states[max(encoded.start - shared - 1, 0) : encoded.stop - shared]


def instruction_bias(example: TextExample, rows: np.ndarray, layer: int, bias: str, precision: str) -> np.ndarray:
    """b: the state at the token before the text. Without one, or on request, the empty prompt's last state."""
    clf = example.clf
    if bias == "before_text" and example.encoded.start:
        return rows[0]
    if ("bias", precision) not in clf.calibrations:
        found, _ = read_layers(clf, [clf.probe("")], range(len(down_projections(clf))), precision)
        clf.calibrations["bias", precision] = {number: states[0, -1] for number, states in found.items()}
    return clf.calibrations["bias", precision][layer]


def layer_cosines(clf: TextClassifier, texts: Sequence[Input], bias: str, precision: str) -> dict[int, float]:
    """From the middle layer on, the mean cosine between the texts' states and the instruction bias."""
    key = ("cosines", bias, precision, *texts)
    if key not in clf.calibrations:
        depth = len(down_projections(clf))
        layers = range(depth // 2, depth)

        def cosine(example: TextExample, states: np.ndarray, layer: int) -> float:
            b = instruction_bias(example, _own_rows(states, example), layer, bias, precision)
            return _cosine(states[example.computed_positions], b)

        def cosines(batch: list[TextExample]) -> list[list[float]]:
            found, _ = read_layers(clf, [example.encoded for example in batch], layers, precision)
            return [[cosine(example, found[n][row], n) for n in layers] for row, example in enumerate(batch)]

        examples = [TextExample(clf, text) for text in texts]
        rows = clf.map(cosines, examples, [example.encoded for example in examples], None)
        clf.calibrations[key] = dict(zip(layers, np.mean(rows, axis=0).tolist(), strict=True))
    return clf.calibrations[key]


def _cosine(states: np.ndarray, bias: np.ndarray) -> float:
    return float(np.mean(states @ bias / np.maximum(np.linalg.norm(states, axis=1) * np.linalg.norm(bias), 1e-30)))


def choose_layer(cosines: dict[int, float], threshold: float) -> int:
    """Among the layers below the threshold, the one with the steepest rise to the next."""
    qualified = [layer for layer in cosines if cosines[layer] < threshold and layer + 1 in cosines]
    if qualified:
        return max(qualified, key=lambda layer: cosines[layer + 1] - cosines[layer])
    lowest = min(cosines, key=cosines.__getitem__)
    warnings.warn(f"No layer with a successor has a cosine below {threshold}; using layer {lowest}.", stacklevel=2)
    return lowest


def recalibrate(calibration: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A variant with its own threshold gets its own layer."""
    if "threshold" not in changes or "layer" in changes:
        return changes
    cosines = {int(layer): cosine for layer, cosine in calibration["cosines"].items()}
    return changes | {"layer": choose_layer(cosines, changes["threshold"])}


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
        sentences = [clf.prompter.filled(sentence) for sentence in CALIBRATION_SENTENCES]
        layer = choose_layer(layer_cosines(clf, sentences, bias, precision), threshold)
    elif layer >= depth:
        raise AttriflowError(f"The option 'layer' is {layer}, but this model has the layers 0 to {depth - 1}.")
    chosen = min(max(layer + layer_offset, 0), depth - 1)
    key = ("states", chosen, precision)

    def read(batch: list[TextExample]) -> list[None]:
        with_logits = any(example.logits is None for example in batch)
        # With the logits known, the tokens after the text are not needed either.
        encoded = [e.encoded if with_logits or clf.is_long(e.encoded) else e.encoded.up_to_text_end() for e in batch]
        found, logits = read_layers(clf, encoded, [chosen], precision, with_logits)
        skipped = clf.shared_prefix_length(encoded)
        for row, (example, one) in enumerate(zip(batch, encoded, strict=True)):
            own = found[chosen][row, max(one.start - skipped - 1, 0) : one.stop - skipped]
            example.cache[key] = own.copy()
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
        own = example.token_positions - example.encoded.start
        results.append(Trajectory(states[1:], np.diff(states, axis=0)[own], chosen))
    return results
