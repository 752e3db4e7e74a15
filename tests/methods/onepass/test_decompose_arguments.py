"""`decompose` gives the same under any autocast, and refuses arguments of a wrong type."""

import pytest
import torch

import attriflow

NETWORK = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 2))
ROWS = torch.linspace(-1, 1, 12).view(3, 4)


def test_an_enclosing_autocast_changes_nothing():
    with torch.autocast("cpu"):
        parts = attriflow.decompose(NETWORK, ROWS, 1)
    assert parts.weight.equal(attriflow.decompose(NETWORK, ROWS, 1).weight)


@pytest.mark.parametrize("wrong", [{"function": "model"}, {"target": "cat"}, {"target": None}, {"product": ["gate"]}])
def test_an_argument_of_a_wrong_type_is_refused(wrong):
    with pytest.raises(attriflow.AttriflowError):
        attriflow.decompose(**{"function": NETWORK, "tensor": ROWS, "target": 0} | wrong)
