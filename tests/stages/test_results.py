import numpy as np
import pytest

from attriflow.methods.explanation import Explanation
from attriflow.metrics.values import value_rows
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


def test_joined_chunks_have_the_bytes_of_files_that_were_written_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(result_files, "_SCORES_PER_ROW_GROUP", 200)
    maps = np.random.default_rng(0).normal(size=(9, 8, 8))
    blank = {"words": None, "spans": None, "target": 0, "output": 0.0, "rest": None, "residual": None, "details": {}}

    def write(name, numbers):
        (folder := tmp_path / name).mkdir()
        with result_files.AttributionWriter(folder / result_files.ATTRIBUTIONS, numbers.start) as writer:
            for number in numbers:
                picture = np.full((8, 8, 3), number, np.uint8)
                explanation = Explanation(method="m", signed=True, scores=maps[number], picture=picture, **blank)
                writer.add(str(number), 0, [("main", explanation), ("other", explanation)])
        rows = [row for n in numbers for row in value_rows(("m", "main"), str(n), "a", "b", {"x": n})]
        result_files.write_values(folder, rows)
        return folder

    whole = write("whole", range(9))
    result_files.join_chunks([write("first", range(5)), write("second", range(5, 9))], tmp_path)
    for name in (result_files.ATTRIBUTIONS, result_files.VALUES):
        assert (tmp_path / name).read_bytes() == (whole / name).read_bytes()
