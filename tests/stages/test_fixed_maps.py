"""A method whose stored maps are the same for every picture is found, unless it is a control."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from attriflow.stages.collecting import measurements
from attriflow.stages.common import result_files


def explain_job(folder, method, maps, first=0):
    (folder := folder / f"{method}-{first}").mkdir()
    rows = [
        {"example_id": str(number), "variant": "main", "target": 0, "shape": scores.shape, "scores": scores.ravel()}
        for number, scores in enumerate(maps, first)
    ]
    pq.write_table(pa.Table.from_pylist(rows, result_files.ATTRIBUTION_SCHEMA), folder / result_files.ATTRIBUTIONS)
    provenance = SimpleNamespace(method=method, seed=0, spec={"rows": [first, first + len(maps)]})
    return SimpleNamespace(folder=folder, provenance=provenance)


def test_a_fixed_map_is_found_across_shards(tmp_path):
    varied = np.random.default_rng(0).random((4, 8, 8))
    fixed = [scale * varied[0] for scale in (1, 2, 3, 4)]
    jobs = [explain_job(tmp_path, "fixed", fixed[first : first + 2], first) for first in (0, 2)]
    jobs += [explain_job(tmp_path, "varied", varied), explain_job(tmp_path, "centre_control", fixed)]
    assert measurements._fixed_maps(jobs) == ["fixed"]
