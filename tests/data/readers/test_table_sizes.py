"""Tables that would not fit in memory are refused, and those that fit are held only once."""

import tracemalloc

import pandas as pd
import pytest

from attriflow import limits
from attriflow.data.config import Dataset
from attriflow.data.readers.table_sizes import require_tables
from attriflow.data.sources import table
from attriflow.data.splits import draw_split
from attriflow.errors import AttriflowError

WRITERS = {".csv": "to_csv", ".parquet": "to_parquet", ".xlsx": "to_excel"}


def written(path, texts):
    getattr(pd.DataFrame({"text": texts, "label": 0}), WRITERS[path.suffix])(path, index=False)
    return path


def settings(path):
    return Dataset(path=str(path), labels=["no", "yes"])


def read(path):
    return table.read(path, settings(path))


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_a_compressed_table_is_refused_unread_by_its_unpacked_size(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "TABLE_BYTES", 100_000)
    path = written(tmp_path / f"a{suffix}", [f"{number} {'word ' * 2000}" for number in range(20)])
    assert path.stat().st_size < limits.TABLE_BYTES
    with pytest.raises(AttriflowError, match=r"bytes of uncompressed data, and the limit is 100,000. Keep a random"):
        require_tables([path])


def test_a_text_that_parquet_stores_once_counts_on_each_of_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 100_000)
    with pytest.raises(AttriflowError, match=r"a.parquet holds more than the limit of 100,000 characters"):
        read(written(tmp_path / "a.parquet", ["word " * 2000] * 20))


@pytest.mark.parametrize(("suffix", "message"), [(".csv", "more than the limit of 5 rows"), (".parquet", "6 rows")])
def test_the_rows_of_a_folders_tables_count_together(tmp_path, monkeypatch, suffix, message):
    monkeypatch.setattr(limits, "TABLE_ROWS", 5)
    written(tmp_path / f"train{suffix}", ["a", "b", "c"])
    written(tmp_path / f"test{suffix}", ["d", "e"])
    assert len(read(tmp_path).records) == 5
    written(tmp_path / f"test{suffix}", ["d", "e", "f"])
    with pytest.raises(AttriflowError, match=message):
        read(tmp_path)


@pytest.mark.parametrize("splits_used", [["test"], ["train", "validation", "test"]])
def test_drawing_a_split_makes_no_lasting_copy_of_the_texts(tmp_path, splits_used):
    path = written(tmp_path / "a.csv", [f"Text {number}, {'Longwindedness' * 700}" for number in range(200)])
    corpus = read(path)
    draw_split(corpus, settings(path), "test", splits_used=splits_used)  # Its imports are not to be counted.
    tracemalloc.start()
    try:
        draw_split(corpus, settings(path), "test", splits_used=splits_used)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4
