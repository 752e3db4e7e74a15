"""A user's pictures: a folder with a `labels.csv`, or one subfolder for each class, optionally below train/, val/ and
test/."""

from pathlib import Path

from attriflow.data.cells import name_key
from attriflow.data.config import Dataset
from attriflow.data.readers.images import SUFFIXES
from attriflow.data.readers.tables import read_rows
from attriflow.data.records import Corpus, Record
from attriflow.data.sources.columns import known_split, label_index, split_name
from attriflow.data.sources.table import add_by_id
from attriflow.errors import AttriflowError


def read(path: Path, settings: Dataset) -> Corpus:
    if not path.is_dir():
        raise AttriflowError(f"{path} is not a folder. Point 'path' at the folder of pictures.")
    corpus = (
        _read_label_table(path, settings) if (path / "labels.csv").exists() else _read_class_folders(path, settings)
    )
    if not corpus.records:
        raise AttriflowError(f"{path} holds no pictures. Put them in one folder a class, or list them in labels.csv.")
    return corpus


def _read_label_table(folder: Path, settings: Dataset) -> Corpus:
    table = folder / "labels.csv"
    column = settings.columns.label
    group_column = settings.columns.group
    rows = list(
        read_rows(table, ["file", *([group_column] if group_column else [])], [column, "class_index", "name", "split"])
    )
    if rows and column not in rows[0].cells:
        column = "class_index"
        if column not in rows[0].cells:
            raise AttriflowError(f"{table}: there is no column '{settings.columns.label}' or 'class_index'. Add one.")
    keys = [name_key(row.cells[column]) for row in rows]
    labels = settings.labels or sorted(set(keys))
    labels_are_indices = not settings.labels and all(key.isdecimal() and int(key) < 10**6 for key in keys)
    if labels_are_indices:
        names_by_index = {int(key): row.text("name").strip() for key, row in zip(keys, rows, strict=True)}
        labels = [names_by_index.get(index) or str(index) for index in range(max(names_by_index, default=0) + 1)]
    records = []
    label_keys = set(map(name_key, labels))
    for key, row in zip(keys, rows, strict=True):
        name = row.text("file").strip().replace("\\", "/")
        if not (folder / name).is_file():
            raise AttriflowError(f"{row.place}: {folder / name} does not exist. Correct or remove the row.")
        if labels_are_indices:
            label = int(key)
        elif key.isdecimal() and name_key(row.text("name")) in label_keys and not settings.label_values:
            label = _named_class(row.text("name"), int(key), labels, row.place)
        else:
            label = label_index(row.cells[column], labels, settings.label_values, row.place)
        split = split_name(row.cells["split"], row.place) if "split" in row.cells else None
        group = row.text(group_column).strip() if group_column else None
        records.append((row.place, Record(name, label, image=folder / name, split=split, group=group)))
    corpus = Corpus([], labels, facts={"labels_are_indices": labels_are_indices})
    add_by_id(corpus, records)
    return corpus


def _named_class(name: str, number: int, labels: list[str], place: str) -> int:
    """The class of a row that gives both a class name and a number. The name decides, and the number only tells apart
    two classes of that name."""
    is_that_number = number < len(labels) and name_key(labels[number]) == name_key(name)
    return number if is_that_number else label_index(name, labels, None, place)


def _read_class_folders(folder: Path, settings: Dataset) -> Corpus:
    roots = [child for child in _visible_folders(folder) if known_split(child.name)] or [folder]
    classes = [child for root in roots for child in _visible_folders(root)]
    names = sorted({child.name for child in classes})
    corpus = Corpus([], settings.labels or (sorted(names, key=int) if all(map(str.isdecimal, names)) else names))
    for child in classes:
        label = label_index(child.name, corpus.labels, settings.label_values, str(child))
        split = known_split(child.parent.name) if child.parent != folder else None
        for file in sorted(child.rglob("*")):
            # Hidden folders, such as Jupyter's checkpoints, hold stale copies.
            is_hidden = any(part.startswith(".") for part in file.relative_to(child).parts)
            if file.suffix.lower() in SUFFIXES and not is_hidden:
                corpus.records.append(Record(file.relative_to(folder).as_posix(), label, image=file, split=split))
            elif file.is_file():
                corpus.left_out["not a picture"] += 1
    return corpus


def _visible_folders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not child.name.startswith((".", "__")))
