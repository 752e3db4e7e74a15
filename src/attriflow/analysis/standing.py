"""Whether a finding holds under the alternatives, weakens under some, or depends on a choice.

An unclear finding holds if every alternative that gives a verdict leaves it unclear, and only those are counted.
Otherwise the count is that of the metric's family, so it may include a choice that leaves one metric as it is.

A winner weakens if it was ahead of every other method by the paired test, and under a choice is only first, or if
that choice gives no verdict.
"""

from collections.abc import Mapping
from dataclasses import dataclass

HOLDS, WEAKENS, DEPENDS = "holds", "weakens", "depends"
COLUMNS = ["robustness", "depends_on", "weakened_by", "instead", "n_alternatives"]
SEPARATOR = "; "


@dataclass(frozen=True)
class Outcome:
    """What one evaluation says to one question."""

    text: str
    side: int | None
    """The two clear answers are 1 and -1, and 0 is unclear. With None, a flag prevents an answer."""


def standing(outcome: Outcome, elsewhere: Mapping[str, Outcome]) -> dict[str, object]:
    """The `COLUMNS` for an outcome, given those under each alternative. Empty if there is nothing to compare."""
    if outcome.side == 0:  # An alternative that gives no verdict has not left this one open: it has said nothing.
        elsewhere = {name: other for name, other in elsewhere.items() if other.side is not None}
    if outcome.side is None or not elsewhere:
        return {}
    # An unclear finding has no opposite. It depends on a choice that settles it.
    deciding = [name for name, other in elsewhere.items() if other.side and other.side != outcome.side]
    weakening = [name for name, other in elsewhere.items() if outcome.side and not other.side]
    return {
        "robustness": DEPENDS if deciding else WEAKENS if weakening else HOLDS,
        "depends_on": SEPARATOR.join(deciding),
        "weakened_by": SEPARATOR.join(weakening),
        "instead": SEPARATOR.join(elsewhere[name].text for name in deciding),
        "n_alternatives": len(elsewhere),
    }


def choices_in(cell: object) -> list[str]:
    """The items of a cell of `depends_on`, `weakened_by` or `instead`, which may be empty."""
    return cell.split(SEPARATOR) if isinstance(cell, str) and cell else []
