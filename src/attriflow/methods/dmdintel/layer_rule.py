"""Choosing the layer that DMDIntel reads. Nothing here imports torch.

The choice rests on each layer's mean cosine between the texts' states and the *instruction bias*, which is the state at
the token before the text.
"""

import warnings
from collections.abc import Mapping
from typing import cast

from attriflow.errors import AttriflowWarning
from attriflow.registry import Options


def published_layer(cosines: dict[int, float], threshold: float) -> int | None:
    """The layer that the paper's algorithm 1 chooses, or None if no layer qualifies.

    Of the layers whose cosine is below the threshold, it is the one with the steepest rise to the next layer's cosine.
    """
    qualified = [layer for layer in cosines if cosines[layer] < threshold and layer + 1 in cosines]
    return max(qualified, key=lambda layer: cosines[layer + 1] - cosines[layer], default=None)


def choose_layer(cosines: dict[int, float], threshold: float) -> int:
    """The layer that `published_layer` chooses, or else, with a warning, the layer with the lowest cosine."""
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
    """Each layer's cosine by the layer's number, from the contents of a calibration.json, whose keys are strings."""
    return {int(layer): cosine for layer, cosine in cast(dict[str, float], calibration["cosines"]).items()}


def recalibrate(stored: Mapping[str, object], changes: Options) -> Options:
    """Return `changes` to the options. If they set `threshold` but not `layer`, add the layer that it implies.

    That layer is chosen from the cosines in the `stored` calibration, which has none for an unsupported model.
    """
    if "threshold" not in changes or "layer" in changes or "cosines" not in stored:
        return changes
    return changes | {"layer": choose_layer(stored_cosines(stored), changes["threshold"])}
