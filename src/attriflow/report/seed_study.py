"""The seed study of each model, in sentences, a table and a figure."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid, View
from attriflow.report.content import MINUS, Content, listed, number
from attriflow.report.figures import Figures, file_name
from attriflow.report.seed_figure import SOURCES, seed_figure
from attriflow.views.latex import breakable

_ENOUGH_SEEDS = 5
_NOTE = (
    "Shares are of the variance of one example's value. Without repeats, a method's own sampling counts as training. "
    "Rank correlation and top-k overlap compare two explanations of one example and class, with a "
    "95% interval over the examples; they hold for these trained models, and Random shows chance."
)
_ABOUT_SEEDS = (
    " The SD of the seeds' means also holds sampling noise, which the training component does not. "
    "First is how often a method is best when seeds and examples are resampled."
)


def section(content: Content, dataset: str, figures: Figures, tables: Path) -> View | None:
    """By the leading metric. Each model's LaTeX is written too."""
    models, seeds = [], 1
    metric = next(iter(content.headline_metrics(dataset)), "")
    for model in content.models(dataset):
        if len(rows := _by_method(content, dataset, model, metric)):
            own_seeds, grid = int(rows["n_seeds"].fillna(1).max()), _grid(rows)
            sentences = _sentences(content, dataset, model, metric, rows)
            title = f"{content.shown(model)} on {content.shown(dataset)}."
            caption = breakable(f"{title} {sentences} {_note(own_seeds)}{content.caveats(dataset, model)}")
            latex = tex.plain_table(grid, caption, tex.label_of(dataset, model, "seeds"))
            (tables / f"{file_name(dataset, model, 'seeds')}.tex").write_text(latex, "utf-8")
            picture = figures.save(
                seed_figure(content.shown(model), rows),
                dataset,
                model,
                "seeds",
                note=content.figure_note(dataset, model),
            )
            models.append({"name": content.shown(model), "sentences": sentences, "grid": grid, "picture": picture})
            seeds = max(seeds, own_seeds)
    return {"models": models, "note": _note(seeds)} if models else None


def _note(seeds: int) -> str:
    rough = " With fewer than five seeds, the spread between seeds is rough." * (1 < seeds < _ENOUGH_SEEDS)
    return _NOTE + _ABOUT_SEEDS * (seeds > 1) + rough


def _by_method(content: Content, dataset: str, model: str, metric: str) -> pd.DataFrame:
    """The three result files side by side. A similarity's columns are named like `seeds top_overlap ci_low`."""
    at = {"dataset": dataset, "model": model}
    alike = content.rows("stability", **at).set_index(["method", "between", "measure"])
    wide = alike[["mean", "ci_low", "ci_high", "k"]].astype(float).unstack(["between", "measure"])
    wide.columns = [f"{between} {measure} {part}" for part, between, measure in wide.columns]
    spread = content.rows("seed_variance", **at, metric=metric).set_index("method")
    ranks = content.rows("rank_stability", **at, metric=metric).set_index("method").drop(columns="n_seeds")
    rows = wide.join([spread.drop(columns=[*at, "metric"]), ranks.drop(columns=[*at, "metric"])], how="outer")
    rows["name"], rows["is_control"] = [content.shown(name) for name in rows.index], rows.index.isin(CONTROLS)
    return rows.sort_values(["is_control", "rank"], kind="stable")


def _grid(rows: pd.DataFrame) -> Grid:
    def column(name: str, written: Callable[[float], str]) -> pd.Series:
        return rows[name].map(written, "ignore")

    shown = {"Method": rows["name"]} | {title: column(name, "{:.0%}".format) for name, (title, _) in SOURCES.items()}
    shown["SD of seeds' means"] = column("sd_of_seed_means", lambda sd: number(round(sd, 3)))
    for between in (between for between in ("seeds", "repeats") if f"{between} top_overlap k" in rows):
        shown[f"Rank corr., {between}"] = _with_interval(rows, f"{between} rank_correlation")
        k = rows[f"{between} top_overlap k"].max()
        shown[f"Top {k:.0f}, {between}"] = _with_interval(rows, f"{between} top_overlap")
    shown |= {"Rank by seed": rows["seed_ranks"], "First": column("first_in_resamples", "{:.0%}".format)}
    return Grid.of(pd.DataFrame(shown).dropna(axis="columns", how="all").fillna("\u2013"))


def _with_interval(rows: pd.DataFrame, name: str) -> pd.Series:
    def written(mean: float, low: float, high: float) -> str | None:
        ends = "" if pd.isna(low) else f" [{low:z.2f}, {high:z.2f}]"
        return None if pd.isna(mean) else f"{mean:z.2f}{ends}".replace("-", MINUS)

    parts = (rows[f"{name} {part}"] for part in ("mean", "ci_low", "ci_high"))
    return pd.Series(list(map(written, *parts)), rows.index)


def _sentences(content: Content, dataset: str, model: str, metric: str, rows: pd.DataFrame) -> str:
    methods, sentences = rows[~rows["is_control"]], []
    if fault := content.fault(dataset, model):
        sentences.append(f"The model is flagged as {fault}, so its methods are not ranked.")
    shares = [
        f"{_span(own)} from {title.lower()}"
        for name, (title, _) in SOURCES.items()
        if len(own := methods[name].dropna())
    ]
    if shares:
        sentences.append(f"By method, the spread in {content.metric_shown(dataset, metric)} comes {listed(shares)}.")
    if len(ranked := methods.dropna(subset="rank")):
        best, seeds = ranked[ranked["rank"] == ranked["rank"].min()], len(ranked["seed_ranks"].iloc[0].split())
        others, concordance = ranked[["seeds_with_another_winner", "concordance"]].iloc[0]
        winner = listed(list(best["name"]))
        sentences.append(f"{others:.0f} of the {seeds} seeds alone would have named another winner than {winner}.")
        if pd.notna(concordance):
            sentences.append(f"The seeds' rankings have a concordance (Kendall's W) of {concordance:.2f}.")
    for row in content.rows("stability", dataset=dataset, model=model, between="seeds")[:1].itertuples():
        sentences.append(
            f"Of {row.n_pairs} pairs of explanations, {row.n_other_class} are of different classes, and left out."
        )
    return " ".join(sentences)


def _span(shares: pd.Series) -> str:
    least, most = f"{shares.min():.0%}", f"{shares.max():.0%}"
    return most if least == most else f"{least[:-1]}\u2013{most}"
