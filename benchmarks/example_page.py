"""Measures the size of the report's example page, and how soon a browser opens it. No model runs: scores are random."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.words import word_spans
from attriflow.methods.explanation import Explanation
from attriflow.report.example_entries import ExplainedExample, MethodScores
from attriflow.report.example_page import PAGE, ExampleRun, MethodHeading, MetricHeading, RunHeading, write_example_page
from tests.browser import PROGRAM, Browser

_TEXTS, _METHODS, _METRICS = 1000, 12, 20
_WORDS = (45, 250)
"""The mean lengths of the texts: that of short reviews, and that of whole film reviews."""
_TARGET_MEGABYTES, _TARGET_SECONDS = 15, 2


def measure() -> Iterator[str]:
    """Yield a table of the page's size, and of the seconds that it takes to write, to open and to sort it."""
    if PROGRAM is None:
        yield "The example page was not measured, since neither Chromium nor Chrome is installed."
        return
    yield f"| Example page of {_TEXTS:,} texts and {_METHODS} methods | MB | Write, s | Open, s | Sort, s | Target |"
    yield "| --- " * 6 + "|"
    for words in _WORDS:
        with tempfile.TemporaryDirectory() as scratch:
            yield _row(Path(scratch), words)


def _row(folder: Path, words: int) -> str:
    started = time.perf_counter()
    write_example_page(folder, "benchmark", [_random_run(words)])
    writing = time.perf_counter() - started
    megabytes = (folder / PAGE).stat().st_size / 1e6
    browser = Browser(folder / "profile")
    try:
        started = time.perf_counter()
        browser.open(folder / PAGE)
        browser.wait_until_drawn()
        opened = time.perf_counter()
        browser.choose("sort", "disagreement")
        browser.wait_until_drawn()
        opening, sorting = opened - started, time.perf_counter() - opened
        (count,) = browser.each("#count", "e.textContent")
    finally:
        browser.close()
    has_all = count.startswith(f"{_TEXTS:,} of {_TEXTS:,} examples")
    is_met = has_all and megabytes <= _TARGET_MEGABYTES and opening <= _TARGET_SECONDS
    target = f"All the texts in {_TARGET_MEGABYTES} MB and {_TARGET_SECONDS} s: {'met' if is_met else '**missed**'}"
    return f"| {words} words a text | {megabytes:.1f} | {writing:.1f} | {opening:.2f} | {sorting:.2f} | {target} |"


def _random_run(words: int) -> ExampleRun:
    heading = RunHeading(
        dataset="reviews",
        model="model",
        seed=0,
        unit="word",
        has_classes=True,
        is_judged=True,
        methods=[MethodHeading(name=f"method {number}", is_control=False) for number in range(_METHODS)],
        metrics=[
            MetricHeading(name=str(number), label=f"metric {number}", direction="higher", description="")
            for number in range(_METRICS)
        ],
    )
    return ExampleRun(heading, partial(_random_examples, words), _TEXTS, seed_position=0, size=0)


def _random_examples(words: int) -> Iterator[ExplainedExample]:
    rng = np.random.default_rng(0)
    vocabulary = np.array(["".join(rng.choice(list("etaoinshr"), rng.integers(2, 8))) for _ in range(5000)])
    for number in range(_TEXTS):
        text = " ".join(rng.choice(vocabulary, rng.integers(words // 3, words * 5 // 3 + 1)))
        spans = word_spans(text)
        yield ExplainedExample(
            id=str(number),
            label="positive",
            predicted="positive" if number % 10 else "negative",
            outline=Explanation("", True, text.split(), spans, np.zeros(len(spans)), target=0, output=0.0),
            record=Record(str(number), 0, text),
            rationales={"people": Rationale(marked=spans[:3])},
            scores=[MethodScores(rng.normal(size=len(spans)), signed=True) for _ in range(_METHODS)],
            metric_values=rng.random((_METRICS, _METHODS)),
        )
