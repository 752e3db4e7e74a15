"""The answer: which methods beat the controls, and by how much."""

from dataclasses import dataclass

import pandas as pd

from attriflow.analysis.tables import SIGNS
from attriflow.methods.registry import CONTROLS
from attriflow.report.content import Content, number, with_interval


@dataclass
class Standing:
    method: str
    mean: float
    verdict: str
    """`beats` every control, is `worse` than one, is `unclear`, or is a `control`."""
    lead: str = ""
    """The paired lead over the stronger control, with its interval. Positive is better."""


def standings(content: Content, dataset: str, model: str, metric: str) -> list[Standing]:
    """Best first."""
    sign, rows = SIGNS[content.metrics[dataset][metric].direction], content.summary(dataset, model)
    rows = rows[(rows["metric"] == metric) & (rows["variant"] == "main") & (rows["class"] == "all")].dropna(
        subset="mean"
    )
    pairs = content.tables["comparisons"]
    pairs = pairs[(pairs["dataset"] == dataset) & (pairs["model"] == model) & (pairs["metric"] == metric)]
    ordered = rows.sort_values("mean", ascending=sign < 0, kind="stable")
    return [_standing(row.method, row.mean, pairs, sign) for row in ordered.itertuples()]


def _standing(method: str, mean: float, pairs: pd.DataFrame, sign: int) -> Standing:
    if method in CONTROLS:
        return Standing(method, mean, "control")
    leads, outcomes = [], []
    for row in pairs.dropna(subset="difference").itertuples():
        for own, other, side, turn in (
            (row.method_a, row.method_b, "a", sign),
            (row.method_b, row.method_a, "b", -sign),
        ):
            if own == method and other in CONTROLS:
                leads.append((turn * row.difference, *sorted((turn * row.ci_low, turn * row.ci_high))))
                outcomes.append("unclear" if row.better == "undecided" else "beats" if row.better == side else "worse")
    verdict = "worse" if "worse" in outcomes else "beats" if set(outcomes) == {"beats"} else "unclear"
    return Standing(method, mean, verdict, with_interval(*min(leads)) if leads else "")


def answer_sentence(content: Content, dataset: str, metric: str) -> str:
    models = content.models(dataset)
    wins: dict[str, list[str]] = {}
    for model in models:
        for standing in standings(content, dataset, model, metric):
            if standing.verdict == "beats":
                wins.setdefault(standing.method, []).append(model)
    if not wins:
        return "No method is shown to beat the controls."
    groups: dict[str, list[str]] = {}
    for method, won in sorted(wins.items(), key=lambda item: -len(item[1])):
        groups.setdefault("every model" if len(won) == len(models) > 1 else _listed(won), []).append(method)
    clauses = [
        f"{_listed(names)} beat{'s' * (len(names) == 1)} the controls on {where}" for where, names in groups.items()
    ]
    return "; ".join(clauses) + "."


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def closing_text(content: Content) -> str:
    lines = ["A rehearsal: these numbers show that the study runs, and nothing else."] if content.is_rehearsal else []
    for dataset in content.datasets():
        if not content.headline_metrics(dataset):
            lines.append(f"{dataset}: no metric has a value. Some need a reference and correctly classified texts.")
        for metric in content.headline_metrics(dataset)[:1]:
            illustration = ", an illustration" if content.study.datasets[dataset].illustration else ""
            lines.append(f"{dataset}{illustration}: {metric}, {content.metrics[dataset][metric].direction} is better")
            for model in content.models(dataset):
                found = standings(content, dataset, model, metric)
                ranking = ", ".join(f"{s.method} {number(s.mean)}{'*' * (s.verdict == 'beats')}" for s in found)
                lines.append(f"  {model}: {ranking}")
    lines.append("* beats every control, with Holm's correction at the 5% level")
    lines += [
        f"Warning for {f'{model} on ' if model else ''}{dataset}: {text}" for dataset, model, text in content.warnings()
    ]
    return "\n".join(lines) + "\n"
