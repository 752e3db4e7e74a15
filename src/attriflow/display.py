"""Showing an explanation: coloured words and heat maps, for pages, notebooks and the terminal."""

from __future__ import annotations

import base64
import io
import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

if TYPE_CHECKING:
    from attriflow.methods.explanation import Explanation

TEXT = "text"
Word = tuple[str, str, float, bool]
"""A word with its colour, its score, and whether a space precedes it."""
_TOWARD, _AGAINST = np.array([240, 140, 50]), np.array([70, 140, 230])


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("attriflow"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.globals |= {
        "coloured_fields": coloured_fields,
        "response_parts": response_parts,
        "heat_map": heat_map,
        "photo": photo,
    }
    return environment


def data_uri(content: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _tints(strength: np.ndarray) -> np.ndarray:
    """From -1 to 1: blue, through white, to orange."""
    hue = np.where(strength[..., None] >= 0, _TOWARD, _AGAINST)
    return (255 + np.abs(strength)[..., None] * (hue - 255)).round().astype(np.uint8)


def coloured_fields(explanation: Explanation) -> dict[str, list[Word]]:
    """The words of each field, or of a single text under the name ""."""
    words = _coloured_words(explanation)
    fields = explanation.fields or [TEXT] * len(words)
    if set(fields) == {TEXT} and "fixed" not in explanation.details:
        return {"": words}
    return {field: [word for word, own in zip(words, fields, strict=True) if own == field] for field in fields}


def response_parts(explanation: Explanation) -> tuple[str, str, str]:
    """The response before, within and after the explained span."""
    text, (start, end) = explanation.response or "", explanation.details["span"]
    return text[:start], text[start:end], text[end:]


def _coloured_words(explanation: Explanation) -> list[Word]:
    """Each explanation is scaled by itself."""
    scores, spans = explanation.scores, explanation.spans or []
    shifted = scores if explanation.signed or np.ptp(scores) == 0 else scores - scores.min()
    colours = [f"#{bytes(tint).hex()}" for tint in _tints(shifted / (np.abs(shifted).max() or 1))]
    spaced = [index > 0 and spans[index - 1][1] < start for index, (start, _) in enumerate(spans)]
    return list(zip(explanation.words or [], colours, scores.tolist(), spaced, strict=True))


def _jpeg(pixels: np.ndarray) -> str:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return data_uri(buffer.getvalue(), "jpeg")


def photo(explanation: Explanation) -> str | None:
    return None if explanation._picture is None else _jpeg(explanation._picture)


def heat_pixels(explanation: Explanation) -> np.ndarray:
    """The map over a faint grey picture. Colours saturate at the 99th percentile, and nothing is smoothed."""
    scores = explanation.scores if explanation.signed else explanation.scores - explanation.scores.min()
    tints = _tints((scores / (np.quantile(np.abs(scores), 0.99) or np.abs(scores).max() or 1)).clip(-1, 1))
    grey = 1.0 if explanation._picture is None else explanation._picture.mean(-1, keepdims=True) / 255
    return (tints * (0.7 + 0.3 * grey)).astype(np.uint8)


def heat_map(explanation: Explanation) -> str:
    return _jpeg(heat_pixels(explanation))


def notebook_html(explanation: Explanation) -> str:
    return str(templates().get_template("parts.html").module.explanation(explanation))  # type: ignore[attr-defined]


def printable(text: str) -> str:
    """Control characters in a user's text must not steer the terminal."""
    one_line = re.sub(r"\r?\n|\t", " ", text)
    return "".join("\ufffd" if unicodedata.category(character) == "Cc" else character for character in one_line)


def terminal_text(explanation: Explanation, colour: bool) -> Any:
    from rich.text import Text

    text = Text()
    if explanation.response is None:
        text.append(printable(explanation._label))
    else:
        before, inside, after = map(printable, response_parts(explanation))
        is_marked = (before or after) and not colour
        text.append(f"response: {before}").append(
            f"\u00ab{inside}\u00bb" if is_marked else inside, "bold underline"
        ).append(after)
        text.append("\u2026" * explanation.details["response_cut"])
        text.append(f", and not {printable(foil).strip()}" if (foil := explanation.details["foil"]) else "")
    rest = f", rest {explanation.rest:.3f}" if explanation.rest else ""
    text.append(f" ({explanation.method}, output {explanation.output:.3f}{rest})\n")
    if explanation.words is None:
        pixels = heat_pixels(explanation)
        step = max(1, pixels.shape[1] // 56)
        for top, bottom in (
            zip(pixels[:: 2 * step, ::step], pixels[step :: 2 * step, ::step], strict=False) if colour else ()
        ):
            for upper, lower in zip(top, bottom, strict=True):
                text.append("\u2580", style=f"#{bytes(upper).hex()} on #{bytes(lower).hex()}")
            text.append("\n")
        return text.append("--html FILE writes the heat map at full size.\n")
    for number, (field, words) in enumerate(coloured_fields(explanation).items()):
        text.append("\n" * bool(number) + (f"{printable(field)}: " if field else ""), "dim")
        for word, tint, score, spaced in words:
            text.append(" " * spaced)
            text.append(printable(word) if colour else f"{printable(word)}[{score:+.2f}]", style=f"#000000 on {tint}")
    for field, fixed in explanation.details.get("fixed", {}).items():
        text.append(f"\n{printable(field)}: {printable(fixed)}", "dim")
    if cut := explanation.details.get("truncated"):
        text.append(f" ({cut['words_cut']} more words did not fit the model)")
    return text.append("\n")
