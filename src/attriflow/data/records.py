"""What every source yields."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from attriflow.data.readers.tables import cell_text, name_key
from attriflow.data.text.parts import TEXT, Input, Parts
from attriflow.errors import AttriflowError, suggest

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(slots=True)
class Record:
    id: str
    label: int
    text: str | None = None
    image: Any = None
    """A path, bytes, or a function that returns bytes."""
    split: str | None = None
    group: str | None = None
    """Records with the same group stay in one split, and form a cluster."""
    extra: dict[str, Any] = field(default_factory=dict)
    """`marked`: positions of marked words. `marked_spans`: marked characters. `ranked`: words in order. `parts`: the
    fields that `text` joins. `answers` and `foil`: for a language model. `copies`: the ids of the rows that were
    merged into this one. `aligned_copies`: those among them whose words lie at the same characters. Other keys belong
    to their source."""
    documents: tuple[str, ...] = ()
    """What it was taken from, such as an article. Records that share a document form a cluster, in whichever split."""

    @classmethod
    def of(cls, name: str, label: int, source: Input, **rest: Any) -> "Record":
        record = cls(name, label, source if isinstance(source, str) else source.joined, **rest)
        if isinstance(source, Parts):
            record.extra["parts"] = {key: value for key, value in asdict(source).items() if value or key == "roles"}
        return record

    @property
    def parts(self) -> Parts:
        if stored := self.extra.get("parts"):
            names, texts, roles = (tuple(stored[key]) for key in ("names", "texts", "roles"))
            items = tuple(tuple((start, end) for start, end in spans) for spans in stored.get("items", ()))
            return Parts(stored["kind"], names, texts, roles, stored.get("frame", ""), items)
        return Parts("fields", (TEXT,), (self.text or "",))

    @property
    def content(self) -> Any:
        """What the model is given: a text, its parts, or an image."""
        return self.parts if "parts" in self.extra else self.text or self.image

    def starts(self) -> dict[str, int]:
        """Where each field begins in `text`."""
        parts = self.parts
        return dict(zip(parts.names, accumulate((len(text) + 1 for text in parts.texts), initial=0), strict=False))


@dataclass
class Corpus:
    records: list[Record]
    labels: list[str]
    left_out: Counter[str] = field(default_factory=Counter)
    """How many rows the source passed over, by reason."""
    facts: dict[str, Any] = field(default_factory=dict)


def label_index(value: object, labels: Sequence[str], label_values: Sequence[str] | None, place: str) -> int:
    key = name_key(value)
    names = [name_key(name) for name in label_values or labels]
    if names.count(key) > 1:  # ImageNet has a 'Cardigan' and a 'cardigan', and two classes called 'crane'.
        alike = [index for index, name in enumerate(names) if name == key]
        if len(exact := [index for index in alike if (label_values or labels)[index] == value]) == 1:
            return exact[0]
        listed = " and ".join(map(str, alike))
        raise AttriflowError(f"{place}: the label '{cell_text(value)}' names the classes {listed}. Give its number.")
    if key in names:
        return names.index(key)
    # Where the names are numbers themselves, another number is a mistake and not an index.
    if not label_values and key.isdecimal() and int(key) < len(labels) and not any(map(str.isdecimal, names)):
        return int(key)
    if not key:
        raise AttriflowError(f"{place}: the label is empty. Fill it in or remove the row.")
    raise AttriflowError(
        f"{place}: unknown label '{cell_text(value)[:60]}'. {suggest(key, label_values or labels)} "
        "If the file writes its labels another way, list them in 'label_values'."
    )


def split_name(value: object, place: str) -> str:
    if name := _SPLIT_NAMES.get(name_key(value)):
        return name
    raise AttriflowError(f"{place}: unknown split '{cell_text(value)[:60]}'. Write train, validation or test.")


def known_split(name: str) -> str | None:
    return _SPLIT_NAMES.get(name_key(name))


def find_file(folder: Path, *patterns: str) -> Path:
    for pattern in patterns:
        if found := sorted(folder.glob(pattern)):
            return found[0]
    raise AttriflowError(f"{folder} holds no {patterns[0]}. Point 'path' at the folder that does.")
