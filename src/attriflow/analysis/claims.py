"""Verdicts on the papers' claims, computed from our intervals.

A claim to be best is *supported* if every paired test favours the method, *contradicted* if a rival is ahead after
Holm's correction over the rivals, and otherwise *inconclusive*. Only rivals that are in the study and not flagged
count. If the method itself is flagged, or too few rivals are left, there is *no verdict*. Without the method, metric or
model, the claim is *not tested*. The report shows the claims about the study's own methods.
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
    *("judged_under", *standing.COLUMNS),
]
Row = dict[str, object]
ELSEWHERE = "contradicted under other settings"
_SIDES = {"supported": 1, "inconclusive": 0, "contradicted": -1, ELSEWHERE: -1, NO_VERDICT: None}
_CAP = 10
"""Of a claimed bound's multiples, where values are capped to show that their mean is above it."""


@dataclass
class Finding:
    measured: str
    value: Estimate
    verdict: str
    advice: Advice | None = None
    """What would settle it."""


def judge(tables: list[Table], synthetic: dict[str, pd.DataFrame], subjects: Subjects) -> pd.DataFrame:
    papers, rows = published(), []
    for claim in papers.claims:
        stated = {"paper": claim.paper, "claim_id": claim.id, "source": papers.papers[claim.paper]}
        stated |= {"claim": claim.claim, "published": claim.published}
        found = list(_synthetic(claim, synthetic) if claim.test == "between" else _measured(claim, tables, subjects))
        rows += [stated | row for row in found or [{"verdict": "not tested"}]]
    counts = dict.fromkeys((*NEEDED, "n_alternatives"), "Int64")
    return pd.DataFrame(rows, columns=COLUMNS).astype(counts)


def _verdict(supported: object, contradicted: object) -> str:
    return "supported" if supported else "contradicted" if contradicted else "inconclusive"


def _synthetic(claim: Claim, summaries: dict[str, pd.DataFrame]) -> Iterator[Row]:
    for row in summaries.get(claim.experiment, pd.DataFrame()).itertuples():
        if re.fullmatch(claim.metric, row.metric) and re.search(claim.models, row.model):
            inside = claim.low <= row.ci_low and row.ci_high <= claim.high
            yield {
                **{"dataset": claim.experiment, "model": row.model, "tested_on": f"a small {row.model} from scratch"},
                **{"metric": row.metric, "measured": "mean over seeds"},
                **{"ours": row.mean, "ci_low": row.ci_low, "ci_high": row.ci_high},
                "verdict": _verdict(inside, row.ci_high < claim.low or row.ci_low > claim.high),
                "caveat": "Outside the paper's conditions: its models are wider.",
            }


def _measured(claim: Claim, tables: list[Table], subjects: Subjects) -> Iterator[Row]:
    for table in tables:
        model_id = subjects.model_ids[table.model]
        applies = re.search(claim.models, model_id) and re.search(claim.sources, subjects.sources[table.dataset])
        # A study may run a family under a name of its own, for instance with the source's settings.
        alias = (table.declared.match(table.metric) or {}).get("alias", "")
        if not applies or not re.fullmatch(claim.metric, table.metric.removesuffix(alias)):
            continue
        classes = subjects.scored_classes.get(table.dataset, []) if claim.by_class else []
        parts = {label: table.of_class(label) for label in classes} or {"all": table}
        for key in (key for key in table.mains if re.fullmatch(claim.method, subjects.methods[key[0]])):
            others = [(key[0], variant) for variant in claim.variants if (key[0], variant) in table.cells]
            others += _rivals(claim, table, subjects)
            place = {"dataset": table.dataset, "model": table.model, "method": key[0], "metric": table.metric}
            for label, part in parts.items():
                if row := _under_its_settings(claim, part, key, others, subjects):
                    yield place | row | {"tested_on": model_id, "class": label}


def _rivals(claim: Claim, table: Table, subjects: Subjects) -> list[Key]:
    """Where the study has a rival as the paper runs it, the same method with other options is not the paper's rival."""
    rivals = {key: subjects.methods[key[0]] for key in table.mains if subjects.methods[key[0]] in claim.rivals}
    theirs = {key: method for key, method in rivals.items() if not claim.conditions.other_options(subjects, [key[0]])}
    return [key for key, method in rivals.items() if key in theirs or method not in theirs.values()]


def _under_its_settings(claim: Claim, table: Table, key: Key, others: list[Key], subjects: Subjects) -> Row | None:
    """Judge by the evaluation that is nearest to the source's, be that the study's own or an alternative."""
    versions = {"": table, **table.alternatives}
    rows = {name: row for name, own in versions.items() if (row := _one(claim, own, key, others, subjects))}
    if "" not in rows:
        return None
    source = subjects.sources[table.dataset]
    nearest = min(rows, key=lambda name: len(claim.other_settings(versions[name].choices, source)))
    outcomes = {name: standing.Outcome(str(row["verdict"]), _SIDES[str(row["verdict"])]) for name, row in rows.items()}
    # An evaluation that is two choices away could not say which of them mattered.
    changes = {name: _changes(versions[nearest], versions[name]) for name in rows}
    elsewhere = {changed[0]: outcomes[name] for name, changed in changes.items() if len(changed) == 1}
    return rows[nearest] | {"judged_under": nearest} | standing.standing(outcomes[nearest], elsewhere)


def _changes(table: Table, other: Table) -> list[str]:
    return [
        Alternative(setting=name, value=own).name for name, own in other.choices.items() if own != table.choices[name]
    ]


def _one(claim: Claim, table: Table, key: Key, others: list[Key], subjects: Subjects) -> Row | None:
    """A flagged rival is left out. If the method itself is flagged, or too few rivals are left, there is no verdict."""
    if not {key, *others} <= table.cells.keys():
        return None
    test = {"ahead": _ahead, "at_most": _at_most, "within": _within}[claim.test]
    flags = {other: flag for other in others if (flag := table.flag(key, other))}
    # A theorem holds for any model and any number of examples.
    flag = "" if claim.each else table.flag(key)
    sound = [other for other in others if other not in flags]
    finding = None if flag else test(claim, table, key, sound)
    outside = claim.conditions.unmet(subjects, table.dataset, table.model, table.metric)
    settings = claim.other_settings(table.choices, subjects.sources[table.dataset])
    settings += claim.conditions.other_options(subjects, (method for method, _ in (key, *sound)))
    caveats = [f"Outside the paper's conditions: {'; '.join(outside)}."] if outside else []
    caveats += [f"Not under its source's settings, which are {'; '.join(settings)}."] if settings else []
    if finding:
        finding.verdict = ELSEWHERE if settings and finding.verdict == "contradicted" else finding.verdict
        caveats += [f"Without {_name(other)}: {own}." for other, own in flags.items()]
    elif finding := test(claim, table, key, others):
        finding.verdict, flag = NO_VERDICT, flag or next(iter(flags.values()))
    else:
        return None
    row: Row = {"measured": finding.measured, "verdict": finding.verdict, "flag": flag, "caveat": " ".join(caveats)}
    if finding.verdict == "inconclusive" and finding.advice:
        row |= dict(zip(NEEDED, needed_cells(table.size_for(finding.advice)), strict=True))
    return row | {"ours": finding.value.mean, "ci_low": finding.value.low, "ci_high": finding.value.high}


def _name(key: Key) -> str:
    return key[0] if key[1] == "main" else key[1]


def _differences(table: Table, key: Key, others: list[Key]) -> dict[str, Estimate]:
    found = {_name(other): table.difference(key, other) for other in others}
    return {name: difference for name, difference in found.items() if difference.n_examples}


def _ahead(claim: Claim, table: Table, key: Key, others: list[Key]) -> Finding | None:
    """Support needs every test to agree. Any one rival can refute, so there Holm's correction applies."""
    sign, allowed, differences = SIGNS[table.direction], claim.behind, _differences(table, key, others)
    if len(differences) <= allowed:
        return None
    names, found = zip(*sorted(differences.items(), key=lambda item: sign * item[1].mean), strict=True)
    leads, p_values = np.array([sign * one.mean for one in found]), np.array([one.p_value for one in found])
    beaten = (leads > 0) & ((holm(p_values) if allowed else p_values) < LEVEL)
    verdict = _verdict((~beaten).sum() <= allowed, ((leads < 0) & (holm(p_values) < LEVEL)).sum() > allowed)
    leans_for = leads[allowed] > 0
    deciding = found[allowed:] if leans_for else found[: allowed + 1]
    advice = advise(deciding, LEVEL if leans_for and not allowed else LEVEL / len(found))
    return Finding(f"{key[0]} minus {names[allowed]}", found[allowed], verdict, advice)


def _at_most(claim: Claim, table: Table, key: Key, others: list[Key]) -> Finding | None:
    found = table.mean(key)
    if not found.n_examples:
        return None
    if claim.each:
        worst = float(np.nanmax(table.cells[key]))
        return Finding("largest value", Estimate(worst), _verdict(worst <= claim.bound, True))
    advice = advise([replace(found, mean=found.mean - claim.bound)], LEVEL)
    # A few huge values widen the interval below the bound. Capping them can only lower the mean.
    capped = estimate(np.minimum(table.cells[key], _CAP * claim.bound), (0, _CAP * claim.bound), None, table.clusters)
    is_above = found.low > claim.bound or capped.low > claim.bound
    return Finding("mean", found, _verdict(found.high <= claim.bound, is_above), advice)


def _within(claim: Claim, table: Table, key: Key, others: list[Key]) -> Finding | None:
    differences, bound = _differences(table, key, others), claim.bound
    if not differences:
        return None
    inside = all(-bound <= found.low and found.high <= bound for found in differences.values())
    outside = any(found.low > bound or found.high < -bound for found in differences.values())
    name, largest = max(differences.items(), key=lambda item: abs(item[1].mean))
    deciding = [largest] if abs(largest.mean) > bound else differences.values()
    advice = advise([replace(found, mean=abs(found.mean) - bound) for found in deciding], LEVEL)
    return Finding(f"{key[0]} minus {name}", largest, _verdict(inside, outside), advice)
