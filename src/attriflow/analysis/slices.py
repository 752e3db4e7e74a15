"""The rows of `slices.csv`: means, intervals and paired tests within slices of the examples, such as the long texts.

They are exploratory. Holm's correction adjusts a metric's tests in all slices together, and apart from the tests on the
whole data, which therefore do not depend on the slices.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from attriflow.analysis.checks import NOT_CONVERGED, RESIDUALS, unconverged_methods
from attriflow.analysis.intervals import Estimate
from attriflow.analysis.pairs import PairTest, pair_tests
from attriflow.analysis.slicing import Slicing, by_value
from attriflow.analysis.tables import SIGNS, Key, Table
from attriflow.analysis.verdicts import NO_VERDICT, ControlTest, CorrectedTests, RivalTest, paired_verdict

COLUMNS = [
    *("dataset", "model", "metric", "by", "slice", "about", "method", "mean", "ci_low", "ci_high", "against", "lead"),
    *("lead_low", "lead_high", "p_value", "p_adjusted", "verdict", "flag", "n_examples", "n_seeds", "n_clusters"),
    *("holds_for", "exploratory"),
]
_NO_ESTIMATE = (np.nan,) * 3


@dataclass(frozen=True)
class Slice:
    """The examples of one slice, for one model on one data set."""

    by: str
    name: str
    is_member: pd.DataFrame
    """A mask (seeds, examples), labelled by seed and example id. Each seed's model gets other examples wrong."""

    def of(self, table: Table) -> Table:
        """The table with only this slice's values."""
        rows, columns = (
            self.is_member.index.get_indexer(table.seeds),
            self.is_member.columns.get_indexer(table.examples),
        )
        return table.within(self.is_member.to_numpy()[np.ix_(rows, columns)])


def slices_of_model(slicings: Sequence[Slicing], values: pa.Table) -> list[Slice]:
    """The slices of one model on one data set, whose rows of `metrics.parquet` are `values`."""
    slicings = [slicing for slicing in slicings if not slicing.skipped]
    if not slicings or not len(values):
        return []
    answers = values.select(["seed", "example_id", "label", "predicted"]).to_pandas()
    answers = answers.drop_duplicates(["seed", "example_id"]).astype(
        {"example_id": str, "label": str, "predicted": str}
    )
    slices = []
    for slicing in slicings:
        if slicing.kind == "correct":
            names, positions = ["right", "wrong"], (answers["label"] != answers["predicted"]).astype(int)
        else:
            names, members = _classes(answers) if slicing.kind == "class" else (slicing.names, slicing.members)
            positions = answers["example_id"].map(members)
        grid = answers.assign(position=positions).pivot(index="seed", columns="example_id", values="position")
        slices += [Slice(slicing.by, name, grid == position) for position, name in enumerate(names)]
    return slices


def _classes(answers: pd.DataFrame) -> tuple[list[str], dict[str, int]]:
    examples = answers.drop_duplicates("example_id")
    names, positions = by_value(examples["label"].tolist())
    return names, dict(zip(examples["example_id"], positions, strict=True))


def summarise_slices(
    tables: list[Table],
    slices: dict[tuple[str, str], list[Slice]],
    controls: Collection[str],
    must_converge: Collection[str],
) -> pd.DataFrame:
    """The rows of `slices.csv`. `slices` has the slices of each data set and model.

    `must_converge` names the methods whose scores should sum to the model's output.
    """
    parts = list(_sliced_tables(tables, slices, must_converge))
    judged = [table for _, table in parts if table.is_judged]
    corrected = CorrectedTests.of(judged, controls)
    control_tests = {(id(test.table), test.method): test for test in corrected.control_tests}
    pairs: dict[int, dict[frozenset[Key], PairTest]] = {id(table): {} for _, table in parts}
    # As on the whole data, the tests of `ours` are corrected with those against the controls, and not with all pairs.
    for pair in (*pair_tests(judged), *map(_as_pair, corrected.rival_tests)):
        if pair.difference.n_examples:
            pairs[id(pair.table)][frozenset((pair.a, pair.b))] = pair
    rows = []
    for part, table in parts:
        means = [_mean_row(table, key, control_tests.get((id(table), key[0])), controls) for key in table.mains]
        place = table.dataset, table.model, table.metric, part.by, part.name
        rows += [(*place, *row, True) for row in (*means, *map(_pair_row, pairs[id(table)].values()))]
    return pd.DataFrame(rows, columns=COLUMNS)


def _as_pair(test: RivalTest) -> PairTest:
    ours, rival = (test.table.ours or "", "main"), (test.rival, "main")
    return PairTest(test.table, ours, rival, test.table.difference(ours, rival), test.flag, test.p_adjusted)


def _sliced_tables(
    tables: list[Table], slices: dict[tuple[str, str], list[Slice]], must_converge: Collection[str]
) -> Iterator[tuple[Slice, Table]]:
    """Each slice with its part of each metric's table. Diagnostics and the many points of curves are left out."""
    for place, model_slices in slices.items():
        of_model = [table for table in tables if (table.dataset, table.model) == place]
        residuals = [table for table in of_model if table.metric in RESIDUALS]
        # A method may converge on the whole, and yet fail to on the long texts.
        unconverged = [unconverged_methods(list(map(part.of, residuals)), must_converge) for part in model_slices]
        for table in of_model:
            if table.is_main_metric or table.declared.role not in ("diagnostic", "curve"):
                for part, failing in zip(model_slices, unconverged, strict=True):
                    sliced = part.of(table)
                    sliced.flags = dict.fromkeys(failing, NOT_CONVERGED) | table.flags
                    yield part, sliced


def _mean_row(table: Table, key: Key, test: ControlTest | None, controls: Collection[str]) -> tuple[object, ...]:
    """A method's mean in a slice, with its test against the controls if it has one."""
    mean = table.mean(key)
    outcome: tuple[object, ...]
    if test:
        control, lead, p_value = test.deciding_lead()
        outcome = control, lead.mean, lead.low, lead.high, p_value, test.p_adjusted, test.verdict, test.flag
    else:
        verdict = NO_VERDICT if table.is_judged and key[0] not in controls else None
        outcome = None, *_NO_ESTIMATE, np.nan, np.nan, verdict, table.flag(key)
    return "mean", key[0], mean.mean, mean.low, mean.high, *outcome, *_sizes(mean), table.holds_for_methods(key)


def _pair_row(pair: PairTest) -> tuple[object, ...]:
    """A test of two methods in a slice. A positive lead favours the first, whatever the metric's direction."""
    gap, sign = pair.difference, SIGNS[pair.table.direction]
    lead = sign * gap.mean + 0.0  # Adding zero turns -0.0 into 0.0.
    low, high = (gap.low, gap.high) if sign > 0 else (-gap.high, -gap.low)
    p_value = np.nan if pair.flag else gap.p_value
    outcome = lead, low, high, p_value, pair.p_adjusted, paired_verdict(lead, pair.p_adjusted, pair.flag), pair.flag
    holds_for = pair.table.holds_for_methods(pair.a, pair.b)
    return "pair", pair.a[0], *_NO_ESTIMATE, pair.b[0], *outcome, *_sizes(gap), holds_for


def _sizes(average: Estimate) -> tuple[int, int, int]:
    return average.n_examples, average.n_seeds, average.n_clusters
