"""Writing LaTeX: escaping users' text, and showing an explanation as coloured words."""

import re
import textwrap
import unicodedata

from attriflow.views.colours import on_one_scale
from attriflow.views.explained import Explained
from attriflow.views.layout import Unit, around_explained, fields_of

_SPECIAL = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"{\ttfamily\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "\u2212": "$-$",
    "\u00b1": r"$\pm$",
    "\u2013": "--",
    "\u2014": "---",
}
_LONGEST_BOX = 16
"""The most characters in one coloured box. A box cannot break across lines, so a longer word is cut into several."""
# pdfLaTeX's default encoding has these accented letters, quotation marks and the ellipsis.
_BEYOND_PDFLATEX = re.compile("[^\0-\x7f\xc0-\xcf\xd1-\xdd\xdf-\xef\xf1-\xfd\xff\u2018\u2019\u201c\u201d\u2026]")


def escaped(text: str) -> str:
    """Escape a text so that LaTeX prints it as it is. Control characters and line breaks become spaces."""
    plain = (" " if unicodedata.category(character) in ("Cc", "Zl", "Zp", "Zs") else character for character in text)
    # Two hyphens would become a dash.
    return "{}".join(part.translate(str.maketrans(_SPECIAL)) for part in re.split("(?<=-)(?=-)", "".join(plain)))


def with_needs(body: str, *packages: str) -> str:
    """Put comments before a LaTeX file's body that say which packages, and which engine, it needs to compile."""
    needs = f"% Needs \\usepackage{{{', '.join(packages)}}}.\n" if packages else ""
    if _BEYOND_PDFLATEX.search(body):
        needs += "% Compile with LuaLaTeX or XeLaTeX, and a font that has all these characters.\n"
    return needs + body


def explanation_latex(explanation: Explained) -> str:
    """A text's explanation as LaTeX: a paragraph of words coloured by their scores.

    If parts of a response, such as its sentences, were explained separately, a paragraph follows for each.
    """
    paragraphs = (paragraph(coloured_text(part)) for part in (explanation, *explanation.parts))
    return with_needs("\\medskip\n".join(paragraphs), "xcolor")


def coloured_text(explanation: Explained) -> str:
    """The input as LaTeX, coloured by its scores, with a line for each of its named texts and one for any response."""
    colours = on_one_scale(explanation)
    lines = []
    for field in sorted(fields_of(explanation), key=lambda field: not field.units):
        units = [_coloured(unit, colours[unit.index]) for unit in field.units]
        text = ("\\newline" if field.has_passages else "").join(units).strip() or breakable(field.text)
        lines.append(rf"\textit{{{escaped(field.name)}:}} {text}" if field.name else text)
    if explanation.response is not None:
        before, inside, after = map(breakable, around_explained(explanation))
        lines.append(rf"\textit{{response:}} {before}\textbf{{{inside}}}{after}")
    return "\\newline\n".join(lines)


def paragraph(text: str) -> str:
    """Wrap LaTeX in a ragged-right paragraph in which coloured boxes have no padding."""
    return f"{{\\raggedright\\setlength{{\\fboxsep}}{{0pt}}\\noindent\n{text}\\par}}\n"


def breakable(text: str) -> str:
    """Escape a text for LaTeX, and let lines break within its long words."""
    return " ".join(r"\allowbreak{}".join(map(escaped, _pieces(word))) for word in re.split(r"\s", text))


def _pieces(word: str) -> list[str]:
    return textwrap.wrap(word, _LONGEST_BOX, break_on_hyphens=False)


def _coloured(unit: Unit, colour: str) -> str:
    def boxes(word: str) -> str:
        """One word as coloured boxes. Only its ends are padded, so that its pieces join without a gap."""
        pieces = list(map(escaped, _pieces(word)))
        pieces[0] = r"\kern1pt{}" + pieces[0]
        pieces[-1] += r"\kern1pt"
        return "".join(
            rf"\colorbox[HTML]{{{colour[1:].upper()}}}{{\strut{{}}{piece}}}\allowbreak{{}}" for piece in pieces
        )

    return ("\n" if unit.gap else "") + "\n".join(map(boxes, unit.text.split()))
