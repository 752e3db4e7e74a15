"""Explanations with scores that a test chooses, and no model behind them."""

import re
from dataclasses import replace

import numpy as np

from attriflow.methods.explanation import Explanation
from attriflow.views.explained import FieldText

WORDS, PASSAGES = r"\S+", r"[^\n]+"


def explanation(texts, scores, unit=WORDS, fixed=(), read=None, **more):
    """`unit` is a pattern. `read` says how many characters of a field fit the model."""
    given = [FieldText(name, text, (read or {}).get(name, len(text))) for name, text in texts.items()]
    ranked = [field for field in given if field.name not in fixed]
    units = [(field.name, match) for field in ranked for match in re.finditer(unit, field.text[: field.read])]
    assert len(units) == len(scores)
    words, spans = [match[0] for _, match in units], [match.span() for _, match in units]
    made = Explanation("m", True, words, spans, np.array(scores, float), 0, float(sum(scores)), **more)
    made.fields, made.field_texts = [name for name, _ in units], given
    made.details |= {"fixed": {name: texts[name] for name in fixed}} if fixed else {}
    return made


def in_parts(texts, scores_by_part, unit=WORDS, **more):
    """The response is the parts' texts, with spaces between them."""
    response = " ".join(scores_by_part)
    whole = explanation(texts, np.sum(list(scores_by_part.values()), 0), unit, response=response, **more)
    whole.details |= {"span": (0, len(response)), "foil": None, "response_cut": False}
    for text, scores in scores_by_part.items():
        span = (response.index(text), response.index(text) + len(text))
        details = whole.details | {"span": span}
        whole.parts.append(
            replace(whole, scores=np.array(scores, float), output=sum(scores), details=details, parts=[])
        )
    return whole


def retrieval():
    texts = {"context": "Paris is in France.\n\nRome is in Italy.\n\nOslo is cold.", "question": "Which two?"}
    return in_parts(texts, {"Paris first.": [4, -1, 0, 2], "Then Rome.": [0, 8, -8, 1]}, PASSAGES)
