"""Hugging Face Hub data sets of texts or images. Amazon polarity and IMDB are read from their original files too.

Only the Hub splits that a study draws from are downloaded. For example, a study that trains nothing on ImageNet
downloads only its validation files.
"""

import csv
import errno
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attriflow.data.cells import cell_text, name_key
from attriflow.data.config import SPLITS, Dataset
from attriflow.data.readers.tables import record_rows
from attriflow.data.readers.textfile import find_file, open_text, read_text
from attriflow.data.records import Corpus, Record
from attriflow.data.sources.columns import class_number_cells, known_split, label_index, replace_cells
from attriflow.data.sources.table import add_records, column_names_to_read, named_rows
from attriflow.errors import AttriflowError, first_line, suggest
from attriflow.files import write_json
from attriflow.seeding import derive_rng

if TYPE_CHECKING:
    import datasets

ROWS_KEPT = 200_000
"""The most rows of a split that are kept. A longer split is sampled down to this many, with a fixed seed."""
_TEST_LABELS_WITHHELD = ("ILSVRC/imagenet-1k", "imagenet-1k")


def download(folder: Path, settings: Dataset, splits: Collection[str] = SPLITS) -> None:
    """Save a Hub data set into `folder`, with only those of its splits from which the study's `splits` are drawn."""
    import datasets
    from huggingface_hub import HfApi

    name = settings.id or settings.origin.hub_id or ""
    try:
        revision = HfApi().dataset_info(name, revision=settings.revision, timeout=30).sha
    except Exception as error:
        raise AttriflowError(
            f"Cannot reach the data set '{name}' ({first_line(error)}). Check the id and the network, "
            "run `hf auth login` if it is gated, or set 'path' to a local copy."
        ) from None
    # The library's own cache would keep a further copy of every row.
    with tempfile.TemporaryDirectory(dir=folder.parent) as cache, _explaining_load_errors(name):
        source = {"path": name, "name": settings.subset, "revision": revision, "cache_dir": cache}
        files = datasets.load_dataset_builder(**source).config.data_files
        on_hub = _known_splits(name, files)
        if name in _TEST_LABELS_WITHHELD:
            on_hub = [split for split in on_hub if known_split(split) != "test"]
        fetched: dict[str, datasets.Dataset] = {}

        def fetch(our_split: str) -> bool:
            """Download the Hub's splits that stand for `our_split`, and return whether they have labelled rows."""
            hub_splits = [split for split in on_hub if known_split(split) == our_split]
            for split in set(hub_splits) - fetched.keys():
                one_split_only = {
                    "data_files": {split: list(files[split])},
                    "split": split,
                    "verification_mode": "no_checks",
                }
                fetched[split] = _limit_rows(datasets.load_dataset(**source, **one_split_only))
            return any(not _is_unlabelled(fetched[split], settings) for split in hub_splits)

        # As in `read` and `draw_split`: validation stands in for test, and what is missing is cut from train.
        has_test = fetch("test")
        has_validation = ("validation" in splits or not has_test) and fetch("validation")
        held_out_needed = 2 if "validation" in splits else 1
        if "train" in splits or has_test + has_validation < held_out_needed:
            fetch("train")
        datasets.DatasetDict({split: fetched[split] for split in on_hub if split in fetched}).save_to_disk(str(folder))
    write_json(folder / "revision.json", {"id": name, "revision": revision})


@contextmanager
def _explaining_load_errors(name: str) -> Iterator[None]:
    """Turn any failure to load the data set into an error that names it. A full disk is passed on as it is."""
    try:
        yield
    except AttriflowError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise AttriflowError(
            f"Cannot load the data set '{name}' ({first_line(error)}). Check 'id' or 'path'."
        ) from None


def _known_splits(name: str, splits: Iterable[object]) -> list[str]:
    """The names of a data set's splits that stand for train, validation or test. Raises if there are none."""
    names = [str(split) for split in splits]
    if not any(map(known_split, names)):
        raise AttriflowError(f"'{name}' has no train, validation or test split, only {', '.join(names)}.")
    return [split for split in names if known_split(split)]


def load(path: Path, subset: str | None) -> dict[str, "datasets.Dataset"]:
    """The train, validation and test splits of a downloaded or local data set, under the data set's own names for
    them."""
    import datasets

    with _explaining_load_errors(str(path)):
        saved = (path / "dataset_dict.json").exists()
        splits = datasets.load_from_disk(str(path)) if saved else datasets.load_dataset(str(path), subset)
    return {split: _limit_rows(splits[split]) for split in _known_splits(str(path), splits)}


def _limit_rows(rows: "datasets.Dataset") -> "datasets.Dataset":
    return rows if len(rows) <= ROWS_KEPT else rows.select(sorted(_sample_row_numbers(len(rows))))


def _is_unlabelled(rows: "datasets.Dataset", settings: Dataset) -> bool:
    """Whether every label of a split is -1, as in a test split whose labels are withheld."""
    return (
        settings.kind.has_classes
        and settings.columns.label in rows.column_names
        and set(rows[settings.columns.label]) == {-1}
    )


def _unlabelled_rows(rows: "datasets.Dataset", settings: Dataset) -> set[int]:
    """The indices of the rows with the label -1, which on the Hub means no label, unless the config makes it a
    class."""
    if not settings.kind.has_classes or "-1" in map(name_key, settings.label_values or settings.labels or ()):
        return set()
    return {index for index, value in enumerate(rows[settings.columns.label]) if value == -1}


def _sample_row_numbers(count: int) -> set[int]:
    return set(derive_rng("rows", count).permutation(count)[:ROWS_KEPT].tolist())


def read(path: Path, settings: Dataset) -> Corpus:
    if settings.source == "amazon_polarity" and (path / "train.csv").exists():
        return Corpus(list(_amazon_csv(path, settings.source_classes)), settings.labels or [])
    if settings.source == "imdb" and (path / "train" / "pos").is_dir():
        return Corpus(list(_imdb_folders(path, settings.source_classes)), settings.labels or [])
    if settings.source == "amazon_polarity":
        settings = settings.model_copy(update={"columns": settings.columns.model_copy(update={"text": "content"})})
    corpus = Corpus([], settings.class_names, Counter())
    for split, rows in load(path, settings.subset).items():
        label = settings.columns.label
        if label not in rows.column_names and settings.kind.has_classes:
            raise AttriflowError(f"{path}, {split}: there is no column '{label}'. {suggest(label, rows.column_names)}")
        if _is_unlabelled(rows, settings):
            corpus.left_out[f"in the unlabelled split '{split}'"] += len(rows)
            continue
        unlabelled = _unlabelled_rows(rows, settings)
        corpus.left_out += Counter({"without a label": len(unlabelled)})
        names = _class_names(rows, settings)
        corpus.labels = corpus.labels or list(names)
        cells = class_number_cells(names, corpus.labels, settings.label_values, f"{path}, {split}") if names else {}
        if settings.inputs == "image":
            corpus.records += _image_records(rows, split, corpus.labels, cells, settings, unlabelled)
        else:
            places = ((f"{path}, {split} row {number}", row) for number, row in enumerate(rows, 1))
            with_labels = replace_cells(record_rows(places, *column_names_to_read(settings)), label, cells)
            named = named_rows(with_labels, settings, known_split(split))
            labelled = (row for index, row in enumerate(named) if index not in unlabelled)
            add_records(corpus, labelled, settings, known_split(split))
    if settings.source == "imdb":
        for record in corpus.records:
            record.text = _without_markup(record.text or "")
    if not any(record.split == "test" for record in corpus.records):
        # Where the test labels are withheld, as in ImageNet, papers report on the validation split.
        for record in corpus.records:
            if record.split == "validation":
                record.split = "test"
    return corpus


def _class_names(rows: "datasets.Dataset", settings: Dataset) -> Sequence[str]:
    """The class names that the label column's numbers stand for: those of its `ClassLabel`, or else those of the
    built-in data set, such as `imdb`. Empty if there are none."""
    if not settings.kind.has_classes:
        return ()
    source_labels = () if settings.label_values else settings.origin.labels
    return getattr(rows.features[settings.columns.label], "names", source_labels)


def _image_records(
    rows: Any, split: str, labels: list[str], cells: dict[str, str], settings: Dataset, unlabelled: set[int]
) -> Iterator[Record]:
    import datasets

    column = settings.columns.image
    group_column = settings.columns.group
    for name in (column, group_column):
        if name and name not in rows.column_names:
            raise AttriflowError(f"The data set has no column '{name}'. {suggest(name, rows.column_names)}")
    if not labels:
        raise AttriflowError("The data set does not name its classes. List them in 'labels'.")
    undecoded = rows.cast_column(column, datasets.Image(decode=False))

    def content(index: int) -> bytes:
        image = undecoded[index][column]
        return image["bytes"] or Path(image["path"]).read_bytes()

    values = list(rows[settings.columns.label])
    groups = [cell_text(group).strip() for group in rows[group_column]] if group_column else [None] * len(values)
    # If the data's classes are in the labels' order, its numbers are used as they are: two classes may share a name.
    is_in_order = list(cells.values()) == labels and not settings.label_values
    for index, (value, group) in enumerate(zip(values, groups, strict=True)):
        if index in unlabelled:
            continue
        cell = cells.get(name_key(value), value)
        place = f"{split} row {index + 1}"
        label = value if is_in_order else label_index(cell, labels, settings.label_values, place)
        yield Record(
            f"{split}-{index + 1}", label, image=partial(content, index), split=known_split(split), group=group
        )


def _amazon_csv(folder: Path, classes: list[int]) -> Iterator[Record]:
    for split in ("train", "test"):
        path = find_file(folder, f"{split}.csv")
        with open_text(path) as stream:
            kept = _sample_row_numbers(sum(1 for _ in csv.reader(stream)))
        with open_text(path) as stream:
            for index, cells in enumerate(csv.reader(stream)):
                if cells and (len(cells) != 3 or cells[0] not in ("1", "2")):
                    raise AttriflowError(f"{path}, row {index + 1}: expected 1 or 2, a title and a text, no header.")
                if cells and index in kept:
                    yield Record(f"{split}-{index + 1}", classes[int(cells[0]) - 1], cells[2], split=split)


def _imdb_folders(folder: Path, classes: list[int]) -> Iterator[Record]:
    """Yield the reviews in IMDB's original folders, each with its film's URL in `documents`, if that is known.

    A review's file is named after its number and its rating. The line with that number in `urls_pos.txt` or
    `urls_neg.txt` names the film.
    """
    for split in ("train", "test"):
        for label, name in zip(classes, ("neg", "pos"), strict=True):
            urls = folder / split / f"urls_{name}.txt"
            films = {str(number): (url,) for number, url in enumerate(read_text(urls).split() if urls.exists() else ())}
            for path in sorted((folder / split / name).glob("*.txt")):
                text = _without_markup(read_text(path))
                film = films.get(path.stem.partition("_")[0], ())
                yield Record(f"{split}-{name}-{path.stem}", label, text, split=split, documents=film)


def _without_markup(review: str) -> str:
    return review.replace("<br />", "\n").strip()
