from attriflow.data.config import Dataset
from attriflow.data.references.marks import from_columns
from attriflow.data.sources import table
from attriflow.data.splits import draw_split


def test_rows_that_repeat_a_text_are_its_annotators_whatever_their_ids(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text('text,label,marks\nso very bad,a,"[0, 2]"\nSo very bad,a,"[1, 2]"\nso very bad,a,"[0, 1]"\n')
    references = {"people": {"kind": "positions", "columns": "marks"}}
    dataset = Dataset(path=str(path), labels=["a", "b"], references=references)
    records, _ = draw_split(table.read(path, dataset), dataset, "test", splits_used=["test"])
    (rationale,) = from_columns(dataset.references["people"], dataset, records).rationales.values()
    assert rationale.marked == [(0, 2), (3, 7), (8, 11)]
