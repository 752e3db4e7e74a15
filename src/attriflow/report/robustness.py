"""How the findings stand under the alternatives: as letters beside a number, in sentences, and in a figure."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attriflow.analysis.robustness import MAIN
from attriflow.analysis.standing import DEPENDS, HOLDS, SEPARATOR, WEAKENS, choices_in
from attriflow.analysis.tables import THESE_MODELS_ONLY
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.methods.registry import CONTROLS
from attriflow.report.blocks import View
from attriflow.report.content import Content, listed
from attriflow.report.figures import GREY, Figures, shortened

_FINDINGS = {"beats": "Beating the controls", "worse": "Losing to a control", "unclear": "The open verdict"}
_INSTEAD = {"beats": "beats the controls", "worse": "loses to a control"}


@dataclass(frozen=True)
class Mark:
    """How one finding stands, short enough for a table's cell."""

    robustness: str
    letters: str
    """A small letter for each alternative that weakens the finding, and a capital for each that it depends on."""
    phrase: str


def letters(content: Content, dataset: str) -> dict[str, str]:
    """The letter of each of the data set's alternatives."""
    names = sorted(set(content.rows("alternatives", dataset=dataset)["alternative"]) - {MAIN})
    return {name: ascii_lowercase[at % 26] * (at // 26 + 1) for at, name in enumerate(names)}


def marks(content: Content, dataset: str, model: str, metric: str, about: str) -> dict[str, Mark]:
    """By method, for the verdicts or the winners."""
    letter, by_method = letters(content, dataset), {}
    rows = content.rows("robustness", dataset=dataset, model=model, metric=metric, about=about)
    for method, (_, row) in zip(rows["method"], _with_display_names(content, rows).iterrows(), strict=True):
        own = [letter[name].upper() for name in choices_in(row["depends_on"])]
        own += [letter[name] for name in choices_in(row["weakened_by"])]
        by_method[method] = Mark(row["robustness"], ",".join(sorted(own, key=str.lower)), phrase(row))
    return by_method


def phrase(row: pd.Series) -> str:
    """For a row of `robustness.csv` or `claims.csv`, what follows the finding in a sentence."""
    if row["robustness"] == HOLDS:
        count = int(row["n_alternatives"])
        return "holds under " + (f"all {count} alternatives" if count > 1 else "the one alternative")
    then = "{} is best" if row.get("about") == "winner" else "{}"
    pairs = zip(choices_in(row["depends_on"]), choices_in(row["instead"]), strict=True)
    deciding = [f"{name} (then {then.format(_INSTEAD.get(found, found))})" for name, found in pairs]
    parts = {"depends on": deciding, "weakens under": choices_in(row["weakened_by"])}
    return ", and ".join(f"{verb} {listed(names)}" for verb, names in parts.items() if names)


def model_lines(content: Content, dataset: str, model: str, metric: str, for_page: bool = False) -> list[str]:
    """The winner, and the verdicts that do not hold throughout, with methods of the same fate in one sentence."""
    rows = content.rows("robustness", dataset=dataset, model=model, metric=metric)
    rows = _with_display_names(content, rows) if for_page else rows
    winners: dict[str, list[str]] = defaultdict(list)
    for _, row in rows.query("about == 'winner'").iterrows():
        winners[phrase(row)].append(row["method"])
    lines = [
        f"That {listed(tied)} {'have' if tied[1:] else 'has'} the best mean {how}." for how, tied in winners.items()
    ]
    verdicts = rows.query("about == 'verdict'")
    groups: dict[tuple[str, str], list[str]] = {}
    most, usual = verdicts["n_alternatives"].max(), None
    for _, row in verdicts.iterrows():
        how, count = phrase(row), row["n_alternatives"]
        if row["robustness"] == HOLDS and count == most:
            usual = how
            continue
        if row["robustness"] == HOLDS:
            how = f"holds under {count:.0f} of the {most:.0f} alternatives; the rest give no verdict"
        groups.setdefault((row["finding"], how), []).append(row["method"])
    lines += [f"{_FINDINGS[found]}, for {listed(methods)}, {how}." for (found, how), methods in groups.items()]
    if usual:
        lines.append(f"Each {'other ' if groups else ''}verdict {usual}.")
    return lines


def _with_display_names(content: Content, rows: pd.DataFrame) -> pd.DataFrame:
    """For a winner, `instead` names the methods that win in its place."""
    instead = [
        SEPARATOR.join(", ".join(map(content.shown, names.split(", "))) for names in choices_in(cell))
        for cell in rows["instead"]
    ]
    return rows.assign(method=rows["method"].map(content.shown), instead=instead)


def wins_sentence(content: Content, dataset: str, metric: str) -> str:
    """How the wins over the controls stand, on all models together."""
    wins = content.rows("robustness", dataset=dataset, metric=metric, about="verdict", finding="beats")["robustness"]
    verbs = {HOLDS: "hold{}", WEAKENS: "weaken{}", DEPENDS: "depend{} on a choice"}
    counts = {verb: int((wins == name).sum()) for name, verb in verbs.items()}
    parts = [f"{count} {verb.format('s' * (count == 1))}" for verb, count in counts.items() if count]
    return f" Of those wins, under the alternatives, {listed(parts)}." if parts else ""


def claim_lines(content: Content) -> Iterator[str]:
    """For each claim that was judged again: its verdicts, and the choices that change any of them."""
    for claim, rows in content.tables["claims"].dropna(subset="robustness").groupby("claim", sort=False):
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in rows["verdict"].value_counts().items())
        columns = {"depends on": "depends_on", "weakens under": "weakened_by"}
        names = {verb: sorted({n for cell in rows[name] for n in choices_in(cell)}) for verb, name in columns.items()}
        how = ", and ".join(f"{verb} {listed(own)}" for verb, own in names.items() if own)
        yield f"{claim}: {verdicts}. That {how or 'holds under the alternatives'}."


def findings(content: Content) -> dict[str, str]:
    """For MLflow's tags: the claims, and the headline metrics' winners and verdicts, each with how it stands."""
    headlines = {dataset: content.headline_metrics(dataset) for dataset in content.datasets()}
    tags = {}
    for _, row in content.tables["robustness"].query("about != 'pair'").iterrows():
        place = "/".join(row[["dataset", "model", "metric", "method"]])
        text = f"{row['finding']}; {phrase(row)}"
        text += f"; for {THESE_MODELS_ONLY}" if row["holds_for"] == THESE_MODELS_ONLY else ""
        if row["about"] == "claim":
            tags[f"claim/{row['against']}/{place}/{row['class']}"] = text
        elif row["metric"] in headlines[row["dataset"]]:
            tags[f"{row['about']}/{place}"] = text
    return tags


def skipped_lines(content: Content, dataset: str) -> list[str]:
    """A data set with results skips nothing else for all methods. Alternatives with one reason share a line."""
    lines, by_reason = [], defaultdict(list)
    for reason in content.rows("skipped", dataset=dataset, method="all")["reason"].unique():
        if found := re.fullmatch("The alternative ('.*') does not apply, (since .*)", reason):
            by_reason[found[2]].append(found[1])
        else:
            lines.append(reason)
    for why, names in by_reason.items():
        subject = f"The alternatives {listed(names)} do" if names[1:] else f"The alternative {names[0]} does"
        lines.append(f"{subject} not apply, {why}")
    return [f"Skipped: {line}" for line in lines]


def section(content: Content, dataset: str, figures: Figures) -> View:
    """For the first headline metric that has alternatives."""
    ranks, letter = content.rows("alternatives", dataset=dataset), letters(content, dataset)
    metric = next((name for name in content.headline_metrics(dataset) if name in set(ranks["metric"])), None)
    view: View = {"letters": letter, "skipped": skipped_lines(content, dataset), "metric": None}
    if metric:
        ranks = ranks[ranks["metric"] == metric]
        models = [model for model in content.models(dataset) if model in set(ranks["model"])]
        by_model = {model: ranks[ranks["model"] == model] for model in models}
        view["metric"] = content.metric_shown(dataset, metric)
        view["models"] = [(content.shown(one), model_lines(content, dataset, one, metric, True)) for one in models]
        view["picture"] = figures.save(
            _ranks_figure(content, by_model, letter),
            dataset,
            metric,
            "alternatives",
            note=content.figure_note(dataset),
        )
    return view


def _ranks_figure(content: Content, by_model: dict[str, pd.DataFrame], letter: dict[str, str]) -> Axes:
    """A panel for each model, three in a row."""
    across, down = min(len(by_model), 3), -(-len(by_model) // 3)
    methods = max(rows["method"].nunique() for rows in by_model.values())
    choices = max(rows["alternative"].nunique() for rows in by_model.values())
    figure = Figure((across * (1.9 + 0.32 * choices), down * (1.7 + 0.21 * methods)), layout="constrained")
    for at, (model, rows) in enumerate(by_model.items(), 1):
        axes = figure.add_subplot(down, across, at, title=shortened(content.shown(model), 30))
        _draw_ranks(axes, content, rows, letter)
    return axes


def _draw_ranks(axes: Axes, content: Content, rows: pd.DataFrame, letter: dict[str, str]) -> None:
    ranks = rows.pivot(index="method", columns="alternative", values="rank").sort_values(MAIN, kind="stable")
    ranks = ranks[[MAIN, *(name for name in letter if name in ranks)]]
    axes.imshow(ranks, cmap="Blues_r", vmin=0, vmax=len(ranks), aspect="auto")
    for (row, column), rank in np.ndenumerate(ranks.to_numpy(float)):
        colour = "white" if rank <= 0.4 * len(ranks) else "black"
        axes.text(column, row, "" if np.isnan(rank) else f"{rank:.0f}", ha="center", va="center", color=colour, size=8)
    names = ["as configured", *(f"{letter[name]}) {shortened(name, 26)}" for name in ranks.columns[1:])]
    axes.set_xticks(range(len(names)), names, rotation=50, ha="right", rotation_mode="anchor", size=8)
    flagged = set(rows[(rows["alternative"] == MAIN) & (rows["verdict"] == NO_VERDICT)]["method"])
    axes.set_yticks(range(len(ranks)), [shortened(content.shown(m)) + " \u2020" * (m in flagged) for m in ranks.index])
    for method, label in zip(ranks.index, axes.get_yticklabels(), strict=True):
        label.set_color(GREY if method in CONTROLS else "black")
    axes.axvline(0.5, color="white", linewidth=3)
    axes.grid(visible=False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
