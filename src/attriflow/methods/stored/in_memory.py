"""Explanations that a user holds in memory, as a method that `attriflow.evaluate` can judge."""

import re
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from attriflow.data.text.inputs import is_data_frame
from attriflow.errors import AttriflowError
from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import Method
from attriflow.methods.stored.method import StoredScores
from attriflow.methods.stored.records import Stored, Target, checked_scores, read_path, read_record
from attriflow.registry import INPUTS


class _ShapExplanation(Protocol):
    """What we read of a `shap.Explanation`, of one input or of several, without importing shap."""

    values: Sequence[object]
    data: Sequence[object] | None
    output_names: str | Sequence[object] | None


def as_method(name: str, given: object, example_ids: Sequence[str]) -> Method:
    """A method called `name` that answers each example, by its `id`, with the scores that the user has `given`.

    `given` has one entry for each of `example_ids`, in their order: an `Explanation`, an array or a record. It may also
    be a `shap.Explanation` of all the inputs, or the path of stored scores, whose ids must then be `example_ids`.
    """
    source = f"explanations[{name!r}]"
    if isinstance(given, str | PathLike):
        path = Path(given).expanduser()
        scores = StoredScores(str(path), read_path(path))
    else:
        entries = _entries(given, source)
        if len(entries) != len(example_ids):
            raise AttriflowError(
                f"{source} has {len(entries)} entries for {len(example_ids)} inputs. Give one for each, in their order."
            )
        scores = StoredScores(source, {key: [stored] for key, stored in zip(example_ids, entries, strict=True)})

    def look_up(clf: Model, example: Example, *, rng: np.random.Generator) -> np.ndarray:
        return scores.of(example)

    return Method(
        name=name,
        label=name,
        inputs=INPUTS,
        summary="Scores made elsewhere",
        signed=scores.signed,
        plugin=look_up,
        made_elsewhere=True,
    )


def _entries(given: object, source: str) -> list[Stored]:
    if _is_from_shap(given):
        return _shap_rows(cast(_ShapExplanation, given), source)
    if is_data_frame(given):
        given = given.to_dict("records")
    if isinstance(given, Mapping | bytes) or not isinstance(given, Iterable):
        raise AttriflowError(
            f"{source} is a {type(given).__name__}. Give a list with an explanation, an array or a record for each "
            "input, as docs/stored-scores.md shows."
        )
    return [_entry(entry, f"{source}[{index}]") for index, entry in enumerate(given)]


def _entry(entry: object, place: str) -> Stored:
    if isinstance(entry, Explanation):
        return _from_explanation(entry, place)
    if isinstance(entry, Mapping):
        return read_record(entry, place)[1]
    if _is_from_shap(entry):
        row = cast(_ShapExplanation, entry)
        return _from_shap(row.values, row.data, row.output_names, place)
    return Stored(place, checked_scores(entry, place))


def _from_explanation(explanation: Explanation, place: str) -> Stored:
    response = explanation.response
    if response is not None and explanation.target_label and explanation.target_label in response:
        response = explanation.target_label  # Only this part of it is explained.
    return Stored(
        place,
        checked_scores(explanation.scores, place),
        pieces=explanation.words,
        spans=explanation.spans and [(start, end) for start, end in explanation.spans],
        fields=explanation.fields,
        target=explanation.target_label or explanation.target,  # Another loader may order the classes differently.
        text="\n".join(field.text for field in explanation.field_texts) or None,
        response=response,
        picture=explanation.picture,
        signed=explanation.signed,
    )


def _is_from_shap(value: object) -> bool:
    return all(hasattr(value, name) for name in ("values", "data", "base_values", "output_names"))


def _shap_rows(explanation: _ShapExplanation, source: str) -> list[Stored]:
    data, names = explanation.data, explanation.output_names
    # The names are those of all rows, unless each row has its own outputs, such as the tokens of its response.
    has_names_by_row = names is not None and not isinstance(names, str) and len(names) and np.ndim(names[0]) > 0  # type: ignore[arg-type]
    return [
        _from_shap(
            values,
            None if data is None else data[row],
            cast(Sequence[object], names)[row] if has_names_by_row else names,
            f"{source}[{row}]",
        )
        for row, values in enumerate(explanation.values)
    ]


def _from_shap(values: object, data: object, names: object, place: str) -> Stored:
    """One input's SHAP values. They are shaped like `data`, its tokens or pixels, with a last axis for outputs."""
    scores, inputs = checked_scores(values, place), np.asarray(data)
    if data is None or scores.shape[: inputs.ndim] != inputs.shape or scores.ndim > inputs.ndim + 1:
        raise AttriflowError(
            f"{place}: SHAP's values of the shape {scores.shape} do not fit its 'data'. Pass the explainer's result."
        )
    pieces = list(map(str, inputs)) if inputs.ndim == 1 else None
    outputs = [] if names is None else [_shap_output(str(name)) for name in np.ravel(np.asarray(names))]
    if scores.ndim == inputs.ndim:
        return Stored(place, scores, pieces, target=outputs[0] if len(outputs) == 1 else None, signed=True)
    if scores.shape[-1] == 1 and not outputs:
        return Stored(place, scores[..., 0], pieces, signed=True)
    if outputs and len(outputs) != scores.shape[-1]:
        raise AttriflowError(
            f"{place}: SHAP names {len(outputs)} outputs for {scores.shape[-1]} columns. Pass the explainer's result."
        )
    return Stored(place, scores, pieces, columns=outputs or list(range(scores.shape[-1])), signed=True)


def _shap_output(name: str) -> Target:
    """The name of one of SHAP's outputs, or its index if the name is only a placeholder, such as LABEL_1."""
    placeholder = re.fullmatch(r"(?:LABEL_|Output )(\d+)", name)
    return int(placeholder[1]) if placeholder else name
