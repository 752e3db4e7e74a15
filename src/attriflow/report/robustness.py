"""Showing whether the findings survive the alternatives, each of which is the evaluation with one setting changed.

A finding *holds* under an alternative, or *weakens* to unclear, or *depends* on the alternative, which reverses it or
settles an unclear one. The report shows that as letters beside a number, in sentences, and in a figure.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from attriflow.analysis.conclusions import Conclusion
from attriflow.analysis.robustness import MAIN
from attriflow.analysis.standing import DEPENDS, HOLDS, WEAKENS, choices_in
from attriflow.analysis.tables import THESE_MODELS_ONLY
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.analysis.wording import choice_in_words, listed, under_choices
from attriflow.methods.registry import CONTROLS
from attriflow.report.blocks import View
from attriflow.report.content import Content
from attriflow.report.figures import GREY, Figures, shortened

_VERDICTS = {"beats": "beats the controls", "worse": "loses to a control", "unclear": "is within noise of a control"}
"""What each verdict says of a method."""


@dataclass(frozen=True)
class Mark:
    """Whether one finding survives changes to the evaluation settings, in a form short enough for a table's cell."""

    robustness: str
    """`holds` if no changed setting alters the finding, `weakens` if one makes it unclear, and `depends` if one
    reverses or settles it."""
    letters: str
    """A small letter for each changed setting that weakens the finding, and a capital for each that it depends on, as
    in "a,C". `alternative_letters` assigns them."""
    phrase: str
    """What the letters say, in words, for a tooltip."""


def alternative_letters(content: Content, dataset: str) -> dict[str, str]:
    """A letter for each changed evaluation setting on the data set, as in {"rank_by: magnitude": "a"}.

    After z come aa, bb and so on.
    """
    names = sorted(set(content.rows("alternatives", dataset=dataset)["alternative"]) - {MAIN})
    return {name: ascii_lowercase[index % 26] * (index // 26 + 1) for index, name in enumerate(names)}


def verdict_marks(content: Content, dataset: str, model: str, metric: str) -> dict[str, Mark]:
    """For each method, whether its verdict against the controls survives changes to the evaluation settings."""
    letters = alternative_letters(content, dataset)
    rows = content.rows("robustness", dataset=dataset, model=model, metric=metric, about="verdict")
    return {
        row["method"]: Mark(
            row["robustness"],
            _joined_letters(letters, choices_in(row["depends_on"]), choices_in(row["weakened_by"])),
            f"This {robustness_phrase(row)}.",
        )
        for _, row in rows.iterrows()
    }


def first_place_mark(conclusion: Conclusion, letters: dict[str, str]) -> Mark | None:
    """Whether the best method keeps its place and its lead when an evaluation setting changes. None if not tested."""
    if not conclusion.n_alternatives or not conclusion.rivals:
        return None
    deciding, weakening = list(conclusion.best_instead), conclusion.lead_unclear_under
    joined = _joined_letters(letters, deciding, weakening)
    if deciding:
        return Mark(DEPENDS, joined, f"Another method comes first {under_choices(deciding)}.")
    if weakening:
        return Mark(WEAKENS, joined, f"The lead is not beyond noise {under_choices(weakening)}.")
    return Mark(HOLDS, "", "")


def _joined_letters(letters: dict[str, str], deciding: list[str], weakening: list[str]) -> str:
    marked = [*(letters[name].upper() for name in deciding), *(letters[name] for name in weakening)]
    return ",".join(sorted(marked, key=str.lower))


def robustness_phrase(row: pd.Series) -> str:
    """What becomes of a verdict under changed evaluation settings, as in "is no longer clear when counting stop words".

    `row` is from `robustness.csv` or `claims.csv`.
    """
    if row["robustness"] == HOLDS:
        count = int(row["n_alternatives"])
        return "holds under " + (f"all {count} other evaluation choices" if count > 1 else "the one other choice")
    clauses = []
    if pairs := list(zip(choices_in(row["depends_on"]), choices_in(row["instead"]), strict=True)):
        changes = [f"when {choice_in_words(name)} (then {_instead(outcome)})" for name, outcome in pairs]
        clauses.append(f"changes {listed(changes, 'or')}")
    if weakening := choices_in(row["weakened_by"]):
        clauses.append(f"is no longer clear {under_choices(weakening)}")
    return ", and ".join(clauses)


def _instead(outcome: str) -> str:
    return f"it {_VERDICTS.get(outcome, f'is {outcome}')}"


def model_lines(content: Content, dataset: str, model: str, metric: str, for_page: bool = False) -> list[str]:
    """Sentences on whether one model's verdicts against the controls stay the same when an evaluation setting changes.

    Methods that fare alike share a sentence. With `for_page`, methods go by their display names.
    """
    verdicts = content.rows("robustness", dataset=dataset, model=model, metric=metric, about="verdict")
    groups: dict[tuple[str, str], list[str]] = {}
    n_alternatives = verdicts["n_alternatives"].max()
    phrase_of_steady = None
    for _, row in verdicts.iterrows():
        phrase = robustness_phrase(row)
        count = row["n_alternatives"]
        if row["robustness"] == HOLDS and count == n_alternatives:
            phrase_of_steady = phrase
            continue
        if row["robustness"] == HOLDS:
            phrase = f"holds under {count:.0f} of the {n_alternatives:.0f} other choices; the rest give no verdict"
        name = content.shown(row["method"]) if for_page else row["method"]
        groups.setdefault((row["finding"], phrase), []).append(name)
    lines = [
        f"{'Each of ' * (len(methods) > 1)}{listed(methods)} {_VERDICTS[finding]}. That {phrase}."
        for (finding, phrase), methods in groups.items()
    ]
    if phrase_of_steady:
        lines.append(f"Each {'other ' if groups else ''}verdict against the controls {phrase_of_steady}.")
    return lines


def wins_sentence(content: Content, dataset: str, metric: str) -> str:
    """A sentence on how many wins over the controls, on all models, survive every change of an evaluation setting.

    It starts with a space, and is "" if no win was tested under other settings.
    """
    wins = content.rows("robustness", dataset=dataset, metric=metric, about="verdict", finding="beats")["robustness"]
    if wins.empty:
        return ""
    return f" Wins that hold under every other evaluation choice: {(wins == HOLDS).sum()} of {len(wins)}."


def claim_lines(content: Content) -> Iterator[str]:
    """Yield a line for each paper's claim that was also tested under changed evaluation settings.

    The line counts the claim's verdicts, and names the settings that change any.
    """
    for claim, rows in content.tables["claims"].dropna(subset="robustness").groupby("claim", sort=False):
        verdicts = ", ".join(f"{count} {verdict}" for verdict, count in rows["verdict"].value_counts().items())
        clauses = []
        for verb, column in (("changes", "depends_on"), ("is no longer clear", "weakened_by")):
            if names := sorted({name for cell in rows[column] for name in choices_in(cell)}):
                clauses.append(f"{verb} {under_choices(names)}")
        yield f"{claim}: {verdicts}. That {', and '.join(clauses) or 'holds under the other evaluation choices'}."


def finding_tags(content: Content) -> dict[str, str]:
    """The study's tags in MLflow: for each finding, a text such as "beats; holds under all 8 alternatives".

    The findings are the papers' claims, and the best methods and the verdicts by each metric that gets a figure. Only
    those that were tested under changed evaluation settings get a tag.
    """
    headlines = {dataset: content.headline_metrics(dataset) for dataset in content.datasets()}
    tags = {}
    for _, row in content.tables["robustness"].query("about != 'pair'").iterrows():
        place = "/".join(row[["dataset", "model", "metric", "method"]])
        text = f"{row['finding']}; {_tag_phrase(row)}"
        if row["holds_for"] == THESE_MODELS_ONLY:
            text += f"; for {THESE_MODELS_ONLY}"
        if row["about"] == "claim":
            tags[f"claim/{row['against']}/{place}/{row['class']}"] = text
        elif row["metric"] in headlines[row["dataset"]]:
            tags[f"{row['about']}/{place}"] = text
    return tags


def _tag_phrase(row: pd.Series) -> str:
    """Like `robustness_phrase`, but with the states and the settings as the result files name them, for searching."""
    if row["robustness"] == HOLDS:
        count = int(row["n_alternatives"])
        return "holds under " + (f"all {count} alternatives" if count > 1 else "the one alternative")
    outcome_format = "{} is best" if row["about"] == "winner" else "{}"
    pairs = zip(choices_in(row["depends_on"]), choices_in(row["instead"]), strict=True)
    deciding = [f"{name} (then {outcome_format.format(_VERDICTS.get(outcome, outcome))})" for name, outcome in pairs]
    parts = {"depends on": deciding, "weakens under": choices_in(row["weakened_by"])}
    return ", and ".join(f"{verb} {listed(names)}" for verb, names in parts.items() if names)


def skipped_lines(content: Content, dataset: str) -> list[str]:
    """Lines that name the changed evaluation settings (alternatives) that were skipped on a data set, and why.

    Those with the same reason share a line. They come from the rows of `skipped.csv` whose method is "all". On a data
    set with results, such rows are always about alternatives.
    """
    lines = []
    by_reason = defaultdict(list)
    for reason in content.rows("skipped", dataset=dataset, method="all")["reason"].unique():
        if match := re.fullmatch("The alternative ('.*') does not apply, (since .*)", reason):
            by_reason[match[2]].append(match[1])
        else:
            lines.append(reason)
    for shared_reason, names in by_reason.items():
        subject = f"The alternatives {listed(names)} do" if len(names) > 1 else f"The alternative {names[0]} does"
        lines.append(f"{subject} not apply, {shared_reason}")
    return [f"Skipped: {line}" for line in lines]


def section(content: Content, dataset: str, figures: Figures) -> View:
    """The HTML template's values for a figure of the methods' ranks under each changed evaluation setting.

    The ranks are by the first of `content.headline_metrics` that was computed under any change. If none was, `metric`
    is None and there is no figure.
    """
    ranks = content.rows("alternatives", dataset=dataset)
    letters = alternative_letters(content, dataset)
    metric = next((name for name in content.headline_metrics(dataset) if name in set(ranks["metric"])), None)
    key = {letter: choice_in_words(name) for name, letter in letters.items()}
    view: View = {"letters": key, "skipped": skipped_lines(content, dataset), "metric": None}
    if metric:
        ranks = ranks[ranks["metric"] == metric]
        models = [model for model in content.models(dataset) if model in set(ranks["model"])]
        axes = _plot_ranks(content, {model: ranks[ranks["model"] == model] for model in models}, letters)
        view["metric"] = content.metric_shown(dataset, metric)
        view["models"] = [
            (content.shown(model), model_lines(content, dataset, model, metric, for_page=True)) for model in models
        ]
        view["picture"] = figures.save(axes, dataset, metric, "alternatives", note=content.figure_note(dataset))
    return view


def _plot_ranks(content: Content, by_model: dict[str, pd.DataFrame], letters: dict[str, str]) -> Axes:
    """Plot the methods' ranks under each changed evaluation setting, in a panel for each model and three to a row."""
    across, down = min(len(by_model), 3), math.ceil(len(by_model) / 3)
    n_methods = max(rows["method"].nunique() for rows in by_model.values())
    n_choices = max(rows["alternative"].nunique() for rows in by_model.values())
    tried = set().union(*(rows["alternative"] for rows in by_model.values()))
    key = [f"{letter}: {shortened(choice_in_words(name), 60)}" for name, letter in letters.items() if name in tried]
    height = down * (0.9 + 0.21 * n_methods) + 0.14 * len(key)
    figure = Figure((max(across * (1.6 + 0.32 * n_choices), 4), height), layout="constrained")
    figure.supxlabel("\n".join(key), x=0.01, ha="left", size=8)
    for position, (model, rows) in enumerate(by_model.items(), 1):
        axes = figure.add_subplot(down, across, position, title=shortened(content.shown(model), 30))
        _draw_ranks(axes, content, rows, letters)
    return axes


def _draw_ranks(axes: Axes, content: Content, rows: pd.DataFrame, letters: dict[str, str]) -> None:
    ranks = rows.pivot(index="method", columns="alternative", values="rank").sort_values(MAIN, kind="stable")
    ranks = ranks[[MAIN, *(name for name in letters if name in ranks)]]
    axes.imshow(ranks, cmap="Blues_r", vmin=0, vmax=len(ranks), aspect="auto")
    for (row, column), rank in np.ndenumerate(ranks.to_numpy(float)):
        colour = "white" if rank <= 0.4 * len(ranks) else "black"
        axes.text(column, row, "" if np.isnan(rank) else f"{rank:.0f}", ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(ranks.shape[1]), ["as\nrun", *(letters[name] for name in ranks.columns[1:])], size=8)
    flagged = set(rows[(rows["alternative"] == MAIN) & (rows["verdict"] == NO_VERDICT)]["method"])
    labels = [shortened(content.shown(method)) + (" \u2020" if method in flagged else "") for method in ranks.index]
    axes.set_yticks(range(len(ranks)), labels)
    for method, label in zip(ranks.index, axes.get_yticklabels(), strict=True):
        label.set_color(GREY if method in CONTROLS else "black")
    axes.axvline(0.5, color="white", linewidth=3)
    axes.grid(visible=False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
