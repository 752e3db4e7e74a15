"""Whether a finding holds under the alternatives, weakens under some of them, or depends on a choice.

An unclear finding holds if every alternative that gives a verdict leaves it unclear, and `n_alternatives` counts only
those. For other findings it counts all alternatives of the metric family, even one that leaves this metric as it is.

A winner weakens if paired tests showed it ahead of every other method, and under an alternative it is merely first. It
also weakens if an alternative gives no verdict.
"""

from collections.abc import Mapping
from dataclasses import dataclass

HOLDS, WEAKENS, DEPENDS = "holds", "weakens", "depends"
COLUMNS = ["robustness", "depends_on", "weakened_by", "instead", "n_alternatives"]
SEPARATOR = "; "


@dataclass(frozen=True)
class Outcome:
    """One finding, such as a method's verdict, under the study's own settings or under one alternative."""

    text: str
    side: int | None
    """The finding's direction: 1 and -1 for the two clear answers, 0 for unclear, and None if a flag prevents an
    answer."""


def standing(outcome: Outcome, elsewhere: Mapping[str, Outcome]) -> dict[str, object]:
    """Compare a finding with its outcomes `elsewhere`, by the alternative's name, and return the cells for `COLUMNS`.

    The result is empty if there is nothing to compare.
    """
    if outcome.side == 0:  # An alternative that gives no verdict has not left this one open: it has said nothing.
        elsewhere = {name: other for name, other in elsewhere.items() if other.side is not None}
    if outcome.side is None or not elsewhere:
        return {}
    # An unclear finding has no opposite. It depends on a choice that settles it.
    deciding = [name for name, other in elsewhere.items() if other.side and other.side != outcome.side]
    weakening = [name for name, other in elsewhere.items() if outcome.side and not other.side]
    if deciding:
        robustness = DEPENDS
    elif weakening:
        robustness = WEAKENS
    else:
        robustness = HOLDS
    return {
        "robustness": robustness,
        "depends_on": SEPARATOR.join(deciding),
        "weakened_by": SEPARATOR.join(weakening),
        "instead": SEPARATOR.join(elsewhere[name].text for name in deciding),
        "n_alternatives": len(elsewhere),
    }


def choices_in(cell: object) -> list[str]:
    """Split a cell of the column `depends_on`, `weakened_by` or `instead` into its items. An empty cell has none."""
    return cell.split(SEPARATOR) if isinstance(cell, str) and cell else []
