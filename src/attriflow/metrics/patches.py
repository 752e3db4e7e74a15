"""Cutting a picture into square patches, and running the model on the picture without some of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from attriflow.metrics.cases import Case

Removed = frozenset[int]
"""The numbers of the patches, or the positions of the words, that are removed from an input."""
_BLUR = 1 / 20
"""The standard deviation of the Gaussian blur for `perturb_baseline: blur`, as a share of the picture's shorter
side."""


def patch_numbers(shape: tuple[int, ...], patch: int) -> np.ndarray:
    """For each pixel of (height, width), the number of the patch that holds it. `patch` is a patch's side in pixels."""
    rows, columns = (np.arange(size) // patch for size in shape)
    return rows[:, None] * (columns[-1] + 1) + columns


@dataclass
class Patches:
    """One picture, cut into square patches of `side` pixels. `baseline` fills a removed one: zero, minimum or blur."""

    case: Case
    side: int
    baseline: str

    @cached_property
    def _numbers(self) -> np.ndarray:
        return patch_numbers(self.case.example.shape, self.side)

    @cached_property
    def _baseline_pixels(self) -> Tensor:
        pixels: Tensor = self.case.example.pixels
        if self.baseline != "blur":
            return torch.full_like(pixels, float(pixels.min()) if self.baseline == "minimum" else 0)
        sigma = _BLUR * min(pixels.shape[1:])
        return torch.from_numpy(gaussian_filter(pixels.float().cpu().numpy(), (0, sigma, sigma))).to(pixels)

    def sums(self, scores: np.ndarray) -> np.ndarray:
        """Each patch's score: the sum of its pixels' scores."""
        return np.bincount(self._numbers.ravel(), scores.ravel())

    def logits_without(self, removals: Sequence[Removed]) -> np.ndarray:
        """The model's logits for the picture without each of these sets of patches: (removals, classes)."""
        # The whole picture is the same under every side and baseline.
        queries = [(removed, self.side, self.baseline) if removed else (removed, 0, "") for removed in removals]
        return self.case.cached_outputs(
            "patches", queries, lambda uncached: self._run_model([removed for removed, _, _ in uncached])
        )

    def _run_model(self, removals: list[Removed]) -> np.ndarray:
        """Compute the logits one batch at a time, since all the perturbed pictures at once would fill the memory."""
        example = self.case.example
        logits = []
        for start in range(0, len(removals), example.rows_a_batch):
            pictures = [self._picture_without(removed) for removed in removals[start : start + example.rows_a_batch]]
            logits += list(example.clf.query(pictures))
        return np.array(logits)

    def _picture_without(self, removed: Removed) -> Tensor:
        pixels = self.case.example.pixels
        is_removed = torch.from_numpy(np.isin(self._numbers, list(removed))).to(pixels.device)
        return torch.where(is_removed, self._baseline_pixels, pixels)
