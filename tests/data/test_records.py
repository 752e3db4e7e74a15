import pytest

from attriflow.data.config import Dataset
from attriflow.data.sources import image_folder
from attriflow.data.sources.columns import label_index
from attriflow.errors import AttriflowError

LABELS = ["crane", "Cardigan", "cardigan", "crane"]


def test_labels_that_differ_only_in_case_are_told_apart():
    assert [label_index(name, LABELS, None, "row 1") for name in ("Cardigan", "cardigan")] == [1, 2]


def test_a_label_that_names_two_classes_needs_its_number():
    with pytest.raises(AttriflowError, match="row 1: the label 'crane' names the classes 0 and 3"):
        label_index("crane", LABELS, None, "row 1")
    assert label_index(3, LABELS, None, "row 1") == 3


def test_a_table_of_pictures_tells_apart_labels_that_differ_in_case(tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\na.png,Cardigan\nb.png,cardigan\n")
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()
    dataset = Dataset.model_construct(source="image_folder", labels=LABELS)
    assert [record.label for record in image_folder.read(tmp_path, dataset).records] == [1, 2]
