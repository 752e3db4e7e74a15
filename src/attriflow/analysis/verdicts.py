"""Whether each method beats the controls. That is a question of its own, with its own families of tests."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attriflow.analysis.corrections import holm_within
from attriflow.analysis.intervals import LEVEL, Estimate
from attriflow.analysis.power import advise
from attriflow.analysis.tables import MIN_EXAMPLES, Family, Key, StudySize, Table

NEEDED = ["examples_needed", "seeds_needed", "clusters_needed"]
COLUMNS = [
    *("dataset", "model", "metric", "method", "control", "lead", "ci_low", "ci_high", "p_value", "p_adjusted"),
    *("verdict", "flag", "n_examples", "n_seeds", *NEEDED, "n_clusters", "n_tests"),
]
NO_VERDICT = "no verdict"


@dataclass
class Contest:
    """One method against the controls, in one table."""

    table: Table
    method: str
    leads: dict[str, Estimate]
    """Over each control. Positive is better."""
    flag: str
    family: Family
    verdict: str = NO_VERDICT
    p_adjusted: float = np.nan

    @property
    def p_ahead_of_all(self) -> float:
        return np.nan if self.flag else max(lead.p_value if lead.mean > 0 else 1.0 for lead in self.leads.values())

    @property
    def p_behind_any(self) -> float:
        least = min(lead.p_value if lead.mean < 0 else 1.0 for lead in self.leads.values())
        return np.nan if self.flag else min(1.0, len(self.leads) * least)


def judged_contests(tables: list[Table], controls: Collection[str]) -> list[Contest]:
    """Each method's verdict. Holm's correction runs over all methods in a family of tables."""
    contests = [contest for table in tables if table.is_judged for contest in _contests(table, controls)]
    families = [contest.family for contest in contests]
    ahead = holm_within(families, [contest.p_ahead_of_all for contest in contests])
    behind = holm_within(families, [contest.p_behind_any for contest in contests])
    for contest, p_ahead, p_behind in zip(contests, ahead, behind, strict=True):
        if not contest.flag:
            contest.p_adjusted = p_ahead
            contest.verdict = "beats" if p_ahead < LEVEL else "worse" if p_behind < LEVEL else "unclear"
    return contests


def against_controls(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    """The rows of `verdicts.csv`."""
    contests = judged_contests(tables, controls)
    n_tests = Counter(contest.family for contest in contests if not contest.flag)
    rows = pd.DataFrame([_row(contest, n_tests[contest.family]) for contest in contests], columns=COLUMNS)
    return rows.astype(dict.fromkeys(NEEDED, "Int64"))


def needed_cells(size: StudySize | None) -> tuple[int | None, ...]:
    """The columns `NEEDED`."""
    return (size.examples, size.seeds, size.clusters) if size else (None, None, None)


def _row(contest: Contest, n_tests: int) -> tuple[object, ...]:
    table, leads = contest.table, list(contest.leads.values())
    control, least = min(contest.leads.items(), key=lambda item: item[1].mean)
    advice = None
    if contest.verdict == "unclear":
        level = LEVEL / n_tests
        advice = advise(leads, level) if least.mean > 0 else advise([least], level / len(leads))
    return (
        *(table.dataset, table.model, table.metric, contest.method, control),
        *(least.mean, least.low, least.high, contest.p_ahead_of_all, contest.p_adjusted),
        *(contest.verdict, contest.flag, least.n_examples, least.n_seeds),
        *needed_cells(table.size_for(advice) if advice else None),
        *(least.n_clusters, n_tests),
    )


def _contests(table: Table, controls: Collection[str]) -> Iterator[Contest]:
    present = [key for key in table.mains if key[0] in controls and table.evidence(key)]
    # A control that is seldom defined, such as word overlap, must be beaten too, but its flag would stop every verdict.
    sound = [key for key in present if table.evidence(key) >= MIN_EXAMPLES] or present
    for key in table.mains:
        if key[0] not in controls and (leads := _leads(table, key, present)):
            flag = next(filter(None, (table.flag(key, rival) for rival in sound)), "")
            yield Contest(table, key[0], leads, flag, table.family_of(key))


def _leads(table: Table, key: Key, rivals: list[Key]) -> dict[str, Estimate]:
    """Over each control. Positive is better."""
    pairs = {rival[0]: (key, rival) if table.direction == "higher" else (rival, key) for rival in rivals}
    found = {name: table.difference(*pair) for name, pair in pairs.items()}
    return {name: lead for name, lead in found.items() if lead.n_examples}
