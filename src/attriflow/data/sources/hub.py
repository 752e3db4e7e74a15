"""Hub data sets of texts or images. Amazon polarity and IMDB also read their original files."""

import csv
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from attriflow.data.config import Dataset
from attriflow.data.records import Corpus, Record, find_file, known_split, label_index
from attriflow.data.sources.table import text_records, wanted
from attriflow.data.tables import record_rows
from attriflow.data.textfile import open_text, read_text
from attriflow.errors import AttriflowError, first_line, suggest
from attriflow.files import write_json
from attriflow.seeding import derive_rng

HUB_IDS = {"amazon_polarity": "fancyzhx/amazon_polarity", "imdb": "stanfordnlp/imdb"}
ROWS_KEPT = 200_000
"""A longer split is sampled down to this many rows, with a fixed seed."""


def download(folder: Path, settings: Dataset) -> None:
    from huggingface_hub import HfApi

    name = settings.id or HUB_IDS[settings.source]
    try:
        revision = HfApi().dataset_info(name, revision=settings.revision, timeout=30).sha
    except Exception as error:
        raise AttriflowError(
            f"Cannot reach the data set '{name}' ({first_line(error)}). Check the id and the network, "
            "run `hf auth login` if it is gated, or set 'path' to a local copy."
        ) from None
    _load(name, settings.subset, revision).save_to_disk(str(folder))
    write_json(folder / "revision.json", {"id": name, "revision": revision})


def _load(name: str, subset: str | None, revision: str | None) -> Any:
    import datasets

    try:
        if Path(name, "dataset_dict.json").exists():
            splits = datasets.load_from_disk(name)
        else:
            splits = datasets.load_dataset(name, subset, revision=revision)
    except Exception as error:
        raise AttriflowError(
            f"Cannot load the data set '{name}' ({first_line(error)}). Check 'id' or 'path'."
        ) from None
    kept = {split: rows for split, rows in splits.items() if known_split(split)}
    if not kept:
        raise AttriflowError(f"'{name}' has no train, validation or test split, only {', '.join(splits)}.")
    return datasets.DatasetDict(
        {
            split: rows if len(rows) <= ROWS_KEPT else rows.select(sorted(_sample(len(rows))))
            for split, rows in kept.items()
        }
    )


def _sample(count: int) -> set[int]:
    return set(derive_rng("rows", count).permutation(count)[:ROWS_KEPT].tolist())


def read(path: Path, settings: Dataset) -> Corpus:
    if settings.source == "amazon_polarity" and (path / "train.csv").exists():
        return Corpus(list(_amazon_csv(path)), settings.labels or [])
    if settings.source == "imdb" and (path / "train" / "pos").is_dir():
        return Corpus(list(_imdb_folders(path)), settings.labels or [])
    if settings.source == "amazon_polarity":
        settings = settings.model_copy(update={"columns": settings.columns.model_copy(update={"text": "content"})})
    corpus = Corpus([], settings.labels or [], Counter())
    for split, rows in _load(str(path), settings.subset, None).items():
        label = settings.columns.label
        if label not in rows.column_names:
            raise AttriflowError(f"{path}, {split}: there is no column '{label}'. {suggest(label, rows.column_names)}")
        if set(rows[label]) == {-1}:
            corpus.left_out[f"in the unlabelled split '{split}'"] += len(rows)
        elif settings.inputs == "image":
            corpus.labels = corpus.labels or getattr(rows.features[label], "names", [])
            corpus.records += _image_records(rows, split, corpus.labels, settings)
        else:
            places = ((f"{path}, {split} row {number}", row) for number, row in enumerate(rows, 1))
            corpus.records += text_records(record_rows(places, *wanted(settings)), settings, known_split(split))
    if settings.source == "imdb":
        for record in corpus.records:
            record.text = _without_markup(record.text or "")
    if not any(record.split == "test" for record in corpus.records):
        # Where the test labels are withheld, as in ImageNet, papers report on the validation split.
        for record in corpus.records:
            record.split = "test" if record.split == "validation" else record.split
    return corpus


def _image_records(rows: Any, split: str, labels: list[str], settings: Dataset) -> Iterator[Record]:
    import datasets

    column = settings.columns.image
    if column not in rows.column_names:
        raise AttriflowError(f"The data set has no column '{column}'. {suggest(column, rows.column_names)}")
    if not labels:
        raise AttriflowError("The data set does not name its classes. List them in 'labels'.")
    undecoded = rows.cast_column(column, datasets.Image(decode=False))

    def content(index: int) -> bytes:
        image = undecoded[index][column]
        return image["bytes"] or Path(image["path"]).read_bytes()

    indexed = hasattr(rows.features[settings.columns.label], "names")
    for index, value in enumerate(rows[settings.columns.label]):
        label = value if indexed else label_index(value, labels, settings.label_values, f"{split} row {index + 1}")
        yield Record(f"{split}-{index + 1}", label, image=partial(content, index), split=known_split(split))


def _amazon_csv(folder: Path) -> Iterator[Record]:
    for split in ("train", "test"):
        path = find_file(folder, f"{split}.csv")
        with open_text(path) as stream:
            kept = _sample(sum(1 for _ in csv.reader(stream)))
        with open_text(path) as stream:
            for index, cells in enumerate(csv.reader(stream)):
                if cells and (len(cells) != 3 or cells[0] not in ("1", "2")):
                    raise AttriflowError(f"{path}, row {index + 1}: expected 1 or 2, a title and a text, no header.")
                if cells and index in kept:
                    yield Record(f"{split}-{index + 1}", int(cells[0]) - 1, cells[2], split=split)


def _imdb_folders(folder: Path) -> Iterator[Record]:
    for split in ("train", "test"):
        for label, name in enumerate(("neg", "pos")):
            for path in sorted((folder / split / name).glob("*.txt")):
                yield Record(f"{split}-{name}-{path.stem}", label, _without_markup(read_text(path)), split=split)


def _without_markup(review: str) -> str:
    return review.replace("<br />", "\n").strip()
