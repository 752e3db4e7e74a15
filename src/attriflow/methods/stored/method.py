"""The method `stored`, which looks each example's scores up by its id in place of computing them."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import cast

import numpy as np

from attriflow.errors import AttriflowError, at_place
from attriflow.files import portable
from attriflow.methods.examples import Example, ImageExample, Model, TextExample, ensure_logits
from attriflow.methods.explanation import Scores
from attriflow.methods.stored.maps import Upsampling, pixel_scores
from attriflow.methods.stored.matching import for_explained_output
from attriflow.methods.stored.records import StoredById, read_path
from attriflow.methods.stored.texts import unit_scores


class StoredScores:
    """The scores of one file, folder or list, which `source` names in messages."""

    def __init__(self, source: str, by_id: StoredById, signed: bool | None = None) -> None:
        self._source, self._by_id = source, by_id
        self._stated_sign = signed
        self.signed = any(map(self._shows_sign, by_id)) if signed is None else signed
        """Whether a negative score counts against the explained output. Unless stated: whether any is negative."""

    def _shows_sign(self, example_id: str) -> bool:
        return any(
            stored.scores.min() < 0 if stored.signed is None else stored.signed for stored in self._by_id[example_id]
        )

    def of(self, example: Example, upsampling: Upsampling = "bilinear") -> np.ndarray:
        """The example's scores, one for each of its units or pixels. Scores made for anything else raise an error."""
        if example.id is None:
            raise AttriflowError(
                "Stored scores are looked up by an example's id, which only a study gives. "
                "Outside one, pass them to attriflow.evaluate as 'explanations'."
            )
        if not (candidates := self._by_id.get(example.id)):
            known = ", ".join(f"'{example_id}'" for example_id in list(self._by_id)[:3])
            raise AttriflowError(
                f"{self._source} has no scores for the id '{example.id}'. Its first ids are {known}. "
                "Add scores for every test example, under its 'example_id' in the results."
            )
        stored = for_explained_output(candidates, example, self._source)
        with at_place(stored.place):
            if isinstance(example, TextExample):
                sign = stored.signed if self._stated_sign is None else self._stated_sign
                return unit_scores(stored, example, takes_largest=sign is False)
            return pixel_scores(stored, cast(ImageExample, example), upsampling)


def explain_batch(
    clf: Model,
    examples: Sequence[Example],
    batch_size: int | None,
    *,
    path: str,
    signed: bool | None,
    upsampling: Upsampling,
) -> list[Scores]:
    ensure_logits(examples)
    source = Path(path).expanduser()
    scores = _read(source, signed, _last_changes(source))
    return [Scores(scores.of(example, upsampling), signed=scores.signed) for example in examples]


def _last_changes(source: Path) -> tuple[tuple[int, int], ...]:
    """The size and the time of the last change of a file, or of each file in a folder."""
    stats = (file.stat() for file in (source, *source.rglob("*")) if file.exists())
    return tuple((stat.st_size, stat.st_ctime_ns) for stat in stats)


@lru_cache(maxsize=4)
def _read(source: Path, signed: bool | None, last_changes: tuple[tuple[int, int], ...]) -> StoredScores:
    """The scores at `source`, read once for all batches. With other `last_changes`, they are read again."""
    return StoredScores(portable(str(source)), read_path(source), signed)
