"""Only a metric that measures whether a map is true gives verdicts. The others are properties, or checks to pass."""

import numpy as np
import pytest
from planted import declared, noisy, table

import attriflow
from attriflow.analysis.verdicts import against_controls
from attriflow.metrics.quantus_catalogue import OFFERED, describe, result_name
from attriflow.metrics.registry import METRICS


def gives_verdicts(metric):
    values = noisy(np.random.default_rng(0), {"blind": 9, "random": 0})
    return len(against_controls([table(values, role=metric.role, direction=metric.direction)], ["random"])) > 0


@pytest.mark.parametrize("name", OFFERED)
def test_quantus_gives_verdicts_for_faithfulness_and_checks_for_randomisation(name):
    import quantus

    category, metric = getattr(quantus, name).evaluation_category.name, describe(result_name(name, {}))
    assert metric.role == {"FAITHFULNESS": "headline", "RANDOMISATION": "check"}.get(category, "property")
    assert gives_verdicts(metric) == (category == "FAITHFULNESS")


@pytest.mark.parametrize("is_property", [False, True])
def test_a_plug_in_can_be_a_property(monkeypatch, is_property):
    monkeypatch.setattr(METRICS, "_entries", dict(METRICS._entries))
    attriflow.register_metric("peak", is_property=is_property)(lambda clf, example, explanation, *, rng: 1.0)
    (metric,) = METRICS.get("peak").metrics_named("renamed")
    assert gives_verdicts(metric) == metric.can_lead == (not is_property)


@pytest.mark.parametrize(
    ("direction", "bound", "passing", "open_", "failing"),
    [
        ("lower", 0.5, (-0.9, 0.4), (0.4, 0.6), (1, 1)),
        ("higher", 0, (0.1, 3), (-0.1, 0.1), (0, 0)),
        ("neither", 0.5, (-0.4, 0.4), (-0.6, 0.4), (-0.9, -0.6)),
    ],
)
def test_a_check_is_passed_only_if_the_whole_interval_passes(direction, bound, passing, open_, failing):
    check = declared(direction=direction, role="check", bound=bound)
    intervals = (passing, open_, failing, (np.nan, np.nan))
    assert [check.outcome(*interval) for interval in intervals] == ["passes", "unclear", "fails", "unclear"]
