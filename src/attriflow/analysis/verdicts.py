"""Testing whether each method beats the controls: methods that never read the model, such as random scores.

If the config names a method as `ours`, that is also tested against each other method. Both kinds of test share one
Holm's correction, so that the report's main table and its findings cannot contradict each other.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attriflow.analysis.corrections import holm_within
from attriflow.analysis.intervals import LEVEL, Estimate
from attriflow.analysis.power import advise
from attriflow.analysis.tables import MIN_EXAMPLES, FamilyOfTests, Key, StudySize, Table

NEEDED = ["examples_needed", "seeds_needed", "clusters_needed"]
"""The columns that say how large a study would have to be to make an unclear result significant."""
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
class ControlTest:
    """The test of one method against all the controls (such as random scores), by one metric on one model."""

    table: Table
    method: str
    leads: dict[str, Estimate]
    """How much better the method's mean is than each control's, by the control's name. Positive favours the method."""
    flag: str
    family: FamilyOfTests
    verdict: str = NO_VERDICT
    p_adjusted: float = np.nan

    @property
    def p_ahead_of_all(self) -> float:
        """The p-value for beating every control: the largest over the controls, and 1 if the method trails any.

        NaN if the method is flagged as untrustworthy.
        """
        return np.nan if self.flag else max(lead.p_value if lead.mean > 0 else 1.0 for lead in self.leads.values())

    @property
    def p_behind_any(self) -> float:
        """The p-value for losing to some control, with Bonferroni's correction over the controls. NaN if flagged."""
        least = min(lead.p_value if lead.mean < 0 else 1.0 for lead in self.leads.values())
        return np.nan if self.flag else min(1.0, len(self.leads) * least)

    def deciding_lead(self) -> tuple[str, Estimate, float]:
        """The control that the verdict rests on, the method's lead over it, and the test's p-value.

        That is the control with the best mean. If the verdict is "worse", it is the one that the method loses to most
        significantly, which need not be by the most.
        """
        if self.verdict == "worse":
            losses = {name: lead for name, lead in self.leads.items() if lead.mean < 0}
            return *min(losses.items(), key=lambda item: item[1].p_value), self.p_behind_any
        return *min(self.leads.items(), key=lambda item: item[1].mean), self.p_ahead_of_all

    def size_needed(self, n_tests: int) -> StudySize | None:
        """How large a study would make an unclear result significant, when `n_tests` tests are corrected together.

        None if the verdict is not "unclear", or no size that `power.advise` tries is enough.
        """
        if self.verdict != "unclear":
            return None
        leads = list(self.leads.values())
        smallest = min(leads, key=lambda lead: lead.mean)
        level = LEVEL / n_tests
        advice = advise(leads, level) if smallest.mean > 0 else advise([smallest], level / len(leads))
        return self.table.size_for(advice) if advice else None


@dataclass
class RivalTest:
    """The test of the method that the config names as `ours` against one other, by one metric on one model."""

    table: Table
    rival: str
    lead: Estimate
    flag: str
    p_adjusted: float = np.nan

    @property
    def verdict(self) -> str:
        return paired_verdict(self.lead.mean, self.p_adjusted, self.flag)


def paired_verdict(lead: float, p_adjusted: float, flag: str) -> str:
    """The verdict of a two-sided test: "better" or "worse" by the sign of `lead` if significant, and else "unclear".

    It is "no verdict" if `flag` gives a reason not to trust the results.
    """
    if flag:
        return NO_VERDICT
    if not p_adjusted < LEVEL:
        return "unclear"
    return "better" if lead > 0 else "worse"


@dataclass
class CorrectedTests:
    """The tests of each method against the controls, and of the user's own method against each other method.

    Holm's correction has been applied to them.
    """

    control_tests: list[ControlTest]
    rival_tests: list[RivalTest]
    family_sizes: Counter[FamilyOfTests]
    """How many tests Holm's correction counts in each family. Those that are flagged as untrustworthy do not count."""

    @classmethod
    def of(cls, tables: list[Table], controls: Collection[str]) -> "CorrectedTests":
        """Run the tests in the tables that give verdicts, and set each test's verdict and adjusted p-value."""
        judged = [table for table in tables if table.is_judged]
        control_tests = [test for table in judged for test in _control_tests(table, controls)]
        rival_tests = [test for table in judged for test in _rival_tests(table)]
        with_controls = [test for test in control_tests if not test.flag]
        with_rivals = [test for test in rival_tests if not test.flag]
        families = [test.family for test in with_controls] + [test.table.family_of_tests() for test in with_rivals]
        rival_p_values = [test.lead.p_value for test in with_rivals]
        ahead = holm_within(families, [test.p_ahead_of_all for test in with_controls] + rival_p_values)
        behind = holm_within(families, [test.p_behind_any for test in with_controls] + rival_p_values)
        for test, p_ahead, p_behind in zip(with_controls, ahead, behind, strict=False):
            if p_ahead < LEVEL:
                test.verdict, test.p_adjusted = "beats", p_ahead
            elif p_behind < LEVEL:
                test.verdict, test.p_adjusted = "worse", p_behind
            else:
                test.verdict, test.p_adjusted = "unclear", p_ahead
        for rival_test, p_adjusted in zip(with_rivals, ahead[len(with_controls) :], strict=True):
            rival_test.p_adjusted = p_adjusted
        return cls(control_tests, rival_tests, Counter(families))


def against_controls(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    """The rows of `verdicts.csv`: whether each method beats all the controls, on each data set, model and metric."""
    tests = CorrectedTests.of(tables, controls)
    rows = [_verdict_row(test, tests.family_sizes[test.family]) for test in tests.control_tests]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(NEEDED, "Int64"))


def against_rivals(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    """The rows of `ours.csv`: whether the method that the config names as `ours` is better or worse than each other."""
    rows = []
    for test in CorrectedTests.of(tables, controls).rival_tests:
        table, lead = test.table, test.lead
        place = table.dataset, table.model, table.metric, table.ours, test.rival
        numbers = lead.mean, lead.low, lead.high, lead.p_value, test.p_adjusted
        rows.append((*place, *numbers, test.verdict, test.flag, lead.n_examples, lead.n_seeds, lead.n_clusters))
    return pd.DataFrame(rows, columns=OURS_COLUMNS)


def needed_cells(size: StudySize | None) -> tuple[int | None, ...]:
    """The values of the columns in `NEEDED`: the examples, seeds and clusters of `size`, or three Nones without one."""
    return (size.examples, size.seeds, size.clusters) if size else (None, None, None)


def _verdict_row(test: ControlTest, n_tests: int) -> tuple[object, ...]:
    """A test's row of `verdicts.csv`, which shows the difference from one control."""
    table = test.table
    control, shown_lead, p_value = test.deciding_lead()
    return (
        *(table.dataset, table.model, table.metric, test.method, control),
        *(shown_lead.mean, shown_lead.low, shown_lead.high, p_value, test.p_adjusted),
        *(test.verdict, test.flag, shown_lead.n_examples, shown_lead.n_seeds),
        *needed_cells(test.size_needed(n_tests)),
        *(shown_lead.n_clusters, n_tests),
    )


def _control_tests(table: Table, controls: Collection[str]) -> Iterator[ControlTest]:
    present = [key for key in table.mains if key[0] in controls and table.evidence(key)]
    # A control that is seldom defined, such as word overlap, must be beaten too. Its flag for too few examples is
    # ignored, because that would stop every verdict.
    with_enough_values = [key for key in present if table.evidence(key) >= MIN_EXAMPLES] or present
    for key in table.mains:
        if key[0] not in controls and (leads := _leads(table, key, present)):
            flag = next(filter(None, (table.flag(key, rival) for rival in with_enough_values)), "")
            yield ControlTest(table, key[0], leads, flag, table.family_of_tests(key))


def _rival_tests(table: Table) -> Iterator[RivalTest]:
    ours = (table.ours or "", "main")
    if ours in table.cells and not table.is_ablation:
        for rival in table.contenders:
            if rival != ours:
                yield RivalTest(table, rival[0], _lead(table, ours, rival), table.flag(ours, rival))


def _leads(table: Table, key: Key, controls: list[Key]) -> dict[str, Estimate]:
    """A method's lead over each control with which it shares an example, by the control's name."""
    leads = {control[0]: _lead(table, key, control) for control in controls}
    return {name: lead for name, lead in leads.items() if lead.n_examples}


def _lead(table: Table, key: Key, rival: Key) -> Estimate:
    """How much better the method `key` is than `rival`. A positive lead is better, whatever the metric's direction."""
    return table.difference(key, rival) if table.direction == "higher" else table.difference(rival, key)
