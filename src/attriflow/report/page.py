"""Laying out the report and its page of details, with its figures and LaTeX tables."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import matplotlib
import pandas as pd

from attriflow.analysis.claims import ELSEWHERE
from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.papers import published
from attriflow.analysis.standing import DEPENDS, WEAKENS
from attriflow.analysis.tables import ROUNDING, THESE_MODELS_ONLY
from attriflow.methods.registry import CONTROLS, METHODS
from attriflow.report import ablations, linguistic, main_table, robustness, seed_study, setup, sweeps
from attriflow.report import figures as draw
from attriflow.report.answers import answer, opening, own_grid
from attriflow.report.blocks import Grid, Panel, View
from attriflow.report.content import CORRECTIONS, Content, with_interval
from attriflow.report.exports import read_csv
from attriflow.report.figures import Figures, Picture
from attriflow.report.overview import overview, symbols_in
from attriflow.report.paper import write_latex
from attriflow.report.provenance import provenance_grids
from attriflow.report.ranking import NOTHING_JUDGED, advice
from attriflow.views.display import templates


def write_report(content: Content, folder: Path) -> None:
    figures = Figures(folder / "figures")
    (folder / "tables").mkdir()
    with matplotlib.rc_context(draw.STYLE):
        sections = [_section(content, dataset, figures, folder / "tables") for dataset in content.datasets()]
    claims = _own_claims(content)
    is_tested = claims["verdict"] != "not tested"
    skipped = (
        content.displayed(content.tables["skipped"], "")
        .groupby(["dataset", "method", "reason"])["model"]
        .agg(", ".join)
    )
    view = {
        "name": content.study.name,
        "shown": content.shown,
        "main_table": main_table.section(content, folder / "tables"),
        "setup": setup.section(content, folder / "tables"),
        "sections": sections,
        "corrections": CORRECTIONS,
        "nothing_judged": NOTHING_JUDGED,
        "controls": [name for name in CONTROLS if name in set(content.tables["summary"]["method"])],
        "is_rehearsal": content.is_rehearsal,
        "left_out": content.left_out,
        "warnings": content.warnings(),
        "drift": content.drift(),
        "claims": [_claim(content, rows) for _, rows in claims[is_tested].groupby("claim_id", sort=False)],
        "untested": claims[~is_tested]["claim"].tolist(),
        "synthetic": [
            Grid.of(
                read_csv(job.folder / "summary.csv"),
                f"The {job.provenance.experiment} experiment, with intervals over seeds",
            )
            for job in content.finished.select("synthetic")
        ],
        "skipped": Grid.of(skipped.reset_index()),
        "missing": Grid.of(content.tables["missing"]),
        "provenance": list(provenance_grids(content)),
    }
    for page in ("report.html", "details.html"):
        (folder / page).write_text(templates().get_template(page).render(view), encoding="utf-8")


def _section(content: Content, dataset: str, figures: Figures, tables: Path) -> View:
    models, headline, summary = content.models(dataset), content.headline_metrics(dataset), content.summary(dataset)
    grids = {
        metric: _metric_grid(content, dataset, metric)
        for metric in content.named(dataset, "headline", "minor", "property", "check")
    }
    overviews = [one for model in models if (one := overview(content, dataset, model))]
    write_latex(content, dataset, overviews, grids, tables)
    return {
        "name": dataset,
        "settings": content.study.datasets[dataset],
        "models": models,
        "examples": int(summary["n_examples"].max()),
        "seeds": int(summary["n_seeds"].max()),
        "over_seeds": summary["n_seeds"].max() >= MIN_SEEDS,
        "few_seeds": content.few_seeds(dataset),
        "clustering": content.clustering(dataset),
        "symbols": symbols_in([column for table in overviews for column in table.columns]),
        "title": content.shown(dataset),
        "opening": opening(content, dataset, overviews, figures),
        "robustness": robustness.section(content, dataset, figures),
        "published": linguistic.panel(content, dataset),
        "sweeps": list(sweeps.panels(content, dataset, figures)),
        "answers": [answer(content, dataset, metric, figures) for metric in headline],
        "curves": list(_curves(content, dataset, figures)),
        "grids": [
            *grids.values(),
            *(_metric_grid(content, dataset, name) for name in content.named(dataset, "diagnostic")),
        ],
        "samples": {
            model: [s for s in content.samples if (s.dataset, s.model) == (dataset, model)] for model in models
        },
        "panels": list(_methods_panels(content, dataset, figures)),
        "accuracy": own_grid(content, "models", dataset),
        "losses": list(_losses(content, dataset, figures)),
        "seed_study": seed_study.section(content, dataset, figures, tables),
        "ablations": ablations.section(content, dataset, tables),
        "references": own_grid(content, "references", dataset),
        "left_out": setup.left_out_sentence(content, dataset),
    }


def _methods_panels(content: Content, dataset: str, figures: Figures) -> Iterator[Panel]:
    """What the study's methods add themselves, each through its declared `report` module."""
    modules = {method.name: method.report for method in METHODS.built_in}
    users: dict[str, list[str]] = {}
    for choice in content.study.methods:
        if choice.runs_on(dataset) and (module := modules.get(choice.method)):
            users.setdefault(module, []).append(choice.label)
    for module, methods in users.items():
        yield from import_module(f"attriflow.{module}").panels(content, dataset, methods, figures)


def _curves(content: Content, dataset: str, figures: Figures) -> Iterator[Picture]:
    declared, rows = content.metrics[dataset], content.means(dataset=dataset)
    curves = {name: name.replace(f"_at_{declared[name].k_in(name)}", "", 1) for name in content.named(dataset, "curve")}
    for (curve, model), own in rows.assign(curve=rows["metric"].map(curves)).groupby(["curve", "model"]):
        named, metric = own.assign(name=own["method"].map(content.shown)), declared[own["metric"].iloc[0]]
        yield figures.save(
            draw.curve(f"{content.shown(model)}: {curve}", named, metric),
            dataset,
            model,
            curve,
            note=content.figure_note(dataset, model),
        )


def _losses(content: Content, dataset: str, figures: Figures) -> Iterator[Picture]:
    for model in content.models(dataset):
        if trainings := content.finished.select("finetune", dataset=dataset, model=model):
            by_seed = {job.provenance.seed: job.read("training.json")["losses"] for job in trainings}
            yield figures.save(draw.losses(content.shown(model), by_seed), dataset, model, "loss")


def _metric_grid(content: Content, dataset: str, metric: str) -> Grid:
    declared, models = content.metrics[dataset][metric], content.models(dataset)
    rows = content.rows("summary", dataset=dataset, metric=metric)
    is_score = declared.role != "diagnostic"  # A diagnostic, such as a residual, may be tiny and still mean something.
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in rows.to_dict("records"):
        ends = [0 if is_score and abs(row[end]) <= ROUNDING else row[end] for end in ("mean", "ci_low", "ci_high")]
        counts = {"undefined": row["n_undefined"] - row["n_as_random"], "as random": row["n_as_random"]}
        text = with_interval(*ends) + "".join(f" ({count} {what})" for what, count in counts.items() if count)
        if is_score and content.is_flagged(dataset, row["model"], row["method"], row["variant"], metric):
            text += " (flagged)"
        cells.setdefault((row["class"], row["method"], row["variant"]), {})[row["model"]] = text
    ordered = sorted(cells, key=lambda key: (key[0] != "all", key[0], key[1] in CONTROLS, key[1], key[2] != "main"))
    body = [
        [key[0], content.shown(key[1]), key[2], *(cells[key].get(one, "\u2013") for one in models)] for key in ordered
    ]
    caption = content.metric_shown(dataset, metric)
    caption += f" ({declared.direction} is better)" if declared.direction != "neither" and is_score else ""
    caption += (
        ". It does not measure whether an explanation is true, so it gives no verdict"
        if declared.role == "property"
        else ""
    )
    return Grid(caption, ["class", "method", "variant", *map(content.shown, models)], body)


def _claim(content: Content, rows: pd.DataFrame) -> View:
    ours = [with_interval(row.ours, row.ci_low, row.ci_high) for row in rows.itertuples()]
    shown = rows[["dataset", "class", "tested_on", "metric", "measured"]].assign(ours=ours, verdict=rows["verdict"])
    shown["metric"] = list(map(content.metric_shown, rows["dataset"], rows["metric"]))
    shown["dataset"] = rows["dataset"].map(content.shown)
    to_settle = [
        advice(row) if row["verdict"] == "inconclusive" and pd.notna(row["method"]) else ""
        for _, row in rows.iterrows()
    ]
    stands = [robustness.phrase(row) if pd.notna(row["robustness"]) else "" for _, row in rows.iterrows()]
    shown = shown.assign(judged_under=rows["judged_under"].fillna(""), robustness=stands)
    shown["holds_for"] = rows["holds_for"].fillna("")
    shown = shown.assign(flag=rows["flag"].fillna(""), to_settle=to_settle, caveat=rows["caveat"].fillna(""))
    shown = shown.loc[:, (shown != "").any()]
    is_outside = rows["caveat"].fillna("").str.startswith("Outside")
    verdicts = rows["verdict"].where(~is_outside, rows["verdict"] + ", outside the paper's conditions")
    verdicts += rows["holds_for"].map({THESE_MODELS_ONLY: f", for {THESE_MODELS_ONLY}"}).fillna("")
    verdicts += (
        rows["robustness"].map({WEAKENS: ", weakened by a choice", DEPENDS: ", depending on a choice"}).fillna("")
    )
    # What is contradicted only under other settings is not coloured as contradicted.
    tags = [
        (count, text, "inconclusive" if ELSEWHERE in text else text.split(",")[0])
        for text, count in verdicts.value_counts().items()
    ]
    return rows.iloc[0].to_dict() | {"grid": Grid.of(shown), "tags": tags}


def _own_claims(content: Content) -> pd.DataFrame:
    """Those about the study's methods and experiments."""
    methods = {choice.method for choice in content.study.methods}
    own = [
        claim.id
        for claim in published().claims
        if claim.experiment in content.study.synthetic.experiments
        or any(re.fullmatch(claim.method, name) for name in methods)
    ]
    claims = content.tables["claims"]
    return claims[claims["claim_id"].isin(own)]
