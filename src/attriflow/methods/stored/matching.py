"""Choosing, among an example's stored scores, those that were made for the class or response that we explain."""

import warnings
from dataclasses import replace
from typing import cast

from attriflow.errors import AttriflowError, AttriflowWarning, at_place, suggest
from attriflow.methods.examples import Example
from attriflow.methods.stored.records import TARGETS, Stored, Target
from attriflow.methods.stored.spelling import Stretch, locate
from attriflow.models.running.text_classifier import TextClassifier


def for_explained_output(candidates: list[Stored], example: Example, source: str) -> Stored:
    """The one of `candidates` that explains what `example` does. `source` names their file in a warning."""
    has_classes = example.clf.kind.has_classes
    if has_classes:
        candidates = [column for stored in candidates for column in _column_by_column(stored)]
    matching = []
    for stored in candidates:
        with at_place(stored.place):
            if _explains_class(stored, example) if has_classes else _explains_response(stored, example):
                matching.append(stored)
    if len(matching) > 1:
        raise AttriflowError(f"{matching[1].place}: {matching[0].place} has scores for the same output. Remove one.")
    if not matching:
        raise _mismatch(candidates, example)
    (stored,) = matching
    if not _subject(stored, example) and (has_classes or example.response is not None):
        noun, key = ("class", "target") if has_classes else ("response", "response")
        remedy = f"Add {TARGETS} to the folder" if stored.place.endswith(".npy") else f"Give records with a '{key}'"
        warnings.warn(
            f"{source} does not say which {noun} its scores explain, so they are taken to explain the model's own. "
            f"{remedy}, so that this is checked.",
            AttriflowWarning,
            stacklevel=2,
        )
    # A response's output is the sum over its tokens.
    return replace(stored, scores=stored.scores.sum(axis=-1), columns=None) if stored.columns else stored


def _column_by_column(stored: Stored) -> list[Stored]:
    if stored.columns is None:
        return [stored]
    return [
        replace(stored, scores=stored.scores[..., column], target=target, columns=None)
        for column, target in enumerate(stored.columns)
    ]


def _subject(stored: Stored, example: Example) -> list[str]:
    """What the scores say that they explain: a class, a response, or a response's tokens. Empty if they do not say."""
    if example.clf.kind.has_classes:
        return [] if stored.target is None else [str(stored.target)]
    if stored.response is not None:
        return [stored.response]
    return [name for name in (stored.target, *(stored.columns or ())) if isinstance(name, str)]


def _explains_class(stored: Stored, example: Example) -> bool:
    return stored.target is None or example.target in _classes_called(stored.target, example)


def _labels(example: Example) -> list[str]:
    return cast(TextClassifier, example.clf).labels  # An image classifier has them too.


def _classes_called(target: Target, example: Example) -> list[int]:
    """The indices of the classes that `target` can mean. A name may repeat, as ImageNet's 'crane' does."""
    name, labels = str(target), _labels(example)
    if isinstance(target, str):
        for spell in (str, str.casefold):
            # A study's results write a name that repeats with its index, as in 'crane (134)'.
            spellings = ((spell(label), spell(f"{label} ({index})")) for index, label in enumerate(labels))
            if indices := [index for index, names in enumerate(spellings) if spell(name) in names]:
                return indices
        # Another tool knows the classes by the model's own names, which the user's labels may have replaced.
        clf = example.clf
        if isinstance(clf, TextClassifier) and not clf.is_prompted:
            for position, label in enumerate(clf.labels_in_head_order):
                if str(clf.model.config.id2label.get(position)).casefold() == name.casefold():
                    return [labels.index(label)]
    if name.isdecimal() and int(name) < len(labels):
        return [int(name)]
    raise AttriflowError(f"the scores are for the class {target!r}, which the model lacks. {suggest(name, labels)}")


def _explains_response(stored: Stored, example: Example) -> bool:
    subject = _subject(stored, example)
    if example.response is None or not subject:
        return True
    explained = _explained_text(example)
    if len(subject) == 1:
        return subject[0].split() == explained.split()
    try:
        locate(subject, [Stretch(explained, "all")])
    except AttriflowError:
        return False
    return True


def _explained_text(example: Example) -> str:
    """The response or the extracted answer, or the part of it that is explained."""
    response = example.response or ""
    return example.label if example.label in response else response


def _mismatch(candidates: list[Stored], example: Example) -> AttriflowError:
    first = candidates[0]
    if not example.clf.kind.has_classes:
        return AttriflowError(
            f"{first.place}: the scores are for the response {''.join(_subject(first, example))[:80]!r}, and the "
            f"model's is {_explained_text(example)[:80]!r}. Make them for that response."
        )
    labels = _labels(example)
    indices = [_classes_called(cast(Target, stored.target), example)[0] for stored in candidates[:5]]
    named = ", ".join(f"'{labels[index]}' ({index})" for index in indices)
    return AttriflowError(
        f"{first.place}: the scores are for the class {named}, and the model's class to explain is "
        f"'{example.label}' ({example.target}). Make them for that class."
    )
