"""A job on one shard of the test split builds only that shard's outlines, responses and rationales."""

import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
from studies import write_record

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import Coordinates
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.methods.explanation import Explanation
from attriflow.stages import explain_without_model
from attriflow.stages.common import result_files

IDS = ["1", 'a "b": c', "line\n }", "back\\", "\u00e9\u2028", "", "rationales"]
VALUES = [None, 3, "x,", {}, [], {"a": {"b": [1, {"c": "\n }"}]}}, [[0.5, 1], []]]


def finished(folder):
    write_record(folder)
    return FinishedJob.checked(folder.parent, folder)


@pytest.mark.parametrize("count", [0, 1, len(IDS)])
def test_entries_are_those_of_the_whole_file(tmp_path, count):
    stored = dict(zip(IDS[:count], VALUES, strict=False))
    write_json(tmp_path / "top.json", stored)
    write_json(tmp_path / "reference.json", {"before": {"1": 0}, "rationales": stored, "counts": {"absent": 2}})
    job = finished(tmp_path)
    assert job.entries("top.json", [*IDS, "absent"]) == job.rationales([*IDS, "absent"]) == stored
    assert list(job.rationales([IDS[3]])) == [name for name in (IDS[0], IDS[3]) if name in stored]


def test_entries_that_are_not_asked_for_are_not_parsed(tmp_path):
    write_json(tmp_path / "top.json", {"a": 1, "b": 2})
    (tmp_path / "top.json").write_text((tmp_path / "top.json").read_text().replace("2", "no JSON"))
    assert finished(tmp_path).entries("top.json", ["a"]) == {"a": 1}


def test_a_file_in_another_layout_is_refused_and_not_taken_for_empty(tmp_path):
    (tmp_path / "top.json").write_text(json.dumps({"a": 1}, indent=2))
    with pytest.raises(AttriflowError, match=r"top.json is not as attriflow wrote it"):
        finished(tmp_path).entries("top.json", ["a"])


@pytest.mark.parametrize("rows", [(0, 5), (5, 10), (10, 15), (15, 22), (22, 2**31), (40, 2**31)])
def test_a_control_builds_only_the_outlines_of_its_shard(tmp_path, monkeypatch, rows):
    explained = [row for row in range(30) if row not in range(9, 15)]  # The others had an empty response.
    monkeypatch.setattr(result_files, "_SCORES_PER_ROW_GROUP", 10)
    with result_files.AttributionWriter(tmp_path / result_files.OUTLINES) as writer:
        for row in explained:
            notes = {"outline": {"row": row, "sampling_key": str(row), "label": "a", "predicted": "a"}}
            blanks = [
                Explanation(
                    method="",
                    signed=True,
                    spans=None,
                    scores=np.zeros(2),
                    words=["x", "y"],
                    target=target,
                    output=0.0,
                    details=notes,
                )
                for target in (0, 1)
            ]
            writer.add(str(row), 0, [("main", blank) for blank in blanks])
    built, build = [], result_files._explanation_from_row
    monkeypatch.setattr(
        result_files, "_explanation_from_row", lambda row: built.append(row["example_id"]) or build(row)
    )
    at = Coordinates(method="random")
    settings = SimpleNamespace(method="random", options={}, variants={}, repeats=1, seed=0, rows=rows, at=at)
    job = SimpleNamespace(out=tmp_path / "out", computing=io.StringIO)
    job.out.mkdir()
    explain_without_model.run(settings, explain_without_model.OutlineInputs(finished(tmp_path)), job)
    expected = [str(row) for row in explained if row in range(*rows)]
    assert built == np.repeat(expected, 2).tolist()
    assert [example_id for example_id, _ in result_files.read_attributions(job.out)] == expected
    assert not (job.out / result_files.OUTLINES).exists()
