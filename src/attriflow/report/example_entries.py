"""One test example with all methods' scores, in the compact form that the script of `examples.html` reads."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NotRequired, TypedDict

import numpy as np
from scipy.stats import rankdata

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import TEXT
from attriflow.data.text.words import match_key
from attriflow.methods.explanation import Explanation
from attriflow.metrics.agreement import matching_words
from attriflow.metrics.marked_units import marked_units, unit_grades
from attriflow.views.card import percentage
from attriflow.views.colours import ColourScale, field_scale
from attriflow.views.display import photo, pixel_map
from attriflow.views.explained import FieldText, details_of
from attriflow.views.heat_maps import HeatMap, pooled
from attriflow.views.layout import Field, fields_of

STRENGTH_FACTOR = 2**15
"""Strengths are multiplied by this before they become float16, so that the tiny ones keep their digits too."""
PackedScores = tuple[float, float, str]
"""The scores of one text or map: their colour scale's zero and extent, and their strengths as float16 in base64."""


@dataclass(frozen=True)
class MethodScores:
    """One method's scores for one example."""

    values: np.ndarray
    signed: bool


@dataclass(frozen=True)
class ExplainedExample:
    """One test example under one trained model, with all that the example page shows of it."""

    id: str
    label: str
    predicted: str
    outline: Explanation
    """An explanation with zero scores, which holds the example's units, response and picture."""
    record: Record | None
    """The data set's row, which has a text's whole input. A picture has None."""
    rationales: dict[str, Rationale]
    """The words that matter in this example according to each reference, by the reference's name."""
    scores: list[MethodScores | None]
    """Each method's scores, or None if it has failed on this example or has not run yet."""
    metric_values: np.ndarray
    """The values (metrics, methods), with NaN where there is none."""


class FieldEntry(TypedDict):
    """One of an input's texts, in full."""

    name: str
    text: str
    cuts: list[int]
    """For each scored unit in turn, the number of characters in the gap before it, and the number in it."""


class MethodEntry(TypedDict):
    """One method's scores: for each text that has units, or for the regions of a picture."""

    scores: list[PackedScores]
    signed: bool
    bar: NotRequired[tuple[float, list[str]]]
    """The strength at which the regions' colour bar starts, and the bar's labels."""
    pixels: NotRequired[tuple[str, list[str]]]
    """The map of single pixels as a data URI, and its colour bar's labels."""


class ReferenceEntry(TypedDict):
    """What one reference, such as people's highlights, says about a text's units."""

    name: str
    scores: list[PackedScores]
    is_marks: bool
    """Whether the scores only say which units are marked, with 1 and 0."""
    ranked: list[str]
    """The reference's words, best first, if it ranks them."""


class Entry(TypedDict):
    """One example, as the page's script reads it."""

    id: str
    label: str
    predicted: str
    probability: str | None
    response: str | None
    foil: str | None
    """The other response with which the explained one is contrasted."""
    answers: list[str]
    is_cut: bool
    """Whether some of the input did not fit the model."""
    fields: list[FieldEntry]
    references: list[ReferenceEntry]
    methods: list[MethodEntry | None]
    correlations: list[float | None]
    """The rank correlation of each pair of methods, in the order (0, 1), (0, 2), ..., (1, 2), ..."""
    values: list[list[float | None] | None]
    """For each metric, each method's value. A metric without any value is None."""
    photo: NotRequired[str | None]
    regions: NotRequired[tuple[int, ...]]
    """The number of rows and of columns in a picture's grid of regions."""
    aspect_ratio: NotRequired[float]


def entry_of(example: ExplainedExample, by_magnitude: bool) -> Entry:
    """The page's data for one example, without maps of single pixels.

    With `by_magnitude`, methods are compared by how they rank the scores' absolute values.
    """
    outline = _with_whole_texts(example.outline, example.record)
    details = details_of(outline)
    fields = fields_of(outline)
    entry = Entry(
        id=example.id,
        label=example.label,
        predicted=example.predicted,
        probability=percentage(details["predicted_probability"]) if "predicted_probability" in details else None,
        response=outline.response,
        foil=details.get("foil"),
        answers=example.record.extra.get("answers", []) if example.record else [],
        is_cut="truncated" in details or "window" in details,
        fields=[FieldEntry(name=field.name, text=field.text, cuts=_cuts(field)) for field in fields],
        references=list(_references(example, outline, fields)),
        methods=[_method_entry(scores, fields) if scores else None for scores in example.scores],
        correlations=_rounded(_rank_correlations(example.scores, by_magnitude), 3),
        values=[None if np.isnan(row).all() else _rounded(row, 4) for row in example.metric_values],
    )
    if outline.words is None:
        entry["photo"], entry["regions"] = photo(outline), pooled(outline.scores).shape
        entry["aspect_ratio"] = outline.scores.shape[1] / outline.scores.shape[0]
    return entry


def add_pixel_maps(entry: Entry, example: ExplainedExample) -> None:
    """Add each method's map of single pixels to a picture's entry."""
    for method_entry, scores in zip(entry["methods"], example.scores, strict=True):
        if method_entry and scores:
            drawn = pixel_map(replace(example.outline, scores=scores.values, signed=scores.signed))
            method_entry["pixels"] = drawn.uri, drawn.bar_labels


def _with_whole_texts(outline: Explanation, record: Record | None) -> Explanation:
    """The outline with the data's texts, which have the line breaks and the unread parts that a stored one lacks.

    It stays as it is for a picture, or if the model gives the texts other names than the data does.
    """
    if record is None:
        return outline
    parts = record.parts
    texts = [FieldText(name, text, len(text)) for name, text in zip(parts.names, parts.texts, strict=True)]
    if parts.names == (TEXT,):  # The prompt may have given a plain text another name.
        return replace(outline, fields=None, field_texts=texts)
    return replace(outline, field_texts=texts) if set(outline.fields or ()) <= set(parts.names) else outline


def _cuts(field: Field) -> list[int]:
    edges = [edge for unit in field.units for edge in (unit.start, unit.start + len(unit.text))]
    return np.diff([0, *edges]).tolist()


def _method_entry(scores: MethodScores, fields: list[Field]) -> MethodEntry:
    if scores.values.ndim == 1:
        return MethodEntry(scores=_packed_by_field(scores, fields), signed=scores.signed)
    heat_map = HeatMap.of_regions(scores.values, scores.signed)
    bar_start, _ = heat_map.bar_ends
    packed = _packed(heat_map.scores, heat_map.scale)
    return MethodEntry(scores=[packed], signed=scores.signed, bar=(bar_start, heat_map.bar_labels))


def _packed_by_field(scores: MethodScores, fields: list[Field]) -> list[PackedScores]:
    return [
        _packed(scores.values[field.indices], field_scale(scores.values, scores.signed, field))
        for field in fields
        if field.units
    ]


def _packed(scores: np.ndarray, scale: ColourScale) -> PackedScores:
    strengths = (scale.strengths(scores) * STRENGTH_FACTOR).astype("<f2")
    return float(f"{scale.zero:.6g}"), float(f"{scale.extent:.6g}"), base64.b64encode(strengths.tobytes()).decode()


def _references(example: ExplainedExample, outline: Explanation, fields: list[Field]) -> Iterator[ReferenceEntry]:
    if example.record is None or not outline.field_texts:  # A reference's offsets are those of the data's texts.
        return
    for name, rationale in example.rationales.items():
        values = _reference_scores(rationale, outline, example.record)
        yield ReferenceEntry(
            name=name,
            scores=_packed_by_field(MethodScores(values.astype(float), signed=True), fields),
            is_marks=values.dtype == bool,
            ranked=rationale.ranked or [],
        )


def _reference_scores(rationale: Rationale, outline: Explanation, record: Record) -> np.ndarray:
    """For each unit, the reference's grade or weight, or as a boolean whether the reference picks it."""
    if rationale.graded is not None:
        return unit_grades(rationale.graded, outline, record)
    if rationale.marked is not None:
        return marked_units(rationale.marked, outline, record)
    keys = [match_key(word) for word in outline.words or []]
    if rationale.weights is not None:
        return np.array([rationale.weights[key][outline.target] if key in rationale.weights else 0.0 for key in keys])
    picked = {match for word in rationale.ranked or () for match in matching_words(word, keys)}
    return np.array([key in picked for key in keys])


def _rank_correlations(scores: list[MethodScores | None], by_magnitude: bool) -> np.ndarray:
    """Spearman's correlation for each pair of methods, over a text's units or a picture's regions.

    It is NaN if either method has no scores, or only equal ones.
    """
    rows = {
        number: method.values if method.values.ndim == 1 else pooled(method.values).ravel()
        for number, method in enumerate(scores)
        if method
    }
    size = max(map(len, rows.values()))
    matrix = np.array([rows.get(number, np.zeros(size)) for number in range(len(scores))])
    ranks = rankdata(np.abs(matrix) if by_magnitude else matrix, axis=1) - (size + 1) / 2
    norms = np.linalg.norm(ranks, axis=1, keepdims=True)
    unit_ranks = ranks / np.where(norms > 0, norms, np.nan)
    return (unit_ranks @ unit_ranks.T)[np.triu_indices(len(scores), 1)]


def _rounded(values: np.ndarray, digits: int) -> list[float | None]:
    """The values with this many significant digits, and with None for NaN, which JSON lacks."""
    return [float(f"{value:.{digits}g}") if np.isfinite(value) else None for value in values.tolist()]
