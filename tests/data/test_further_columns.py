"""Further columns reach the examples that each source makes of the same rows, and a missing one is named."""

import json
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from attriflow.data.config import Dataset
from attriflow.data.further_columns import read_columns, why_absent
from attriflow.study.config.study import Study
from attriflow.study.plan.slice_columns import absent_columns

ROWS = [{"text": f"about {genre}", "label": n % 2, "Genre": genre} for n, genre in enumerate(["b", "a", "c", "a"])]


def cells_by_example(path, column, **settings):
    dataset = Dataset(path=str(path), **settings)
    records = dataset.origin.load().read(Path(path), dataset).records
    assert why_absent(Path(path), dataset, column) is None
    (cells,) = read_columns(Path(path), dataset, [column, "unknown"], [record.id for record in records]).values()
    return list(zip(records, cells, strict=True))


def test_a_folder_of_tables_in_which_only_some_rows_have_the_column(tmp_path):
    pd.DataFrame(ROWS).drop(columns="Genre").to_csv(tmp_path / "train.csv", sep=";", index=False)
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, [{"text": "none", "label": 0}, *ROWS])))
    cells = {record.id: cell for record, cell in cells_by_example(tmp_path, "genre", labels=["x", "y"]) if cell}
    assert cells == {"test-2": "b", "test-3": "a", "test-4": "c", "test-5": "a"}


def test_the_rows_of_several_annotators_give_their_commonest_cell(tmp_path):
    (tmp_path / "d.csv").write_text(
        "id,text,label,genre\n" + "".join(f"7,t,x,{g}\n" for g in ["", "", "", "a", "b", "b"])
    )
    ((_, cell),) = cells_by_example(tmp_path / "d.csv", "genre", labels=["x", "y"])
    assert cell == "b"


def test_hub_data_and_parquet_files_give_the_names_of_their_class_numbers(tmp_path):
    import datasets

    rows = datasets.Dataset.from_list(ROWS).class_encode_column("Genre")
    datasets.DatasetDict({"train": rows, "dev": rows.select([2, 0])}).save_to_disk(tmp_path / "hub")
    rows.to_parquet(tmp_path / "d.parquet")
    for name, source in {"hub": "hub", "d.parquet": "table"}.items():
        pairs = cells_by_example(tmp_path / name, "genre", source=source, labels=["x", "y"])
        assert all(record.text == f"about {cell}" for record, cell in pairs)
    pictures = rows.add_column("image", [{"bytes": row["text"].encode(), "path": None} for row in ROWS])
    datasets.DatasetDict({"dev": pictures}).save_to_disk(tmp_path / "pictures")
    pairs = cells_by_example(tmp_path / "pictures", "genre", source="image_hub", labels=["x", "y"])
    assert all(record.image().decode() == f"about {cell}" for record, cell in pairs)


def test_pictures_take_their_columns_from_their_table(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (2, 2)).save(tmp_path / name / "1.png")
    assert "has no labels.csv" in why_absent(tmp_path, Dataset(source="image_folder", path=str(tmp_path)), "place")
    (tmp_path / "labels.csv").write_text("file,label,place\ndog\\1.png,dog,park\ncat/1.png,cat,sofa\n")
    pairs = cells_by_example(tmp_path, "place", source="image_folder")
    assert {record.id: cell for record, cell in pairs} == {"dog/1.png": "park", "cat/1.png": "sofa"}


def test_named_sources_have_their_published_columns(real_data):
    posts = cells_by_example(real_data / "hatexplain", "target", source="hatexplain")
    normal, hateful = ([cell == ["None"] for post, cell in posts if post.label == label] for label in (0, 1))
    assert sum(normal) > 0.3 * len(normal) and sum(hateful) < 0.02 * len(hateful)
    titles = cells_by_example(real_data / "fakeddit", "2_way_label", source="fakeddit")
    assert all(int(cell) == title.label for title, cell in titles if title.split == "test")


@pytest.mark.parametrize(("entry", "hint"), [("genr", "Did you mean 'Genre'?"), ("lenght", "Did you mean 'length'?")])
def test_a_column_is_refused_only_if_no_data_set_has_it(tmp_path, entry, hint):
    pd.DataFrame(ROWS).to_csv(tmp_path / "train.csv", index=False)
    features = "".join(f"  - {{name: {name}, dtype: string}}\n" for name in ROWS[0])
    (tmp_path / "README.md").write_text(f"---\ndataset_info:\n  features:\n{features}---\n")
    labelled = {"labels": ["x", "y"]}
    study = Study(
        datasets={
            "generated": {"source": "planted_trigger"},
            "table": {"path": str(tmp_path / "train.csv")} | labelled,
            "card": {"source": "hub", "id": str(tmp_path)} | labelled,
        },
        models={"m": {"id": "m"}},
        methods=["omenn"],
        evaluation={"slices": ["length", "genre", entry]},
    )
    for paths in ({"table": tmp_path / "train.csv"}, {"card": None}):
        (message,) = absent_columns(study, {"generated": None} | paths)
        assert f"names '{entry}'" in message and hint in message
