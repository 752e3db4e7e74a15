"""Testing the claims of the methods' papers, such as "OMENN beats integrated gradients", on a study's results.

A claim to be best is *supported* if every paired test favours the method, *contradicted* if a rival method is ahead
after Holm's correction over the rivals, and otherwise *inconclusive*. Only rivals that are in the study and not flagged
as untrustworthy (see `checks.py`) count. If the method itself is flagged, or too few rivals are left, there is *no
verdict*. Without the method, metric or model, the claim is *not tested*. The report shows only the claims about methods
and synthetic experiments that the study runs.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from attriflow.analysis import standing
from attriflow.analysis.corrections import holm
from attriflow.analysis.intervals import LEVEL, Estimate, estimate
from attriflow.analysis.papers import Claim, Subjects, published
from attriflow.analysis.power import Advice, advise
from attriflow.analysis.tables import SIGNS, Key, Table
from attriflow.analysis.verdicts import NEEDED, NO_VERDICT, needed_cells
from attriflow.metrics.alternatives import Alternative

COLUMNS = [
    *("paper", "claim_id", "claim", "published", "source", "dataset", "model", "tested_on", "method", "metric"),
    *("measured", "ours", "ci_low", "ci_high", "verdict", "class", "flag", "caveat", *NEEDED),
    *("judged_under", *standing.COLUMNS, "holds_for"),
]
Row = dict[str, object]
"""Part of a row of `claims.csv`: its values by the column's name."""
ELSEWHERE = "contradicted under other settings"
"""The verdict on a claim that the study contradicts, if the study's evaluation settings or method options differ from
the paper's."""
_SIDES = {"supported": 1, "inconclusive": 0, "contradicted": -1, ELSEWHERE: -1, NO_VERDICT: None}
_CAP_FACTOR = 10
"""To show that a mean lies above a claimed bound despite outliers, values are capped at this multiple of the bound."""


@dataclass
class _ClaimResult:
    """The outcome of testing one claim by one metric, on one model and data set."""

    measured: str
    """What `value` is, such as "mean" or "omenn minus lime"."""
    value: Estimate
    verdict: str
    advice: Advice | None = None
    """How much larger a study would settle the claim, if it is inconclusive."""


def judge(tables: list[Table], synthetic: dict[str, pd.DataFrame], subjects: Subjects) -> pd.DataFrame:
    """Test every published claim, and return the rows of `claims.csv`.

    `synthetic` holds the summary of each synthetic experiment, by the experiment's name.
    """
    papers = published()
    rows = []
    for claim in papers.claims:
        stated = {
            "paper": claim.paper,
            "claim_id": claim.id,
            "source": papers.papers[claim.paper],
            "claim": claim.claim,
            "published": claim.published,
        }
        if claim.test == "between":
            tested = list(_synthetic_rows(claim, synthetic))
        else:
            tested = list(_study_rows(claim, tables, subjects))
        rows += [stated | row for row in tested or [{"verdict": "not tested"}]]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys((*NEEDED, "n_alternatives"), "Int64"))


def _verdict(supported: object, contradicted: object) -> str:
    if supported:
        return "supported"
    return "contradicted" if contradicted else "inconclusive"


def _synthetic_rows(claim: Claim, summaries: dict[str, pd.DataFrame]) -> Iterator[Row]:
    """Yield a row of `claims.csv` for each model that a claim about a synthetic experiment applies to.

    The claim is that a metric's mean lies between `claim.low` and `claim.high`.
    """
    for row in summaries.get(claim.experiment, pd.DataFrame()).itertuples():
        if re.fullmatch(claim.metric, row.metric) and re.search(claim.models, row.model):
            inside = claim.low <= row.ci_low and row.ci_high <= claim.high
            yield {
                "dataset": claim.experiment,
                "model": row.model,
                "tested_on": f"a small {row.model} from scratch",
                "metric": row.metric,
                "measured": "mean over seeds",
                "ours": row.mean,
                "ci_low": row.ci_low,
                "ci_high": row.ci_high,
                "verdict": _verdict(inside, row.ci_high < claim.low or row.ci_low > claim.high),
                "caveat": "Outside the paper's conditions: its models are wider.",
            }


def _study_rows(claim: Claim, tables: list[Table], subjects: Subjects) -> Iterator[Row]:
    """Test a claim on each of the study's data sets, models, metrics and methods that it is about."""
    for table in tables:
        model_id = subjects.model_ids[table.model]
        applies = re.search(claim.models, model_id) and re.search(claim.sources, subjects.sources[table.dataset])
        # A study may run a metric family under a name of its own, for instance with the source's settings.
        alias = (table.declared.match(table.metric) or {}).get("alias", "")
        if not applies or not re.fullmatch(claim.metric, table.metric.removesuffix(alias)):
            continue
        classes = subjects.scored_classes.get(table.dataset, []) if claim.by_class else []
        tables_by_class = {label: table.of_class(label) for label in classes} or {"all": table}
        for method, _ in table.mains:
            if not re.fullmatch(claim.method, subjects.methods[method]):
                continue
            key = (method, claim.judged_variant if (method, claim.judged_variant) in table.cells else "main")
            others = [(method, variant) for variant in claim.variants if (method, variant) in table.cells]
            others += _rivals(claim, table, subjects)
            place = {"dataset": table.dataset, "model": table.model, "method": method, "metric": table.metric}
            for label, class_table in tables_by_class.items():
                if row := _row_under_papers_settings(claim, class_table, key, others, subjects):
                    yield place | row | {"tested_on": model_id, "class": label}


def _rivals(claim: Claim, table: Table, subjects: Subjects) -> list[Key]:
    """The methods in the table that the claim says its method beats.

    A study may run one such method several times with different options. If any of those have the paper's options, only
    they count.
    """
    rivals = {key: subjects.methods[key[0]] for key in table.mains if subjects.methods[key[0]] in claim.rivals}
    as_in_paper = {
        key: method for key, method in rivals.items() if not claim.conditions.other_options(subjects, [key[0]])
    }
    return [key for key, method in rivals.items() if key in as_in_paper or method not in as_in_paper.values()]


def _row_under_papers_settings(
    claim: Claim, table: Table, key: Key, others: list[Key], subjects: Subjects
) -> Row | None:
    """A claim's row of `claims.csv`, or None if the table lacks the values to test it.

    The study may have computed the metric again with one setting changed (an alternative). The claim is judged under
    whichever evaluation is nearest to its paper's. The row also says whether the verdict holds under the evaluations
    that differ from that one in one setting.
    """
    versions = {"": table, **table.alternatives}
    rows = {}
    for name, version in versions.items():
        if row := _row_for_table(claim, version, key, others, subjects):
            rows[name] = row
    if "" not in rows:
        return None
    source = subjects.sources[table.dataset]
    nearest = min(rows, key=lambda name: len(claim.other_settings(versions[name].choices, source)))
    outcomes = {name: standing.Outcome(str(row["verdict"]), _SIDES[str(row["verdict"])]) for name, row in rows.items()}
    # An evaluation that differs in two settings could not say which of them mattered.
    changes = {name: _changed_settings(versions[nearest], versions[name]) for name in rows}
    neighbours = {changed[0]: outcomes[name] for name, changed in changes.items() if len(changed) == 1}
    return rows[nearest] | {"judged_under": nearest} | standing.standing(outcomes[nearest], neighbours)


def _changed_settings(table: Table, other: Table) -> list[str]:
    """The evaluation settings in which `other` differs from `table`, with `other`'s values: `rank_by: magnitude`."""
    return [
        Alternative(setting=name, value=value).name
        for name, value in other.choices.items()
        if value != table.choices[name]
    ]


def _row_for_table(claim: Claim, table: Table, key: Key, others: list[Key], subjects: Subjects) -> Row | None:
    """A claim's row of `claims.csv` for the method `key`, or None if the table lacks the values to test it.

    `others` are what the method is compared with: rival methods, or itself with other options. One that is flagged as
    untrustworthy is left out. If the method itself is flagged, or too few are left, the row says "no verdict".
    """
    if not {key, *others} <= table.cells.keys():
        return None
    test = {"ahead": _test_ahead, "at_most": _test_at_most, "within": _test_within}[claim.test]
    rival_flags = {other: flag for other in others if (flag := table.flag(key, other))}
    # A claim about every single value is a theorem, which holds for any model and any number of examples.
    flag = "" if claim.each else table.flag(key)
    unflagged = [other for other in others if other not in rival_flags]

    unmet_conditions = claim.conditions.unmet(subjects, table.dataset, table.model, table.metric)
    unmet_settings = claim.other_settings(table.choices, subjects.sources[table.dataset])
    unmet_settings += claim.conditions.other_options(subjects, (method for method, _ in (key, *unflagged)))
    caveats = []
    if unmet_conditions:
        caveats.append(f"Outside the paper's conditions: {'; '.join(unmet_conditions)}.")
    if unmet_settings:
        caveats.append(f"Not under its source's settings, which are {'; '.join(unmet_settings)}.")

    result = None if flag else test(claim, table, key, unflagged)
    if result:
        if unmet_settings and result.verdict == "contradicted":
            result.verdict = ELSEWHERE
        caveats += [f"Without {_display_name(rival)}: {reason}." for rival, reason in rival_flags.items()]
    else:
        # The numbers against all the rivals are still shown, without a verdict.
        result = test(claim, table, key, others)
        if result is None:
            return None
        result.verdict = NO_VERDICT
        flag = flag or next(iter(rival_flags.values()))
    on_fewer_seeds = [compared for compared in (key, *unflagged) if table.has_fewer_seeds(compared)]
    for method in dict.fromkeys(method for method, _ in on_fewer_seeds):
        seeds = len(table.method_seeds[method])
        caveats.append(f"{method} has only {seeds} of the {len(table.seeds)} seeds, and its tests use only those.")
    row: Row = {"measured": result.measured, "verdict": result.verdict, "flag": flag, "caveat": " ".join(caveats)}
    if on_fewer_seeds:
        row["holds_for"] = table.holds_for_methods(*on_fewer_seeds)
    if result.verdict == "inconclusive" and result.advice:
        row |= dict(zip(NEEDED, needed_cells(table.size_for(result.advice)), strict=True))
    return row | {"ours": result.value.mean, "ci_low": result.value.low, "ci_high": result.value.high}


def _display_name(key: Key) -> str:
    return key[0] if key[1] == "main" else key[1]


def _differences(table: Table, key: Key, others: list[Key]) -> dict[str, Estimate]:
    """The mean of the method `key` minus that of each of `others`, by the other's name.

    One that has no example in common with `key` is left out.
    """
    differences = {_display_name(other): table.difference(key, other) for other in others}
    return {name: difference for name, difference in differences.items() if difference.n_examples}


def _test_ahead(claim: Claim, table: Table, key: Key, others: list[Key]) -> _ClaimResult | None:
    """Test that the method beats all but `claim.behind` of its rivals, `others`. None if there are no more than that.

    To beat all rivals, every test must agree, which needs no correction. Where any of several tests could decide, as in
    refuting the claim, Holm's correction applies.
    """
    sign = SIGNS[table.direction]
    allowed_losses = claim.behind
    by_rival = _differences(table, key, others)
    if len(by_rival) <= allowed_losses:
        return None
    # The strongest rival comes first.
    rivals, differences = zip(*sorted(by_rival.items(), key=lambda item: sign * item[1].mean), strict=True)
    leads = np.array([sign * difference.mean for difference in differences])
    p_values = np.array([difference.p_value for difference in differences])
    adjusted = holm(p_values)
    is_win = (leads > 0) & ((adjusted if allowed_losses else p_values) < LEVEL)
    is_loss = (leads < 0) & (adjusted < LEVEL)
    verdict = _verdict((~is_win).sum() <= allowed_losses, is_loss.sum() > allowed_losses)
    favours_claim = leads[allowed_losses] > 0
    deciding = differences[allowed_losses:] if favours_claim else differences[: allowed_losses + 1]
    advice = advise(deciding, LEVEL if favours_claim and not allowed_losses else LEVEL / len(differences))
    return _ClaimResult(f"{key[0]} minus {rivals[allowed_losses]}", differences[allowed_losses], verdict, advice)


def _test_at_most(claim: Claim, table: Table, key: Key, others: list[Key]) -> _ClaimResult | None:
    """Test that the method's mean, or with `claim.each` every single value, is at most `claim.bound`.

    None if the method has no values.
    """
    average = table.mean(key)
    if not average.n_examples:
        return None
    if claim.each:
        worst = float(np.nanmax(table.cells[key]))
        return _ClaimResult("largest value", Estimate(worst), _verdict(worst <= claim.bound, True))
    advice = advise([replace(average, mean=average.mean - claim.bound)], LEVEL)
    # A few huge values widen the interval below the bound. Capping them can only lower the mean.
    cap = _CAP_FACTOR * claim.bound
    capped = estimate(np.minimum(table.cells[key], cap), (0, cap), clusters=table.clusters)
    is_above = average.low > claim.bound or capped.low > claim.bound
    return _ClaimResult("mean", average, _verdict(average.high <= claim.bound, is_above), advice)


def _test_within(claim: Claim, table: Table, key: Key, others: list[Key]) -> _ClaimResult | None:
    """Test that the method's mean changes by at most `claim.bound` under each other set of options in `others`.

    None if there is nothing to compare.
    """
    differences = _differences(table, key, others)
    bound = claim.bound
    if not differences:
        return None
    inside = all(-bound <= gap.low and gap.high <= bound for gap in differences.values())
    outside = any(gap.low > bound or gap.high < -bound for gap in differences.values())
    name, largest = max(differences.items(), key=lambda item: abs(item[1].mean))
    deciding = [largest] if abs(largest.mean) > bound else differences.values()
    advice = advise([replace(gap, mean=abs(gap.mean) - bound) for gap in deciding], LEVEL)
    return _ClaimResult(f"{key[0]} minus {name}", largest, _verdict(inside, outside), advice)
