"""The verdicts, winners and pairs of methods, judged again under each alternative."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from attriflow.analysis import standing
from attriflow.analysis.concordance import with_ties
from attriflow.analysis.intervals import LEVEL
from attriflow.analysis.pairs import compare
from attriflow.analysis.standing import Outcome
from attriflow.analysis.tables import SIGNS, Table
from attriflow.analysis.verdicts import NO_VERDICT, CorrectedTests

MAIN = "main"
"""In the column `alternative`, the study's own settings."""
COLUMNS = ["dataset", "model", "metric", "about", "method", "against", "class", "finding", *standing.COLUMNS]
RANK_COLUMNS = [
    *("dataset", "model", "metric", "alternative", "method", "mean", "ci_low", "ci_high", "n_examples"),
    *("rank", "verdict"),
]
_SIDES = {"beats": 1, "unclear": 0, "worse": -1, NO_VERDICT: None}
Question = tuple[str, str, str]
"""The columns `about`, `method` and `against`."""
Outcomes = dict[Question, Outcome]
Place = tuple[str, str, str]
"""A table's data set, model and metric."""


def judge_again(
    tables: list[Table], controls: Collection[str], claims: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How each finding stands, the claims included; and each method's mean, rank and verdict under each choice."""
    findings: list[dict[str, object]] = []
    ranks: list[tuple[object, ...]] = []
    tables = [table for table in tables if table.is_judged]
    names = dict.fromkeys([MAIN, *(name for table in tables for name in table.alternatives)])
    outcomes = {name: _outcomes_under(name, tables, controls) for name in names}
    for table in (table for table in tables if table.alternatives):
        versions = {MAIN: table, **table.alternatives}
        judged = {name: _Judged(version, outcomes[name][_place(table)]) for name, version in versions.items()}
        place = {"dataset": table.dataset, "model": table.model, "metric": table.metric}
        ranks += [(*place.values(), name, *row) for name, own in judged.items() for row in own.rank_rows()]
        findings += [place | row for row in _findings(judged)]
    of_claims = claims.dropna(subset="robustness").rename(columns={"claim_id": "against", "verdict": "finding"})
    findings += of_claims.assign(about="claim")[COLUMNS].to_dict("records")
    robustness = pd.DataFrame(findings, columns=COLUMNS).astype({"n_alternatives": "Int64"})
    return robustness, pd.DataFrame(ranks, columns=RANK_COLUMNS)


def _place(table: Table) -> Place:
    return table.dataset, table.model, table.metric


def _outcomes_under(choice: str, tables: list[Table], controls: Collection[str]) -> dict[Place, Outcomes]:
    """The verdicts against the controls and the pairs of methods, as the study would give them under one choice.

    A table that the choice leaves as it is still belongs to its family, so the correction is as strict as the study's.
    """
    affected = [table for table in tables if choice in table.alternatives or (choice == MAIN and table.alternatives)]
    metrics = {table.family_of().metric for table in affected}
    versions = [table.alternatives.get(choice, table) for table in tables if table.family_of().metric in metrics]
    outcomes: dict[Place, Outcomes] = defaultdict(dict)
    for contest in CorrectedTests.of(versions, controls).contests:
        outcome = Outcome(contest.verdict, _SIDES[contest.verdict])
        outcomes[_place(contest.table)]["verdict", contest.method, ""] = outcome
    for pair in compare(versions).query("variant_b == 'main'").itertuples():
        side, text = {"a": (1, "better"), "b": (-1, "worse")}.get(pair.better, (0, "undecided"))
        outcome = Outcome(text, None if pair.flag else side)
        outcomes[pair.dataset, pair.model, pair.metric]["pair", pair.method_a, pair.method_b] = outcome
    return outcomes


def idle_alternatives(tables: list[Table]) -> Iterator[dict[str, str]]:
    """As rows of `skipped.csv`, the alternatives that give a data set no value, or only its main values again."""
    has_values: dict[tuple[str, str], bool] = defaultdict(bool)
    changes: dict[tuple[str, str], bool] = defaultdict(bool)
    for table in tables:
        for name, own in table.alternatives.items():
            has_values[table.dataset, name] |= any(not np.isnan(cells).all() for cells in own.cells.values())
            changes[table.dataset, name] |= not all(
                np.array_equal(cells, table.cells.get(key, []), equal_nan=True) for key, cells in own.cells.items()
            )
    for (dataset, name), has_any in has_values.items():
        if not (has_any and changes[dataset, name]):
            reason = f"The alternative '{name}' {'changes' if has_any else 'gives'} no value on this data set."
            reason += " That a finding holds under it shows nothing." * has_any
            yield {"dataset": dataset, "model": "all", "method": "all", "reason": reason}


class _Judged:
    """One table under one choice."""

    def __init__(self, table: Table, outcomes: Outcomes) -> None:
        self.table, self.sign, self.outcomes = table, SIGNS[table.direction], outcomes
        self.verdicts = {method: outcome.text for (about, method, _), outcome in outcomes.items() if about == "verdict"}
        self.means = {key[0]: found for key in table.mains if (found := table.mean(key)).n_examples}
        self.merits = with_ties({method: self.sign * found.mean for method, found in self.means.items()})
        """The means, with higher always better."""
        # As in the overview: a control can be the best, but only where some method gets a verdict.
        has_verdict = any(verdict != NO_VERDICT for verdict in self.verdicts.values())
        self.sound = [method for method in self.means if has_verdict and self.verdicts.get(method) != NO_VERDICT]
        most = max((self.merits[method] for method in self.sound), default=None)
        self.winners = [method for method in self.sound if self.merits[method] == most]

    def rank_rows(self) -> Iterator[tuple[object, ...]]:
        for method, found in self.means.items():
            rank = 1 + sum(other > self.merits[method] for other in self.merits.values())
            yield method, found.mean, found.low, found.high, found.n_examples, rank, self.verdicts.get(method)

    def as_winner(self, method: str, must_be_clear: bool) -> Outcome:
        if method not in self.sound:
            return Outcome(NO_VERDICT, None)
        if method not in self.winners:
            return Outcome(", ".join(self.winners), -1)
        return Outcome("best", 0 if must_be_clear and not self.is_clear_winner(method) else 1)

    def is_clear_winner(self, method: str) -> bool:
        """Whether every paired test shows it ahead."""
        leads = (self.table.difference((method, "main"), (other, "main")) for other in self.sound if other != method)
        return all(self.sign * lead.mean > 0 and lead.p_value < LEVEL for lead in leads)


def _findings(judged: dict[str, _Judged]) -> Iterator[dict[str, object]]:
    main, others = judged[MAIN], {name: own for name, own in judged.items() if name != MAIN and own.means}
    for method in main.winners:
        is_clear = main.is_clear_winner(method)
        elsewhere = {name: own.as_winner(method, is_clear) for name, own in others.items()}
        yield from _row(("winner", method, ""), Outcome("clearly best" if is_clear else "best", 1), elsewhere)
    outcomes = {name: own.outcomes for name, own in others.items()}
    for question, outcome in main.outcomes.items():
        yield from _row(question, outcome, {name: own[question] for name, own in outcomes.items() if question in own})


def _row(question: Question, outcome: Outcome, elsewhere: dict[str, Outcome]) -> Iterator[dict[str, object]]:
    if stands := standing.standing(outcome, elsewhere):
        about, method, against = question
        yield {"about": about, "method": method, "against": against, "class": "all", "finding": outcome.text} | stands
