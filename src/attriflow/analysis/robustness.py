"""Whether a study's findings still hold under each alternative: the same evaluation with one setting changed.

A finding is that a method beats the controls (such as random scores), beats another method, or has the best mean.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from attriflow.analysis import standing
from attriflow.analysis.intervals import LEVEL
from attriflow.analysis.pairs import pair_tests
from attriflow.analysis.ranks import with_ties
from attriflow.analysis.standing import Outcome
from attriflow.analysis.tables import SIGNS, Table
from attriflow.analysis.verdicts import NO_VERDICT, CorrectedTests

MAIN = "main"
"""What the column `alternative` says for the study's own settings."""
COLUMNS = [
    "dataset",
    "model",
    "metric",
    "about",
    "method",
    "against",
    "class",
    "finding",
    *standing.COLUMNS,
    "holds_for",
]
RANK_COLUMNS = [
    *("dataset", "model", "metric", "alternative", "method", "mean", "ci_low", "ci_high", "n_examples"),
    *("rank", "verdict"),
]
_SIDES = {"beats": 1, "unclear": 0, "worse": -1, NO_VERDICT: None}
Question = tuple[str, str, str]
"""What a finding is about: ("verdict", method, ""), ("pair", method, other method) or ("winner", method, ""). These are
the columns `about`, `method` and `against` of `robustness.csv`."""
Outcomes = dict[Question, Outcome]
_TableId = tuple[str, str, str]
"""The data set, model and metric that identify a `Table` of values."""


def judge_again(
    tables: list[Table], controls: Collection[str], claims: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Repeat the tests with one evaluation setting changed at a time, for `robustness.csv` and `alternatives.csv`.

    Returns the rows of those two files. The first says whether each finding holds, the rows of `claims` included. The
    second has each method's mean, rank and verdict under each changed setting (an alternative).
    """
    findings: list[dict[str, object]] = []
    ranks: list[tuple[object, ...]] = []
    tables = [table for table in tables if table.is_judged]
    names = dict.fromkeys([MAIN, *(name for table in tables for name in table.alternatives)])
    outcomes = {name: _outcomes_under(name, tables, controls) for name in names}
    for table in tables:
        if not table.alternatives:
            continue
        versions = {MAIN: table, **table.alternatives}
        judged = {name: _JudgedTable(version, outcomes[name][_table_id(table)]) for name, version in versions.items()}
        for name, version in judged.items():
            ranks += [(*_table_id(table), name, *row) for row in version.rank_rows()]
        place = {"dataset": table.dataset, "model": table.model, "metric": table.metric}
        findings += [place | row for row in _findings(judged)]
    claim_rows = claims.dropna(subset="robustness").rename(columns={"claim_id": "against", "verdict": "finding"})
    findings += claim_rows.assign(about="claim")[COLUMNS].to_dict("records")
    robustness = pd.DataFrame(findings, columns=COLUMNS).astype({"n_alternatives": "Int64"})
    return robustness, pd.DataFrame(ranks, columns=RANK_COLUMNS)


def _table_id(table: Table) -> _TableId:
    return table.dataset, table.model, table.metric


def _outcomes_under(name: str, tables: list[Table], controls: Collection[str]) -> dict[_TableId, Outcomes]:
    """Test each method against the controls and against each other method, under one changed evaluation setting.

    `name` is that change, such as `rank_by: magnitude`, or `MAIN` for none. A table that it does not change stays in
    its family of tests, so that Holm's correction is as strict as under the study's own settings.
    """
    affected = [table for table in tables if name in table.alternatives or (name == MAIN and table.alternatives)]
    metrics = {table.family_of_tests().metric for table in affected}
    versions = [table.alternatives.get(name, table) for table in tables if table.family_of_tests().metric in metrics]
    outcomes: dict[_TableId, Outcomes] = defaultdict(dict)
    for test in CorrectedTests.of(versions, controls).control_tests:
        outcomes[_table_id(test.table)]["verdict", test.method, ""] = Outcome(test.verdict, _SIDES[test.verdict])
    for pair in pair_tests(versions):
        if pair.b[1] == "main":
            side, text = {"a": (1, "better"), "b": (-1, "worse")}.get(pair.better, (0, "undecided"))
            outcomes[_table_id(pair.table)]["pair", pair.a[0], pair.b[0]] = Outcome(text, None if pair.flag else side)
    return outcomes


def idle_alternatives(tables: list[Table]) -> Iterator[dict[str, str]]:
    """Yield a row of `skipped.csv` for each alternative (a changed evaluation setting) that tests nothing.

    That is one under which a data set has no metric values, or only the same values as under the study's own settings.
    """
    has_values: dict[tuple[str, str], bool] = defaultdict(bool)
    changes: dict[tuple[str, str], bool] = defaultdict(bool)
    for table in tables:
        for name, version in table.alternatives.items():
            has_values[table.dataset, name] |= any(not np.isnan(cells).all() for cells in version.cells.values())
            changes[table.dataset, name] |= not all(
                np.array_equal(cells, table.cells.get(key, []), equal_nan=True) for key, cells in version.cells.items()
            )
    for (dataset, name), has_any in has_values.items():
        if not (has_any and changes[dataset, name]):
            reason = f"The alternative '{name}' {'changes' if has_any else 'gives'} no value on this data set."
            if has_any:
                reason += " That a finding holds under it shows nothing."
            yield {"dataset": dataset, "model": "all", "method": "all", "reason": reason}


class _JudgedTable:
    """The methods' means, verdicts and winners by one metric on one model, under one choice of evaluation settings."""

    def __init__(self, table: Table, outcomes: Outcomes) -> None:
        self.table = table
        self.sign = SIGNS[table.direction]
        self.outcomes = outcomes
        self.verdicts = {method: outcome.text for (topic, method, _), outcome in outcomes.items() if topic == "verdict"}
        means = {key[0]: table.mean(key) for key in table.mains}
        self.means = {method: average for method, average in means.items() if average.n_examples}
        ranked = [method for method in self.means if not table.has_fewer_seeds((method, "main"))]
        self.merits = with_ties({method: self.sign * self.means[method].mean for method in ranked})
        """The mean of each method that has all the seeds, with the sign that makes higher better."""
        # As in the report's overview, a control can be the best, but only where some method gets a verdict.
        has_verdict = any(verdict != NO_VERDICT for verdict in self.verdicts.values())
        self.eligible = [method for method in self.means if has_verdict and self.verdicts.get(method) != NO_VERDICT]
        """The methods and controls that a clear winner must beat. Those in `merits` can be named the winner."""
        candidates = {method: merit for method, merit in self.merits.items() if method in self.eligible}
        self.winners = [method for method, merit in candidates.items() if merit == max(candidates.values())]

    def rank_rows(self) -> Iterator[tuple[object, ...]]:
        """Yield each method's part of a row of `alternatives.csv`: name, mean, interval, examples, rank and verdict."""
        for method, average in self.means.items():
            merit = self.merits.get(method)
            rank = None if merit is None else 1 + sum(other > merit for other in self.merits.values())
            yield method, average.mean, average.low, average.high, average.n_examples, rank, self.verdicts.get(method)

    def winner_outcome(self, method: str, must_be_clear: bool) -> Outcome:
        """Whether `method` has the best mean under these settings. If others do, the outcome's text names them.

        With `must_be_clear`, a best mean counts as unclear unless paired tests put it ahead of every other method.
        """
        if method not in self.eligible:
            return Outcome(NO_VERDICT, None)
        if method not in self.winners:
            return Outcome(", ".join(self.winners), -1)
        return Outcome("best", 0 if must_be_clear and not self.is_clear_winner(method) else 1)

    def is_clear_winner(self, method: str) -> bool:
        """Whether a paired test, without correction, shows this method ahead of each other one in `eligible`."""
        rivals = [rival for rival in self.eligible if rival != method]
        gaps = (self.table.difference((method, "main"), (rival, "main")) for rival in rivals)
        return all(self.sign * gap.mean > 0 and gap.p_value < LEVEL for gap in gaps)


def _findings(judged: dict[str, _JudgedTable]) -> Iterator[dict[str, object]]:
    """Yield the rows of `robustness.csv` for one data set, model and metric, without those three columns.

    `judged` has the results under `MAIN`, the study's own settings, and under each changed setting, by its name.
    """
    main = judged[MAIN]
    alternatives = {name: version for name, version in judged.items() if name != MAIN and version.means}
    for method in main.winners:
        is_clear = main.is_clear_winner(method)
        elsewhere = {name: version.winner_outcome(method, is_clear) for name, version in alternatives.items()}
        yield from _row(("winner", method, ""), Outcome("clearly best" if is_clear else "best", 1), elsewhere)
    for question, outcome in main.outcomes.items():
        elsewhere = {
            name: version.outcomes[question] for name, version in alternatives.items() if question in version.outcomes
        }
        yield from _row(question, outcome, elsewhere)


def _row(question: Question, outcome: Outcome, elsewhere: dict[str, Outcome]) -> Iterator[dict[str, object]]:
    """Yield a finding's row of `robustness.csv`, or nothing if it cannot be compared with any outcome `elsewhere`.

    `elsewhere` has the finding's outcome under each changed evaluation setting.
    """
    if cells := standing.standing(outcome, elsewhere):
        topic, method, against = question
        yield {"about": topic, "method": method, "against": against, "class": "all", "finding": outcome.text} | cells
