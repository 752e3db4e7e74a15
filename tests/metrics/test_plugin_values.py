import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from attriflow import AttriflowError
from attriflow.data.records import Record
from attriflow.declarations.metric import Metric
from attriflow.metrics import plugin
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import Evaluation, MetricFamily


def recorded(value, ends=(0, 1), scores=(0.0, 1.0)):
    metric = Metric(name="mine", label="mine", direction="higher", range=ends, description="")
    family = MetricFamily(name="mine", inputs=("text",), summary="", metrics=(metric,), plugin=lambda *_, rng: value)
    case = Case(Record("r17", 0), 0, {("omenn", "main"): SimpleNamespace(scores=np.array(scores))})
    ((_, _, values),) = plugin.evaluate([case], Context(None, Evaluation(), 0), family, "mine", {})
    return values["mine"]


@pytest.mark.parametrize(("value", "ends"), [(7, (0, 1)), (-0.001, (0, 1)), (-1, (0, None)), (1, (None, 0))])
def test_a_value_outside_the_range_is_refused(value, ends):
    with pytest.raises(AttriflowError, match=r"'mine' returned .* 'r17' .* 'omenn', outside .* Correct the metric"):
        recorded(value, ends)


@pytest.mark.parametrize(
    "value",
    [math.inf, -np.inf, 10**400, "0.5", np.str_("0.5"), [0.5], {}, 1j, np.complex64(1), torch.ones(2), np.ones(0)],
)
def test_what_is_no_finite_number_is_refused(value):
    with pytest.raises(AttriflowError, match=r"'mine' returned .* 'r17' .* Return one finite number, or None"):
        recorded(value, (None, None))


def test_numbers_of_any_type_pass_and_rounding_is_forgiven():
    given = [True, np.bool_(0), np.float32(0.5), np.array([0.5]), torch.tensor(0.5), 1 + 1e-7, -1e-9, None, math.nan]
    assert list(map(recorded, given)) == [1, 0, 0.5, 0.5, 0.5, 1, 0, None, None]


def test_constant_scores_get_no_value_whatever_the_metric_would_say():
    assert recorded(1, scores=(0.0, 0.0, 0.0)) is None and recorded(1, scores=(0.0,)) == 1
