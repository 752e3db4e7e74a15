"""Times the explanation of a response sentence by sentence, where the sentences share the passes over the prompt."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import attriflow
from attriflow import Explanation
from benchmarks.inputs import question_after, same_scores, smollm2_generating
from benchmarks.timing import Pair

_SENTENCES = (
    "The battery does not last.",
    "The screen is too dark.",
    "Its buttons feel cheap.",
    "The software often hangs.",
    "Support never answers.",
    "The manual is unclear.",
    "Some units arrive broken.",
    "Most still like the price.",
)
_RESPONSE = " ".join(_SENTENCES)
Explain = Callable[..., list[Explanation]]


def pairs(tokens: int = 1024) -> Iterator[Pair]:
    """Compare one call for all sentences with a call for each (OMENN), or with one for the whole response (others)."""
    lm = smollm2_generating()
    inputs = [question_after(lm, tokens)]
    explain = partial(attriflow.explain, lm, inputs, response=_RESPONSE, unit="sentence", fields=["context"])
    work = f"{len(_SENTENCES)} parts after {tokens:,} tokens"
    yield _against_separate_calls(f"OMENN, {work}", explain)
    for method in ("context_cite", "occlusion"):
        whole = partial(explain, method=method)
        in_parts = partial(whole, split="sentence")
        yield Pair(f"`{method}`, {work}", "one call for the whole response", in_parts, whole, _same_whole, 1.15)


def _against_separate_calls(work: str, explain: Explain) -> Pair:
    starts = [_RESPONSE.index(sentence) for sentence in _SENTENCES]
    spans = [(start, start + len(sentence)) for start, sentence in zip(starts, _SENTENCES, strict=True)]
    return Pair(
        work,
        f"{len(spans)} separate calls",
        lambda: explain(split="sentence")[0].parts,
        lambda: [explain(span=span)[0].scores for span in spans],
        same_scores,
        0.6,
    )


def _same_whole(ours: list[Explanation], theirs: list[Explanation]) -> str:
    """Assert that explaining in parts gives the whole response the same output and scores as one plain call."""
    (whole,) = ours
    assert len(whole.parts) == len(_SENTENCES)
    np.testing.assert_allclose(sum(part.output for part in whole.parts), theirs[0].output, rtol=1e-4)
    return same_scores(ours, [theirs[0].scores])
