"""Whether each method beats the controls, and whether the study's own method beats each rival.

Both kinds of test are corrected together, so that the main table and the findings cannot contradict each other.
"""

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
OURS_COLUMNS = [
    *("dataset", "model", "metric", "method", "against", "lead", "ci_low", "ci_high", "p_value", "p_adjusted"),
    *("verdict", "flag", "n_examples", "n_seeds", "n_clusters"),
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


@dataclass
class Duel:
    """The study's own method against one other method or control, in one table."""

    table: Table
    rival: str
    lead: Estimate
    flag: str
    p_adjusted: float = np.nan

    @property
    def verdict(self) -> str:
        if self.flag:
            return NO_VERDICT
        return "unclear" if not self.p_adjusted < LEVEL else "better" if self.lead.mean > 0 else "worse"


@dataclass
class CorrectedTests:
    """All the tests of some tables, with Holm's correction within each family."""

    contests: list[Contest]
    duels: list[Duel]
    family_sizes: Counter[Family]

    @classmethod
    def of(cls, tables: list[Table], controls: Collection[str]) -> "CorrectedTests":
        judged = [table for table in tables if table.is_judged]
        contests = [contest for table in judged for contest in _contests(table, controls)]
        duels = [duel for table in judged for duel in _duels(table)]
        tested_contests, tested_duels = [c for c in contests if not c.flag], [d for d in duels if not d.flag]
        families = [contest.family for contest in tested_contests] + [duel.table.family_of() for duel in tested_duels]
        of_duels = [duel.lead.p_value for duel in tested_duels]
        ahead = holm_within(families, [contest.p_ahead_of_all for contest in tested_contests] + of_duels)
        behind = holm_within(families, [contest.p_behind_any for contest in tested_contests] + of_duels)
        for contest, p_ahead, p_behind in zip(tested_contests, ahead, behind, strict=False):
            contest.verdict = "beats" if p_ahead < LEVEL else "worse" if p_behind < LEVEL else "unclear"
            contest.p_adjusted = p_behind if contest.verdict == "worse" else p_ahead
        for duel, p_adjusted in zip(tested_duels, ahead[len(tested_contests) :], strict=True):
            duel.p_adjusted = p_adjusted
        return cls(contests, duels, Counter(families))


def against_controls(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    """The rows of `verdicts.csv`."""
    tests = CorrectedTests.of(tables, controls)
    rows = [_row(contest, tests.family_sizes[contest.family]) for contest in tests.contests]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(NEEDED, "Int64"))


def against_rivals(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    """The rows of `ours.csv`."""
    rows = []
    for duel in CorrectedTests.of(tables, controls).duels:
        table, lead = duel.table, duel.lead
        place = table.dataset, table.model, table.metric, table.ours, duel.rival
        numbers = lead.mean, lead.low, lead.high, lead.p_value, duel.p_adjusted
        rows.append((*place, *numbers, duel.verdict, duel.flag, lead.n_examples, lead.n_seeds, lead.n_clusters))
    return pd.DataFrame(rows, columns=OURS_COLUMNS)


def needed_cells(size: StudySize | None) -> tuple[int | None, ...]:
    """The columns `NEEDED`."""
    return (size.examples, size.seeds, size.clusters) if size else (None, None, None)


def _row(contest: Contest, n_tests: int) -> tuple[object, ...]:
    table, leads = contest.table, list(contest.leads.values())
    control, least = min(contest.leads.items(), key=lambda item: item[1].mean)
    p_value, advice = contest.p_ahead_of_all, None
    if contest.verdict == "worse":
        # The row shows the loss that the verdict rests on, which need not be the largest.
        losses = {name: lead for name, lead in contest.leads.items() if lead.mean < 0}
        control, least = min(losses.items(), key=lambda item: item[1].p_value)
        p_value = contest.p_behind_any
    if contest.verdict == "unclear":
        level = LEVEL / n_tests
        advice = advise(leads, level) if least.mean > 0 else advise([least], level / len(leads))
    return (
        *(table.dataset, table.model, table.metric, contest.method, control),
        *(least.mean, least.low, least.high, p_value, contest.p_adjusted),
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


def _duels(table: Table) -> Iterator[Duel]:
    ours = (table.ours or "", "main")
    if ours in table.cells and not table.is_ablation:
        for rival in (rival for rival in table.contenders if rival != ours):
            yield Duel(table, rival[0], _lead(table, ours, rival), table.flag(ours, rival))


def _leads(table: Table, key: Key, controls: list[Key]) -> dict[str, Estimate]:
    """Over each control with which the method shares an example."""
    leads = {control[0]: _lead(table, key, control) for control in controls}
    return {name: lead for name, lead in leads.items() if lead.n_examples}


def _lead(table: Table, key: Key, rival: Key) -> Estimate:
    """Positive is better."""
    return table.difference(key, rival) if table.direction == "higher" else table.difference(rival, key)
