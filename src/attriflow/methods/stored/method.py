"""The method `stored`, which looks each example's scores up by its id in place of computing them."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import cast

import numpy as np

from attriflow.errors import AttriflowError, at_place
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
                f"{self._source} has no scores for the id '{example.id}'. Its ids begin with {known}. "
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
    # A file can be long, and is read once for all batches. A folder's maps are read one by one anyway.
    scores = _read(source, signed, source.stat().st_ctime_ns if source.exists() else None)
    return [Scores(scores.of(example, upsampling), signed=scores.signed) for example in examples]


@lru_cache(maxsize=4)
def _read(path: Path, signed: bool | None, changed: int | None) -> StoredScores:
    """The scores at `path`. `changed` is the time of its last change, so that an edited file is read again."""
    return StoredScores(str(path), read_path(path), signed)
