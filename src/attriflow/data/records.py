"""`Record`, one example of a data set, and `Corpus`, all the records that a source has read."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from attriflow.data.text.parts import TEXT, Input, Parts
from attriflow.errors import AttriflowError


@dataclass(slots=True)
class Record:
    """One example: a text or a picture, with its id, its label and its annotations."""

    id: str
    label: int
    """The index of the example's class, or 0 in a task without classes."""
    text: str | None = None
    image: Any = None
    """The example's picture, as a path, as bytes, or as a function that returns bytes. None for a text."""
    split: str | None = None
    """`train`, `validation` or `test`, if the data itself assigns the example to a split. Otherwise None."""
    group: str | None = None
    """The example's group, such as its author, or None. A split that we cut takes whole groups, and the statistics do
    not treat one group's examples as independent."""
    extra: dict[str, Any] = field(default_factory=dict)
    """The example's annotations, which are stored as JSON. A source may add keys of its own to these:

    - `marked`: the positions of the words that people marked.
    - `marked_spans`: the marked characters, as pairs of start and end.
    - `ranked`: the important words, best first.
    - `scores`: one number for each word of the text.
    - `parts`: the fields that `text` joins.
    - `answers` and `foil`: a language model's right responses, and the response to contrast them with.
    - `copies`: the ids of the rows that were merged into this record.
    - `aligned_copies`: those of `copies` whose words lie at the same characters as this record's.
    """
    documents: tuple[str, ...] = ()
    """The documents that the example was taken from, such as articles. The statistics do not treat examples that share
    a document as independent, but such examples may fall into different splits."""

    @classmethod
    def of(cls, example_id: str, label: int, text_input: Input, **attributes: Any) -> "Record":
        """The record of a text, or of an input with several fields. `attributes` are further fields of `Record`."""
        record = cls(example_id, label, text_input if isinstance(text_input, str) else text_input.joined, **attributes)
        if isinstance(text_input, Parts):
            record.extra["parts"] = {key: value for key, value in vars(text_input).items() if value or key == "roles"}
        return record

    @property
    def parts(self) -> Parts:
        """The input's texts with their names, such as `question` and `context`. A plain text has the one name
        `text`."""
        if stored := self.extra.get("parts"):
            names, texts, roles = (tuple(stored[key]) for key in ("names", "texts", "roles"))
            items = tuple(tuple((start, end) for start, end in spans) for spans in stored.get("items", ()))
            return Parts(stored["kind"], names, texts, roles, stored.get("frame", ""), items)
        return Parts("fields", (TEXT,), (self.text or "",))

    @property
    def content(self) -> Any:
        """What the model is given: a string, `Parts` for a chat or for named texts, or the picture."""
        return self.parts if "parts" in self.extra else self.text or self.image

    def starts(self) -> dict[str, int]:
        """For each field, the offset at which it begins in `text`, which joins the fields with newlines."""
        parts = self.parts
        return dict(zip(parts.names, accumulate((len(text) + 1 for text in parts.texts), initial=0), strict=False))


def require_unique_ids(records: list[Record]) -> None:
    """Raise an error if two of the records have the same id."""
    for name, count in Counter(record.id for record in records).most_common(1):
        if count > 1:
            raise AttriflowError(f"The id '{name}' occurs {count} times in the data. Give each row its own id.")


@dataclass
class Corpus:
    """All the examples of a data set as they were read, before the splits are drawn, and the names of their classes."""

    records: list[Record]
    labels: list[str]
    left_out: Counter[str] = field(default_factory=Counter)
    """How many rows were skipped in reading the data, by reason, as in `{"no title": 3}`."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Further facts about the data, which are written into each split's `split.json`."""
