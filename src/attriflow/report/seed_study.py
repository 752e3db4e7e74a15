"""How much each model's results depend on its training seed and on a method's sampling: in words, a table and a
figure."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from attriflow.analysis.wording import MINUS, listed, number
from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid, View
from attriflow.report.content import Content
from attriflow.report.figures import BLUE, GREY, ORANGE, Figures, file_name, shortened
from attriflow.report.paper_tables import latex_path
from attriflow.views.latex import breakable

_SOURCES = {
    "share_training": ("Training", ORANGE),
    "share_sampling": ("Sampling", BLUE),
    "share_examples": ("Examples", "#c4c9d0"),
}
"""The title and the colour of each source of variance, by its column in `seed_variance.csv`."""
_LEGEND = {"loc": "lower left", "bbox_to_anchor": (0, 1), "handlelength": 1, "columnspacing": 0.8, "borderaxespad": 0}
_ENOUGH_SEEDS = 5
_NOTE = (
    "Shares are of the variance of one example's value. Without repeats, a method's own sampling counts as training. "
    "Rank correlation and top-k overlap compare two explanations of one example and class, with a "
    "95% interval over the examples; they hold for these trained models, and Random shows chance."
)
_SEEDS_NOTE = (
    " The SD of the seeds' means also holds sampling noise, which the training component does not. "
    "First is how often a method is best when seeds and examples are resampled."
)


def section(content: Content, dataset: str, figures: Figures, tables: Path) -> View | None:
    """The HTML template's values on how each model's results vary with the training seed and the methods' own sampling.

    Each model's table is also written as LaTeX into the folder `tables`. Returns None if there is nothing to compare,
    as with one seed and one run of each method.
    """
    metric = content.main_metric(dataset) or ""
    models = []
    most_seeds = 1
    for model in content.models(dataset):
        rows = _rows_by_method(content, dataset, model, metric)
        if len(rows) == 0:
            continue
        seeds = int(rows["n_seeds"].fillna(1).max())
        most_seeds = max(most_seeds, seeds)
        grid = _grid(rows)
        grid.latex = latex_path(dataset, model, "seeds")
        sentences = _sentences(content, dataset, model, metric, rows)
        title = f"{content.shown(model)} on {content.shown(dataset)}."
        caption = breakable(f"{title} {sentences} {_note(seeds)}{content.caveats(dataset, model)}")
        latex = tex.plain_table(grid, caption, tex.table_label(dataset, model, "seeds"))
        (tables / f"{file_name(dataset, model, 'seeds')}.tex").write_text(latex, "utf-8")
        axes = _plot_seed_study(content.shown(model), rows)
        picture = figures.save(axes, dataset, model, "seeds", note=content.figure_note(dataset, model))
        models.append({"name": content.shown(model), "sentences": sentences, "grid": grid, "picture": picture})
    return {"models": models, "note": _note(most_seeds)} if models else None


def _note(seeds: int) -> str:
    note = _NOTE
    if seeds > 1:
        note += _SEEDS_NOTE
    if 1 < seeds < _ENOUGH_SEEDS:
        note += " With fewer than five seeds, the spread between seeds is rough."
    return note


def _rows_by_method(content: Content, dataset: str, model: str, metric: str) -> pd.DataFrame:
    """One model's rows of `stability.csv`, `seed_variance.csv` and `rank_stability.csv`, joined by method.

    The columns from `stability.csv` are named by what is compared, the measure and the statistic, as in
    `seeds top_overlap ci_low`.
    """
    filters = {"dataset": dataset, "model": model}
    similarities = content.rows("stability", **filters).set_index(["method", "between", "measure"])
    wide = similarities[["mean", "ci_low", "ci_high", "k"]].astype(float).unstack(["between", "measure"])
    wide.columns = [f"{between} {measure} {part}" for part, between, measure in wide.columns]
    spread = content.rows("seed_variance", **filters, metric=metric).set_index("method")
    ranks = content.rows("rank_stability", **filters, metric=metric).set_index("method").drop(columns="n_seeds")
    rows = wide.join([spread.drop(columns=[*filters, "metric"]), ranks.drop(columns=[*filters, "metric"])], how="outer")
    rows["name"], rows["is_control"] = [content.shown(name) for name in rows.index], rows.index.isin(CONTROLS)
    return rows.sort_values(["is_control", "rank"], kind="stable")


def _grid(rows: pd.DataFrame) -> Grid:
    def column(name: str, formatter: Callable[[float], str]) -> pd.Series:
        return rows[name].map(formatter, "ignore")

    columns = {"Method": rows["name"]} | {title: column(name, "{:.0%}".format) for name, (title, _) in _SOURCES.items()}
    columns["SD of seeds' means"] = column("sd_of_seed_means", lambda sd: number(round(sd, 3)))
    for between in ("seeds", "repeats"):
        if f"{between} top_overlap k" not in rows:
            continue
        columns[f"Rank corr., {between}"] = _means_with_intervals(rows, f"{between} rank_correlation")
        k = rows[f"{between} top_overlap k"].max()
        columns[f"Top {k:.0f}, {between}"] = _means_with_intervals(rows, f"{between} top_overlap")
    columns |= {"Rank by seed": rows["seed_ranks"], "First": column("first_in_resamples", "{:.0%}".format)}
    return Grid.from_frame(pd.DataFrame(columns).dropna(axis="columns", how="all").fillna("\u2013"))


def _means_with_intervals(rows: pd.DataFrame, name: str) -> pd.Series:
    def as_text(mean: float, low: float, high: float) -> str | None:
        ends = "" if pd.isna(low) else f" [{low:z.2f}, {high:z.2f}]"
        return None if pd.isna(mean) else f"{mean:z.2f}{ends}".replace("-", MINUS)

    parts = (rows[f"{name} {part}"] for part in ("mean", "ci_low", "ci_high"))
    return pd.Series(list(map(as_text, *parts)), rows.index)


def _sentences(content: Content, dataset: str, model: str, metric: str, rows: pd.DataFrame) -> str:
    methods = rows[~rows["is_control"]]
    sentences = []
    if flag := content.model_flag(dataset, model):
        sentences.append(f"The model is flagged as {flag}, so its methods are not ranked.")
    shares = [
        f"{_percent_range(source_shares)} from {title.lower()}"
        for name, (title, _) in _SOURCES.items()
        if len(source_shares := methods[name].dropna())
    ]
    if shares:
        sentences.append(f"By method, the spread in {content.metric_shown(dataset, metric)} comes {listed(shares)}.")
    if len(ranked := methods.dropna(subset="rank")):
        best = ranked[ranked["rank"] == ranked["rank"].min()]
        seeds = len(ranked["seed_ranks"].iloc[0].split())
        others, concordance = ranked[["seeds_with_another_winner", "concordance"]].iloc[0]
        winner = listed(list(best["name"]))
        sentences.append(f"{others:.0f} of the {seeds} seeds alone would have put another method than {winner} first.")
        if pd.notna(concordance):
            sentences.append(f"The seeds' rankings have a concordance (Kendall's W) of {concordance:.2f}.")
    between_seeds = content.rows("stability", dataset=dataset, model=model, between="seeds")
    if row := next(between_seeds.itertuples(), None):
        sentences.append(
            f"Of {row.n_pairs} pairs of explanations, {row.n_other_class} are of different classes, and left out."
        )
    return " ".join(sentences)


def _percent_range(shares: pd.Series) -> str:
    least, most = f"{shares.min():.0%}", f"{shares.max():.0%}"
    return most if least == most else f"{least[:-1]}\u2013{most}"


def _plot_seed_study(title: str, rows: pd.DataFrame) -> Axes:
    """Plot how one model's results vary with the seed, in two or three panels with a row for each method.

    The panels show the sources of variance, how alike the explanations are, and how often each method is the best.
    """
    panels = [_draw_shares, _draw_similarities]
    if rows["first_in_resamples"].notna().any():
        panels.append(_draw_first_places)
    figure = Figure((1.5 + 2.5 * len(panels), 1.25 + 0.23 * max(len(rows), 3)), layout="constrained")
    figure.suptitle(shortened(title, 60), x=0.01, ha="left", size=10)
    row_of_axes = figure.subplots(1, len(panels), sharey=True)
    for draw, axes in zip(panels, row_of_axes, strict=True):
        draw(axes, rows)
        axes.grid(axis="y", visible=False)
    row_of_axes[0].set_yticks(range(len(rows)), list(map(shortened, rows["name"])))
    row_of_axes[0].set_ylim(len(rows) - 0.4, -0.6)
    for label, is_control in zip(row_of_axes[0].get_yticklabels(), rows["is_control"], strict=True):
        label.set_color(GREY if is_control else "black")
    return row_of_axes[0]


def _draw_shares(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw stacked bars of the shares of the variance that come from training, sampling and examples."""
    bar_starts = np.zeros(len(rows))
    for name, (title, colour) in _SOURCES.items():
        if rows[name].notna().any():
            shares = rows[name].astype(float).fillna(0).to_numpy()
            axes.barh(range(len(rows)), shares, 0.65, bar_starts, color=colour, label=title.lower())
            bar_starts = bar_starts + shares
    axes.set(xlim=(0, 1), xlabel="share of the variance")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if bar_starts.any():
        axes.legend(ncols=3, handletextpad=0.4, **_LEGEND)


def _draw_similarities(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw how alike two explanations of one example are, between training seeds and between runs on one model."""
    for between, shift, colour in (("seeds", -0.13, ORANGE), ("repeats", 0.13, BLUE)):
        if f"{between} rank_correlation mean" in rows:
            mean, low, high = (rows[f"{between} rank_correlation {part}"] for part in ("mean", "ci_low", "ci_high"))
            y = np.arange(len(rows)) + shift
            axes.hlines(y, low, high, color=colour, linewidth=1.4)
            axes.scatter(mean, y, s=14, color=colour, label=between, zorder=3)
            axes.axvline(mean.get("random", 0), color=colour, linewidth=0.8, linestyle=":")
            axes.legend(ncols=2, handletextpad=0.2, **_LEGEND)
    axes.set(xlabel="rank correlation of two explanations", xlim=(None, 1.04))


def _draw_first_places(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw bars of how often each method is the best, when seeds and examples are resampled."""
    axes.barh(range(len(rows)), rows["first_in_resamples"].astype(float).fillna(0), 0.65, color=GREY)
    axes.set(xlim=(0, 1), xlabel="first, in resamples")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
