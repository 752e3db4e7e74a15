"""Reading and checking stored scores: a file of records, or a folder of maps. Nothing here imports torch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from glob import glob
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeInt, StrictInt

from attriflow.data.readers.textfile import json_lines, open_text, read_json_file
from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError, first_line
from attriflow.limits import require_file
from attriflow.settings import validate

TARGETS = "targets.jsonl"
"""The optional file in a folder of maps that says which class each map explains."""
Target = int | str
"""A class, by its index or its name."""


@dataclass(frozen=True)
class Stored:
    """The scores that were made elsewhere for one input, with all that is known about what they explain."""

    place: str
    """Where the scores come from, such as a file and a line, to begin an error message."""
    scores: np.ndarray
    """One score for each of `pieces` or `spans`. Without those, one for each of our units, or a picture's map."""
    pieces: list[str] | None = None
    """The words or tokens that have the scores."""
    spans: list[Span] | None = None
    fields: list[str] | None = None
    """For each of `spans`, the name of the input's text that it lies in, such as "question"."""
    target: Target | None = None
    columns: list[Target] | None = None
    """If `scores` has a further, last axis, what each column explains: a class, or a token of a response."""
    text: str | None = None
    response: str | None = None
    picture: np.ndarray | None = None
    signed: bool | None = None


StoredById = Mapping[str, list[Stored]]
"""The stored scores of each example, by its id. An example may have scores for several classes."""


class _Heading(BaseModel):
    """The keys of a record that say what its scores explain. Unknown keys are the user's own notes, and are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: StrictInt | str | None = Field(default=None, validation_alias=AliasChoices("example_id", "id"))
    target: StrictInt | str | None = None


class _Record(_Heading):
    scores: object
    words: list[str] | None = None
    tokens: list[str] | None = None
    spans: list[tuple[NonNegativeInt, NonNegativeInt]] | None = None
    fields: list[str] | None = None
    text: str | None = None
    response: str | None = None
    signed: bool | None = None


def read_path(path: Path) -> StoredById:
    """The scores in a file of records, as JSON Lines or a JSON list, or in a folder of `<id>.npy` maps."""
    if path.is_dir():
        return _MapFolder(path)
    by_id: dict[str, list[Stored]] = {}
    for place, values in _objects(path):
        example_id, stored = read_record(values, place)
        if example_id is None:
            raise AttriflowError(f"{place}: 'id' is missing. Add the example's id in the study's data.")
        if stored.pieces is None and stored.spans is None:
            raise AttriflowError(f"{stored.place}: nothing says what has the scores. Add 'words', 'tokens' or 'spans'.")
        by_id.setdefault(example_id, []).append(stored)
    if not by_id:
        raise AttriflowError(f"{path} holds no record. Write one object a line, with 'id', 'words' and 'scores'.")
    return by_id


def _objects(path: Path) -> Iterable[tuple[str, Mapping[str, object]]]:
    with open_text(path) as stream:
        opening = stream.read(1000).lstrip()
    if '"inseq.data.attribution"' in opening:
        raise AttriflowError(
            f"{path} is in Inseq's own format, without ids. Convert it as docs/stored-scores.md shows."
        )
    if not opening.startswith("["):
        return json_lines(path)
    listed = read_json_file(path)
    if not all(isinstance(values, dict) for values in listed):
        raise AttriflowError(f"{path}: expected a list of objects in braces. Give each example such a record.")
    return [(f"{path}, record {number}", values) for number, values in enumerate(listed, 1)]


def read_record(values: Mapping[str, object], place: str) -> tuple[str | None, Stored]:
    """Check one record, and return its id, if it has one, and its scores. Errors begin with `place`."""
    listed = {key: value if key == "scores" else _without_arrays(value) for key, value in values.items()}
    record = validate(_Record, listed, place)
    example_id = None if record.id is None else str(record.id)
    if example_id is not None:
        place = f"{place} (id '{example_id}')"
    scores = checked_scores(record.scores, place)
    for key in ("words", "tokens", "spans", "fields"):
        entries = getattr(record, key)
        if entries is not None and scores.shape != (len(entries),):
            count = f"{len(scores)} scores" if scores.ndim == 1 else f"scores of the shape {scores.shape}"
            raise AttriflowError(f"{place}: it has {count} for {len(entries)} {key}. Give one number for each.")
    return example_id, Stored(
        place,
        scores,
        pieces=record.tokens if record.words is None else record.words,
        # Tokens are placed by their spelling, since a tokenizer's offsets may count a prompt or restart at each text.
        spans=record.spans if record.tokens is None or record.words is not None else None,
        fields=record.fields,
        target=record.target,
        text=record.text,
        response=record.response,
        signed=record.signed,
    )


def _without_arrays(value: object) -> object:
    """`value` with NumPy's and torch's arrays and numbers turned into Python's."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [_without_arrays(item) for item in value] if isinstance(value, list | tuple) else value


def checked_scores(values: object, place: str) -> np.ndarray:
    """Scores as a float64 array, from a list, an array or a tensor. Anything but finite numbers is refused."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().double().numpy()
    try:
        array = np.asarray(values)
        scores = None if array.dtype.kind in "cV" else array.astype(np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        scores = None
    if scores is None or scores.ndim == 0 or scores.size == 0:
        raise AttriflowError(f"{place}: the scores must be a list or an array of numbers, not {values!r:.60}.")
    if len(faulty := np.argwhere(~np.isfinite(scores))):
        index = faulty[0].tolist()
        raise AttriflowError(
            f"{place}: the score at {index} is {array[tuple(index)]}, which is no finite number. "
            "Compute it again, or write 0 where the method has no answer."
        )
    return scores


class _MapFolder(Mapping[str, list[Stored]]):
    """A folder with a file `<id>.npy` for each picture. A map is read only when it is asked for."""

    def __init__(self, folder: Path) -> None:
        # Like a folder's hash, `glob` follows links and leaves hidden files out.
        names = sorted(map(Path, glob("**/*.npy", root_dir=folder, recursive=True)))  # noqa: PTH207
        self._files = {name.as_posix().removesuffix(".npy"): folder / name for name in names}
        if not self._files:
            raise AttriflowError(
                f"{folder} holds no .npy file. Save each picture's map as <id>.npy. For texts, name a file."
            )
        self._targets: dict[str, Target | None] = {}
        for place, values in json_lines(folder / TARGETS) if (folder / TARGETS).exists() else ():
            heading = validate(_Heading, values, place)
            if heading.id is None or heading.target is None or str(heading.id) in self._targets:
                raise AttriflowError(f"{place}: give each map one line, with its 'id' and its 'target'.")
            self._targets[str(heading.id)] = heading.target

    def __getitem__(self, example_id: str) -> list[Stored]:
        # A picture's id is often its path, which may lead out of the data set's folder.
        file = self._files["/".join(part for part in PurePosixPath(example_id).parts if part not in ("/", ".."))]
        require_file(file)
        try:
            # Mapping the file refuses pickles, and a header that promises more than the file holds.
            values = np.lib.format.open_memmap(file, mode="r")
        except (ValueError, OSError, EOFError) as error:
            raise AttriflowError(
                f"{file} is no array of numbers ({first_line(error)}). Save the map with numpy.save, as floats."
            ) from None
        return [Stored(str(file), checked_scores(values, str(file)), target=self._targets.get(example_id))]

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
