"""Saving a drawn split in the format of `datasets`, and loading its records again."""

import json
from pathlib import Path
from typing import Any

from attriflow.data.readers.images import load_picture
from attriflow.data.records import Record


def save_split(records: list[Record], folder: Path) -> None:
    """Write the records' ids, labels, annotations, and texts or pictures into `folder`."""
    import datasets

    columns: dict[str, list[Any]] = {
        "id": [record.id for record in records],
        "label": [record.label for record in records],
        "extra": [json.dumps(record.extra, sort_keys=True) for record in records],
    }
    if records[0].text is None:
        columns["image"] = [_image_bytes(record) for record in records]
    else:
        columns["text"] = [record.text for record in records]
    datasets.Dataset.from_dict(columns).save_to_disk(str(folder))


def _image_bytes(record: Record) -> bytes:
    source = record.image() if callable(record.image) else record.image
    load_picture(source, f"Image {record.id}")  # A damaged picture should stop this job, not a later and longer one.
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def load_split(folder: Path, start: int = 0, stop: int | None = None) -> list[Record]:
    """The records that `save_split` wrote into `folder`, from row `start` up to row `stop`.

    The files are read with Arrow alone, which spares a process the seconds that importing `datasets` takes.
    """
    import pyarrow as pa

    files = sorted(folder.glob("data-*.arrow"))
    stored = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(file))).read_all() for file in files)
    columns = stored[start : min(stop or len(stored), len(stored))].to_pydict()
    content_column = "text" if "text" in columns else "image"
    return [
        Record(example_id, label, extra=json.loads(extra), **{content_column: content})
        for example_id, label, extra, content in zip(
            *(columns[key] for key in ("id", "label", "extra", content_column)), strict=True
        )
    ]
