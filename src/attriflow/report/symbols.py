"""The symbols, such as a star, that mark the outcome of a method's test in HTML, in LaTeX and in the terminal."""

from collections.abc import Iterable
from dataclasses import dataclass

from attriflow.analysis.tables import THESE_MODELS_ONLY
from attriflow.analysis.verdicts import NO_VERDICT

BEHIND_OURS, AHEAD_OF_OURS = "behind ours", "ahead of ours"
"""The verdicts that a method is worse, or better, than the one that the config names as `ours`. In the report's main
table, they replace the method's verdict against the controls."""


@dataclass(frozen=True)
class Symbol:
    """The sign that marks one verdict: on an HTML page, in LaTeX and in the terminal."""

    page: str
    latex: str
    meaning: str
    """What the sign says of a method, for a legend. `{ours}` stands for the name of the user's own method."""
    terminal: str = ""


_ONLY_HERE = f", on {THESE_MODELS_ONLY}"
_SYMBOLS = {
    "beats": Symbol("▲", "*", "beats every control", "*"),
    "worse": Symbol("▼", r"\circ", "loses to a control"),
    BEHIND_OURS: Symbol("▽", r"\bigtriangledown", "is worse than {ours}"),
    AHEAD_OF_OURS: Symbol("△", r"\bigtriangleup", "is better than {ours}"),
    NO_VERDICT: Symbol("†", r"\dagger", "is flagged by the study's checks, and gets no verdict", "!"),
}
# A reader takes a star for a claim about the method, which one or two trainings of a model cannot support.
_WITH_FEW_SEEDS = {
    "beats": Symbol("◇", "+", "beats every control" + _ONLY_HERE, "+"),
    BEHIND_OURS: Symbol("⊖", r"\ominus", "is worse than {ours}" + _ONLY_HERE),
    AHEAD_OF_OURS: Symbol("⊕", r"\oplus", "is better than {ours}" + _ONLY_HERE),
}


def symbol_of(verdict: str, holds_for: str) -> Symbol | None:
    """A verdict's symbol, or None if it has none, like `unclear`.

    If `holds_for` says that there were too few training seeds to generalise, a win over the controls and a verdict
    against the user's own method get weaker symbols.
    """
    if holds_for == THESE_MODELS_ONLY and verdict in _WITH_FEW_SEEDS:
        return _WITH_FEW_SEEDS[verdict]
    return _SYMBOLS.get(verdict)


def legend(symbols: Iterable[Symbol | None]) -> list[Symbol]:
    """The distinct symbols among `symbols`, in the fixed order of a legend."""
    used = set(symbols)
    in_order = (table.get(verdict) for verdict in _SYMBOLS for table in (_SYMBOLS, _WITH_FEW_SEEDS))
    return [symbol for symbol in in_order if symbol and symbol in used]
