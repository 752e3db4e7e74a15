"""The choice of DMDIntel's layer from the layers' cosines with the instruction bias. Nothing here imports torch."""

import warnings
from collections.abc import Mapping
from typing import cast

from attriflow.errors import AttriflowWarning
from attriflow.registry import Options


def published_layer(cosines: dict[int, float], threshold: float) -> int | None:
    """The paper's algorithm 1: of the layers below the threshold, the one with the steepest rise to the next."""
    qualified = [layer for layer in cosines if cosines[layer] < threshold and layer + 1 in cosines]
    return max(qualified, key=lambda layer: cosines[layer + 1] - cosines[layer], default=None)


def choose_layer(cosines: dict[int, float], threshold: float) -> int:
    """The paper's layer. Where its rule gives none, the layer with the lowest cosine, with a warning."""
    if (layer := published_layer(cosines, threshold)) is not None:
        return layer
    lowest = min(cosines, key=cosines.__getitem__)
    warnings.warn(
        f"No layer with a successor has a cosine below {threshold}, so the rule of DMDIntel's paper gives no layer. "
        f"We fall back to layer {lowest}, which has the lowest cosine.",
        AttriflowWarning,
        stacklevel=2,
    )
    return lowest


def stored_cosines(calibration: Mapping[str, object]) -> dict[int, float]:
    """Each layer's cosine, from a calibration.json, whose keys are text."""
    return {int(layer): cosine for layer, cosine in cast(dict[str, float], calibration["cosines"]).items()}


def recalibrate(stored: Mapping[str, object], changes: Options) -> Options:
    """A variant with its own threshold gets its own layer."""
    if "threshold" not in changes or "layer" in changes:
        return changes
    return changes | {"layer": choose_layer(stored_cosines(stored), changes["threshold"])}
