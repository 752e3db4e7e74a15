"""Whether a finding survives the alternatives, each of which is the study's evaluation with one setting changed.

A clear finding *depends* on an alternative that reverses it, *weakens* under one that leaves it unclear or gives no
verdict, and otherwise *holds*. `n_alternatives` counts all the alternatives under which the metric was computed, even
one that leaves its values as they are.

An unclear finding depends on an alternative that settles it. It holds if every alternative that gives a verdict leaves
it unclear, and `n_alternatives` counts only those.

That a method has the best mean also weakens if paired tests showed it ahead of every other method, and under an
alternative it is merely first.
"""

from collections.abc import Mapping
from dataclasses import dataclass

HOLDS, WEAKENS, DEPENDS = "holds", "weakens", "depends"
COLUMNS = ["robustness", "depends_on", "weakened_by", "instead", "n_alternatives"]
SEPARATOR = "; "


@dataclass(frozen=True)
class Outcome:
    """The result of one comparison, such as "beats" against the controls, under one choice of evaluation settings."""

    text: str
    side: int | None
    """1 if the result is clearly in favour of the method or claim, -1 if clearly against, and 0 if unclear. None if
    there is no verdict, as for a model that has not learnt its task."""


def standing(outcome: Outcome, elsewhere: Mapping[str, Outcome]) -> dict[str, object]:
    """Say whether a finding "holds", "weakens" or "depends" when one evaluation setting changes, and on which.

    `elsewhere` has the finding's outcome under each change, by its name, such as `rank_by: magnitude`. Returns the
    values of `COLUMNS`, or an empty dict if there is nothing to compare.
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
    """Split a CSV value of the column `depends_on`, `weakened_by` or `instead` at "; ". An empty value gives []."""
    return cell.split(SEPARATOR) if isinstance(cell, str) and cell else []
