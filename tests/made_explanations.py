"""Explanations with scores that a test chooses, and no model behind them."""

import re
from dataclasses import replace

import numpy as np

from attriflow.methods.explanation import Explanation
from attriflow.views.explained import FieldText

WORDS, PASSAGES = r"\S+", r"[^\n]+"


def explanation(texts, scores, unit=WORDS, fixed=(), read=None, **attributes):
    """An explanation of `texts`, by field, with these scores.

    `unit` is a pattern that matches each unit. The fields in `fixed` get no scores. `read` says how many characters of
    a field fit the model.
    """
    field_texts = [FieldText(name, text, (read or {}).get(name, len(text))) for name, text in texts.items()]
    ranked = [field for field in field_texts if field.name not in fixed]
    units = [(field.name, match) for field in ranked for match in re.finditer(unit, field.text[: field.read])]
    assert len(units) == len(scores)
    words, spans = [match[0] for _, match in units], [match.span() for _, match in units]
    result = Explanation("m", True, words, spans, np.array(scores, float), 0, float(sum(scores)), **attributes)
    result.fields, result.field_texts = [name for name, _ in units], field_texts
    if fixed:
        result.details["fixed"] = {name: texts[name] for name in fixed}
    return result


def in_parts(texts, scores_by_part, unit=WORDS, **attributes):
    """An explanation of a response in parts. `scores_by_part` holds each part's scores, by the part's text."""
    response = " ".join(scores_by_part)
    whole = explanation(texts, np.sum(list(scores_by_part.values()), 0), unit, response=response, **attributes)
    whole.details |= {"span": (0, len(response)), "foil": None, "response_cut": False}
    for text, scores in scores_by_part.items():
        span = (response.index(text), response.index(text) + len(text))
        details = whole.details | {"span": span}
        whole.parts.append(
            replace(whole, scores=np.array(scores, float), output=sum(scores), details=details, parts=[])
        )
    return whole


def retrieval():
    """An explanation of a response in two parts, by three passages and a question."""
    texts = {"context": "Paris is in France.\n\nRome is in Italy.\n\nOslo is cold.", "question": "Which two?"}
    return in_parts(texts, {"Paris first.": [4, -1, 0, 2], "Then Rome.": [0, 8, -8, 1]}, PASSAGES)


def of_picture(scores, signed=True):
    """An explanation of a white picture, with these scores (height, width)."""
    white = np.full((*scores.shape, 3), 255, np.uint8)
    return Explanation("m", signed, None, None, scores, 0, float(scores.sum()), target_label="cat", picture=white)
