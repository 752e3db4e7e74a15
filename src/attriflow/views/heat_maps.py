"""A picture's scores as a heat map that can be read: summed over regions, with a colour bar.

A map of single pixels is mostly speckle, since neighbouring pixels often have opposite signs. Only the display pools
the scores. The metrics and the stored explanations keep the pixels.
"""

from dataclasses import dataclass

import numpy as np

from attriflow.views.colours import ColourScale, tints

SHOWN_SIZE = 224
"""How many pixels a picture has along its longer side, when it is shown."""
_REGIONS = 14
"""How many regions lie along a picture's longer side. On 224 pixels, they are a vision transformer's patches of 16."""
_SATURATING_QUANTILE = 0.99
_BAR_STEPS = 65


@dataclass(frozen=True)
class HeatMap:
    """A grid of scores with the scale that colours them."""

    scores: np.ndarray
    """The scores of regions or of pixels: (rows, columns)."""
    signed: bool
    scale: ColourScale

    @classmethod
    def of_regions(cls, pixel_scores: np.ndarray, signed: bool) -> "HeatMap":
        regions = pooled(pixel_scores)
        return cls(regions, signed, ColourScale.of(regions, signed))

    @classmethod
    def of_pixels(cls, pixel_scores: np.ndarray, signed: bool) -> "HeatMap":
        """A map whose colours saturate at the 99th percentile, since a few outliers would leave the rest white."""
        whole = ColourScale.of(pixel_scores, signed)
        extent = float(np.quantile(np.abs(pixel_scores - whole.zero), _SATURATING_QUANTILE)) or whole.extent
        return cls(pixel_scores, signed, ColourScale(whole.zero, extent))

    @property
    def bar_ends(self) -> tuple[float, float]:
        """The strengths at the two ends of the colour bar. It has a blue half if any score can be blue."""
        return (-1.0 if self.signed or self.scores.min() < self.scale.zero else 0.0), 1.0

    @property
    def bar_labels(self) -> list[str]:
        """The scores at the start, the middle and the end of the colour bar."""
        scores = self.scale.zero + np.linspace(*self.bar_ends, 3) * self.scale.extent
        return [f"{score:+.3g}" if score else "0" for score in scores]

    def bar(self) -> np.ndarray:
        """The colour bar as RGB pixels: (1, width, 3)."""
        return tints(np.linspace(*self.bar_ends, _BAR_STEPS)[None])

    def drawn(self, size: tuple[int, int], picture: np.ndarray | None) -> np.ndarray:
        """The map as RGB pixels of `size` (height, width), over a faint grey copy of the picture if there is one."""
        colours = _stretched(tints(self.scale.strengths(self.scores)), size)
        grey = 1.0 if picture is None else resized(picture, size).mean(-1, keepdims=True) / 255
        return (colours * (0.7 + 0.3 * grey)).astype(np.uint8)


def pooled(pixel_scores: np.ndarray) -> np.ndarray:
    """Sum a map (height, width) over a grid of equal regions. The regions' scores add up to the pixels' scores.

    A pixel on a border is shared by area. Whole pixels would make some regions larger, and so seem more important.
    """
    rows, columns = map(min, pixel_scores.shape, shown_size(pixel_scores.shape, _REGIONS))
    if np.ptp(pixel_scores) == 0:  # The colours would magnify rounding errors into a pattern.
        return np.full((rows, columns), pixel_scores.sum() / (rows * columns))
    height, width = pixel_scores.shape
    return _shares(rows, height) @ pixel_scores @ _shares(columns, width).T


def _shares(regions: int, pixels: int) -> np.ndarray:
    """The fraction of each pixel that lies in each region, along one side of a picture: (regions, pixels)."""
    edges = np.linspace(0, pixels, regions + 1)
    return np.diff((edges[:, None] - np.arange(pixels)).clip(0, 1), axis=0)


def shown_size(shape: tuple[int, ...], longer_side: int = SHOWN_SIZE) -> tuple[int, int]:
    """The (height, width) of a picture of this shape, once it is scaled so that its longer side has this length."""
    height, width = (max(1, round(side * longer_side / max(shape[:2]))) for side in shape[:2])
    return height, width


def resized(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """RGB pixels, scaled smoothly to `size` (height, width)."""
    from PIL import Image

    return np.asarray(Image.fromarray(picture).resize(size[::-1]))


def _stretched(cells: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Repeat a grid's cells until they fill `size` (height, width). Nothing is smoothed."""
    rows, columns = (np.arange(side) * count // side for side, count in zip(size, cells.shape, strict=False))
    return cells[rows][:, columns]
