import pytest

from attriflow.data.sources.columns import label_index
from attriflow.errors import AttriflowError

LABELS = ["crane", "Cardigan", "cardigan", "crane"]


def test_labels_that_differ_only_in_case_are_told_apart():
    assert [label_index(name, LABELS, None, "row 1") for name in ("Cardigan", "cardigan")] == [1, 2]


def test_a_label_that_names_two_classes_needs_its_number():
    with pytest.raises(AttriflowError, match="row 1: the label 'crane' names the classes 0 and 3"):
        label_index("crane", LABELS, None, "row 1")
    assert label_index(3, LABELS, None, "row 1") == 3
