import base64
import io

import numpy as np
import pytest
from made_explanations import of_picture
from PIL import Image

from attriflow.views.display import region_map
from attriflow.views.heat_maps import HeatMap, pooled
from attriflow.views.terminal import terminal_text

ORANGE, BLUE, WHITE = (240, 140, 50), (70, 140, 230), (255, 255, 255)


def pixels_of(uri):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))).astype(int)


@pytest.mark.parametrize(
    ("shape", "grid"),
    [((224, 224), (14, 14)), ((32, 32), (14, 14)), ((30, 61), (7, 14)), ((5, 3), (5, 3)), ((1, 90), (1, 14))],
)
def test_regions_are_equal_in_area_and_keep_the_sum(shape, grid):
    scores = np.random.default_rng(0).normal(size=shape)
    # Once each pixel is cut into rows x columns equal pieces, every region is a block of whole pieces.
    pieces = np.kron(scores, np.ones(grid)) / np.prod(grid)
    expected = pieces.reshape(grid[0], shape[0], grid[1], shape[1]).sum((1, 3))
    np.testing.assert_allclose(pooled(scores), expected, atol=1e-10)
    assert pooled(scores).sum() == pytest.approx(scores.sum())


def test_a_map_of_equal_scores_has_one_colour():
    drawn = HeatMap.of_regions(np.full((30, 30), 0.1), signed=False).drawn((30, 30), None)
    assert len(np.unique(drawn.reshape(-1, 3), axis=0)) == 1


def test_speckle_cancels_and_the_regions_below_it_show_on_the_colour_bars_scale():
    scores = 100.0 * (-1) ** np.indices((224, 224)).sum(0)
    scores[16:32, 64:80] += 1
    scores[160:176, :16] -= 1
    drawn = region_map(of_picture(scores))
    pixels, bar = pixels_of(drawn.uri), pixels_of(drawn.bar_uri)[0]
    np.testing.assert_allclose([pixels[168, 8], pixels[100, 100], pixels[24, 72]], [BLUE, WHITE, ORANGE], atol=3)
    np.testing.assert_array_equal(bar[[0, len(bar) // 2, -1]], [BLUE, WHITE, ORANGE])
    assert drawn.bar_labels == ["-256", "0", "+256"]
    assert terminal_text(of_picture(scores), colour=True).plain.endswith(" +256 (sums over regions)\n")


def test_the_bar_of_scores_without_signs_runs_from_the_lowest_to_the_highest():
    drawn = region_map(of_picture(np.array([[2.0, 4.0], [6.0, 10.0]]), signed=False))
    np.testing.assert_array_equal(pixels_of(drawn.bar_uri)[0, [0, -1]], [WHITE, ORANGE])
    assert drawn.bar_labels == ["+2", "+6", "+10"]
