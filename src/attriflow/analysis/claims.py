"""Verdicts on the papers' claims, computed from our intervals."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import LEVEL, Estimate, holm
from attriflow.analysis.papers import Claim, Subjects, published
from attriflow.analysis.power import Advice, advise
from attriflow.analysis.tables import SIGNS, Key, Table
from attriflow.analysis.verdicts import NO_VERDICT

COLUMNS = [
    *("paper", "claim_id", "claim", "published", "source", "dataset", "model", "tested_on", "method", "metric"),
    *("measured", "ours", "ci_low", "ci_high", "verdict", "class", "flag", "caveat", "examples_needed", "seeds_needed"),
]
Row = dict[str, object]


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
    return pd.DataFrame(rows, columns=COLUMNS).astype({"examples_needed": "Int64", "seeds_needed": "Int64"})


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
        if not applies or not re.fullmatch(claim.metric, table.metric):
            continue
        classes = subjects.scored_classes.get(table.dataset, []) if claim.by_class else []
        parts = {label: table.of_class(label) for label in classes} or {"all": table}
        for key in (key for key in table.mains if re.fullmatch(claim.method, subjects.methods[key[0]])):
            others = [(key[0], variant) for variant in claim.variants if (key[0], variant) in table.cells]
            others += [other for other in table.mains if subjects.methods[other[0]] in claim.rivals]
            place = {"dataset": table.dataset, "model": table.model, "method": key[0], "metric": table.metric}
            outside = claim.conditions.unmet(subjects, table.dataset, table.model, key[0], table.metric)
            for label, part in parts.items():
                if row := _one(claim, part, key, others, outside):
                    yield place | row | {"tested_on": model_id, "class": label}


def _one(claim: Claim, table: Table, key: Key, others: list[Key], outside: list[str]) -> Row | None:
    """A flagged rival is left out. If the method itself is flagged, or too few rivals are left, there is no verdict."""
    test = {"ahead": _ahead, "at_most": _at_most, "within": _within}[claim.test]
    flags = {other: flag for other in others if (flag := table.flag(key, other))}
    # A theorem holds for any model and any number of examples.
    flag = "" if claim.each else table.flag(key)
    finding = None if flag else test(claim, table, key, [other for other in others if other not in flags])
    caveats = [f"Outside the paper's conditions: {'; '.join(outside)}."] * bool(outside)
    if finding:
        caveats += [f"Without {_name(other)}: {own}." for other, own in flags.items()]
    elif finding := test(claim, table, key, others):
        finding.verdict, flag = NO_VERDICT, flag or next(iter(flags.values()))
    else:
        return None
    row: Row = {"measured": finding.measured, "verdict": finding.verdict, "flag": flag, "caveat": " ".join(caveats)}
    if finding.verdict == "inconclusive" and finding.advice:
        row |= {"examples_needed": table.examples_for(finding.advice), "seeds_needed": finding.advice.seeds}
    return row | {"ours": finding.value.mean, "ci_low": finding.value.low, "ci_high": finding.value.high}


def _name(key: Key) -> str:
    return key[0] if key[1] == "main" else key[1]


def _differences(table: Table, key: Key, others: list[Key]) -> dict[str, Estimate]:
    found = {_name(other): table.difference(key, other) for other in others}
    return {name: difference for name, difference in found.items() if difference.n_examples}


def _ahead(claim: Claim, table: Table, key: Key, others: list[Key]) -> Finding | None:
    """Support needs every interval to agree. Any one rival can refute, so there Holm's correction applies."""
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
    return Finding("mean", found, _verdict(found.high <= claim.bound, found.low > claim.bound), advice)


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
