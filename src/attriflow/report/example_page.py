"""Writing `examples.html`, the page on which every test example can be searched for and looked at.

The page is one file that holds its data, so that it works offline. It has a size limit, so that it opens quickly.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TypedDict

from markupsafe import Markup

from attriflow.files import write_text
from attriflow.report.example_entries import STRENGTH_FACTOR, Entry, ExplainedExample, add_pixel_maps, entry_of
from attriflow.views.display import Script, templates

PAGE = "examples.html"
MOST_BYTES = 15_000_000
_FRAME_BYTES = 100_000
"""The room that is kept for the page's markup, styles, script and notices."""
_ALWAYS_WITH_PIXELS = 4
"""How many of each model's first pictures get maps of single pixels, even if later pictures are left out for them."""


class MethodHeading(TypedDict):
    name: str
    is_control: bool


class MetricHeading(TypedDict):
    name: str
    label: str
    direction: str
    description: str


class RunHeading(TypedDict):
    """What the examples of one trained model on one data set have in common. All names are display names."""

    dataset: str
    model: str
    seed: int
    unit: str
    """The piece of a text that gets one score, such as "word" or "passage"."""
    has_classes: bool
    is_judged: bool
    """Whether a prediction can be called right or wrong."""
    methods: list[MethodHeading]
    metrics: list[MetricHeading]


@dataclass(frozen=True)
class ExampleRun:
    """The test examples of one trained model on one data set. They are read only if the page has room for them."""

    heading: RunHeading
    read: Callable[[], Iterator[ExplainedExample]]
    n_examples: int
    """How many examples the test split has."""
    seed_position: int
    """0 for the model's first seed, 1 for its second, and so on."""
    size: int
    """Any measure of how much room the examples need, by which runs are sorted."""


@dataclass
class _ListedRun:
    """The part of a run's examples that is on the page."""

    run: ExampleRun
    entries: list[Markup] = field(default_factory=list)
    n_bytes: int = 0
    n_without_pixels: int = 0
    is_whole: bool = False
    """Whether all the examples that have an explanation are on the page."""

    @property
    def heading(self) -> Markup:
        return _json_for_html(self.run.heading)


def write_example_page(
    folder: Path, study: str, runs: Sequence[ExampleRun], by_magnitude: bool = False, notices: Sequence[str] = ()
) -> None:
    """Write the page into `folder`, with as many of the runs' examples as fit. `notices` go at its top.

    With `by_magnitude`, methods are compared by how they rank the scores' absolute values.
    """
    listed = [_ListedRun(run) for run in runs]
    _fill_page(listed, by_magnitude)
    page = templates().get_template(PAGE)
    html = page.render(
        name=study,
        runs=[run for run in listed if run.entries],
        notices=notices,
        left_out=list(_left_out(listed)),
        most_megabytes=MOST_BYTES // 10**6,
        by_magnitude=by_magnitude,
        strength_factor=STRENGTH_FACTOR,
        script=Script.of("example_view.js", "example_list.js"),
    )
    write_text(folder / PAGE, html)


def _fill_page(listed: list[_ListedRun], by_magnitude: bool) -> None:
    """Give each run its entries: first under every model's first seed, then under the second, until the page is full.

    The runs of one seed share the room equally. The smaller ones come first, and pass on what they do not need.
    """
    room = MOST_BYTES - _FRAME_BYTES
    n_waiting = len(listed)
    in_order = sorted(listed, key=lambda listing: (listing.run.seed_position, listing.run.size))
    for _, group in groupby(in_order, key=lambda listing: listing.run.seed_position):
        of_one_seed = list(group)
        for position, listing in enumerate(of_one_seed):
            _fill_run(listing, room // (len(of_one_seed) - position), room // n_waiting, by_magnitude)
            room -= listing.n_bytes
            n_waiting -= 1
        if not all(listing.is_whole for listing in of_one_seed):
            return


def _fill_run(listing: _ListedRun, room: int, room_with_pixels: int, by_magnitude: bool) -> None:
    """Add a run's examples, in the test split's order, until they take `room` bytes.

    Maps of single pixels are large. Pictures get them only while all the run's examples fit into `room_with_pixels`.
    """
    listing.n_bytes = _size(listing.heading)
    for position, example in enumerate(listing.run.read()):
        entry = entry_of(example, by_magnitude)
        text = _json_for_html(entry)
        lacks_pixels = example.outline.words is None
        if lacks_pixels and not listing.n_without_pixels:
            add_pixel_maps(entry, example)
            with_pixels = _json_for_html(entry)
            n_bytes = listing.n_bytes + _size(with_pixels)
            still_needed = (listing.run.n_examples - position - 1) * _size(text)
            if n_bytes + still_needed <= room_with_pixels or (position < _ALWAYS_WITH_PIXELS and n_bytes <= room):
                text, lacks_pixels = with_pixels, False
        if listing.n_bytes + _size(text) > room:
            return
        listing.entries.append(text)
        listing.n_bytes += _size(text)
        listing.n_without_pixels += lacks_pixels
    listing.is_whole = True


def _left_out(listed: list[_ListedRun]) -> Iterator[str]:
    """For each model and data set, a sentence on what the page lacks, if it lacks anything."""
    for (model, dataset), group in groupby(listed, lambda listing: _model_and_dataset(listing.run.heading)):
        gaps, absent_seeds = [], []
        for listing in group:
            seed, n_listed, n_examples = listing.run.heading["seed"], len(listing.entries), listing.run.n_examples
            if not listing.is_whole and not n_listed:
                absent_seeds.append(str(seed))
            elif not listing.is_whole:
                gaps.append(f"Seed {seed} has only the first {n_listed:,} of {n_examples:,} examples.")
            elif n_listed < n_examples:
                gaps.append(f"Under seed {seed}, {n_examples - n_listed:,} of {n_examples:,} have no explanation.")
            if listing.n_without_pixels:
                n_with_pixels = n_listed - listing.n_without_pixels
                gaps.append(f"Under seed {seed}, only the first {n_with_pixels:,} have maps of single pixels.")
        if absent_seeds:
            subject = "Seed {} is" if len(absent_seeds) == 1 else "The seeds {} are"
            gaps.append(f"{subject.format(', '.join(absent_seeds))} left out.")
        if gaps:
            yield f"{model} on {dataset}: {' '.join(gaps)}"


def _model_and_dataset(heading: RunHeading) -> tuple[str, str]:
    return heading["model"], heading["dataset"]


def _json_for_html(value: Entry | RunHeading) -> Markup:
    """JSON that can stand in a `<script>`. Without `<`, no text in it can end that element or open a comment.

    Jinja's `tojson` would do, but it makes texts in other alphabets up to three times as large.
    """
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c"))


def _size(text: str) -> int:
    """The bytes that a piece of JSON takes on the page, with the comma after it."""
    return len(text.encode()) + 1
