"""A rerun computes what the tracked run computed, though a default has changed since."""

import pytest
from studies import write_record

from attriflow.cache.provenance import PROVENANCE_FILE
from attriflow.files import read_json, write_json
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.study.config.study import MethodChoice, MetricChoice
from attriflow.tracking.fetch import FetchedRun
from attriflow.tracking.restore import as_it_ran, as_it_was_scored

_CORRELATION = {"metric": "FaithfulnessCorrelation"}
_NESTED = _CORRELATION | {"perturb_func_kwargs": {"perturb_baseline": "white"}}


@pytest.mark.parametrize(
    ("given", "steps", "tolerance"), [({}, 20, None), ({"tolerance": 0.01}, 20, 0.01), ({}, None, None)]
)
def test_integrated_gradients_keeps_its_steps(tmp_path, given, steps, tolerance):
    recorded = {"baseline": "zero", "steps": steps, "tolerance": tolerance, "budget": 1000}
    write_record(tmp_path, stage="explain", method="ig", spec={"options": recorded})
    choice = MethodChoice(method="integrated_gradients", name="ig", options=given)
    options = as_it_ran(choice, FetchedRun(None, {"job": tmp_path}, {})).options
    assert METHODS.get("integrated_gradients").resolve_options(options, "") == recorded


@pytest.mark.parametrize(
    ("family", "given", "recorded", "added"),
    [
        ("curves", {}, {"step": 5}, {}),
        ("curves", {}, {"step": None}, {}),
        ("quantus", {}, _CORRELATION, {"perturb_baseline": "zero"}),
        ("quantus", {}, _CORRELATION | {"perturb_baseline": "minimum"}, {}),
        ("quantus", {"metric": "IROF"}, {"metric": "IROF", "perturb_baseline": "mean"}, {}),
        ("quantus", _NESTED, _NESTED, {"perturb_baseline": "white"}),
        ("quantus", {"metric": "Sparseness"}, {"metric": "Sparseness"}, {}),
    ],
)
def test_a_metric_keeps_its_steps_and_its_baseline(tmp_path, family, given, recorded, added):
    write_record(tmp_path, stage="evaluate", metric="mine", spec={"options": recorded})
    write_json(tmp_path / "evaluation.json", {"job": read_json(tmp_path / PROVENANCE_FILE)})
    choice = MetricChoice(metric=family, name="mine", options=given)
    options = as_it_was_scored(choice, FetchedRun(None, {}, {"omenn": tmp_path})).options
    resolved = METRICS.get(family).resolve_options(options, "")
    assert resolved.pop("draws", 1) == 1 and resolved == recorded | added
