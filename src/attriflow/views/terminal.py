"""An explanation in the terminal: in colour, or else with the score in brackets after each word or other scored
piece."""

import re
import unicodedata

from rich.text import Text

from attriflow.views.colours import on_one_scale
from attriflow.views.explained import Explained, details_of
from attriflow.views.heat_maps import HeatMap, shown_size
from attriflow.views.layout import Field, around_explained, best_sources, explained_text, fields_of

_PICTURE_COLUMNS = 56


def printable(text: str) -> str:
    """Make a user's text safe to print on one line, so that no control character in it can steer the terminal."""
    one_line = re.sub(r"\r?\n|\t", " ", text)
    return "".join("\ufffd" if unicodedata.category(character) == "Cc" else character for character in one_line)


def terminal_text(explanation: Explained, colour: bool) -> Text:
    """An explanation as text for the terminal: a heading, and then the input with its scores, or an image's heat map.

    The heat map needs `colour`. The top-scoring pieces of the input follow for each separately explained part of a
    response, or else once if the input has passages.
    """
    text = _heading(explanation, colour)
    if explanation.words is None:
        return text + (_picture(explanation) if colour else "")
    fields = fields_of(explanation)
    text += _input(explanation, fields, colour)
    # The sources come last, where a long input has not scrolled them away.
    for number, part in enumerate(explanation.parts, 1):
        text.append(f"\n{number}. {printable(explained_text(part))}", "bold").append(f" (output {part.output:.3f})\n")
        text += _sources(part, fields)
    if not explanation.parts and any(field.has_passages for field in fields):
        text.append("\nTop sources\n", "bold").append(_sources(explanation, fields))
    return text


def _heading(explanation: Explained, colour: bool) -> Text:
    """The line that says what is explained, by which method, and with which output."""
    text = Text()
    details = details_of(explanation)
    if explanation.response is None:
        text.append(printable(explanation.target_label))
    else:
        before, inside, after = map(printable, around_explained(explanation))
        marked = f"\u00ab{inside}\u00bb" if (before or after) and not colour else inside
        text.append("answer: " if "in_context" in details else "response: ")
        text.append(before).append(marked, "bold underline").append(after)
        if details["response_cut"]:
            text.append("\u2026")
        if foil := details["foil"]:
            text.append(f", and not {printable(foil).strip()}")
    rest = f", rest {explanation.rest:.3f}" if explanation.rest else ""
    return text.append(f" ({explanation.method}, output {explanation.output:.3f}{rest})\n")


def _input(explanation: Explained, fields: list[Field], colour: bool) -> Text:
    """The input's texts, a line for each. Every scored piece is coloured, or without `colour` is followed by its
    score."""
    tints = on_one_scale(explanation)
    lines = []
    for field in sorted(fields, key=lambda field: not field.units):
        line = Text().append(f"{printable(field.name)}: " if field.name else "", "dim")
        has_passages = field.has_passages
        for number, unit in enumerate(field.units, field.first_passage):
            if has_passages:
                line.append(f"\n#{number} " if len(line) else f"#{number} ", "dim")
            elif unit.gap:
                line.append(" ")
            score = "" if colour else f"[{explanation.scores[unit.index]:+.2f}]"
            line.append(printable(unit.text) + score, f"#000000 on {tints[unit.index]}")
        lines.append(line if field.units else line.append(printable(field.text), "dim"))
    text = Text("\n").join(lines)
    if cut := details_of(explanation).get("truncated"):
        fate = "lie outside this window" if "window" in details_of(explanation) else "did not fit the model"
        text.append(f" ({cut['words_cut']} more words {fate})")
    return text.append("\n")


def _sources(explanation: Explained, fields: list[Field]) -> Text:
    text = Text()
    for source in best_sources(explanation, fields):
        text.append(f"  {source.score:+9.3f}  ").append(f"{printable(source.place)}: " if source.place else "", "dim")
        text.append(f"{printable(source.excerpt)}\n")
    return text


def _picture(explanation: Explained) -> Text:
    """An image's heat map of regions in coloured half blocks, and a line with its scale.

    Each character shows two pixels, one above the other.
    """
    text = Text()
    heat_map = HeatMap.of_regions(explanation.scores, explanation.signed)
    pixels = heat_map.drawn(shown_size(explanation.scores.shape, _PICTURE_COLUMNS), explanation.picture)
    for top, bottom in zip(pixels[::2], pixels[1::2], strict=False):
        for upper, lower in zip(top, bottom, strict=True):
            text.append("\u2580", style=f"#{bytes(upper).hex()} on #{bytes(lower).hex()}")
        text.append("\n")
    lowest, _, highest = heat_map.bar_labels
    text.append(f"{lowest} ")
    for colour in heat_map.bar()[0, ::4]:
        text.append(" ", style=f"on #{bytes(colour).hex()}")
    return text.append(f" {highest} (sums over regions)\n")
