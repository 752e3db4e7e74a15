import numpy as np
import pytest

from attriflow.methods.explanation import Explanation
from attriflow.stages.common import result_files


@pytest.mark.parametrize("scale", [1, 1e-60, 1e60])
def test_maps_take_under_four_bytes_a_pixel_and_still_add_up(tmp_path, scale):
    maps = scale * np.random.default_rng(0).normal(size=(4, 224, 224))
    blank = {"words": None, "spans": None, "target": 0, "output": 0.0, "rest": None, "residual": None, "details": {}}
    with result_files.AttributionWriter(tmp_path / result_files.ATTRIBUTIONS) as writer:
        for number, scores in enumerate(maps):
            writer.add(str(number), 0, [("main", Explanation(method="m", signed=True, scores=scores, **blank))])
    assert (tmp_path / result_files.ATTRIBUTIONS).stat().st_size < 4 * maps.size
    stored = np.array([rows[0][2].scores for _, rows in result_files.read_attributions(tmp_path)])
    np.testing.assert_allclose(stored, maps, rtol=2**-24)
    np.testing.assert_allclose(stored.sum(axis=(1, 2)), maps.sum(axis=(1, 2)), rtol=1e-6)
