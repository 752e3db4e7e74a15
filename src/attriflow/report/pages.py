"""Laying out `report.html` and `details.html`, which also writes the report's figures and LaTeX tables."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import matplotlib

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.tables import ROUNDING
from attriflow.analysis.wording import with_interval
from attriflow.methods.registry import CONTROLS, METHODS
from attriflow.report import ablations, main_table, published, robustness, seed_study, setup, slices, tuning
from attriflow.report import figures as draw
from attriflow.report.answers import answer, opening, other_metrics_table
from attriflow.report.blocks import PROSE_CHARACTERS, Grid, Panel, View, dataset_grid
from attriflow.report.content import CORRECTIONS, Content, Sample
from attriflow.report.csv_files import read_csv
from attriflow.report.downloads import table_links
from attriflow.report.figures import Figures, Picture
from attriflow.report.overview import BOLD, build_overview, symbols_in
from attriflow.report.paper_tables import latex_path, write_latex
from attriflow.report.provenance import provenance_grids
from attriflow.report.sentences import NOTHING_JUDGED
from attriflow.views.display import templates

_METHODS_IN_EXAMPLE = 3


def write_report(content: Content, folder: Path) -> None:
    """Write the two HTML pages into `folder`, and the figures and LaTeX tables into its new `figures/` and
    `tables/`."""
    figures = Figures(folder / "figures")
    (folder / "tables").mkdir()
    with matplotlib.rc_context(draw.STYLE):
        sections = [_dataset_section(content, dataset, figures, folder / "tables") for dataset in content.datasets()]
    claims = published.relevant_claims(content)
    is_tested = claims["verdict"] != "not tested"
    skipped = (
        content.with_display_names(content.tables["skipped"], "")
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
        "bold": BOLD,
        "prose_characters": PROSE_CHARACTERS,
        "table_links": partial(table_links, caveats=content.caveats()),
        "latex_path": latex_path,
        "has_examples": bool(content.samples),
        "has_sweep_values": bool(content.later_sweep_values),
        "nothing_judged": NOTHING_JUDGED,
        "controls": [name for name in CONTROLS if name in set(content.tables["summary"]["method"])],
        "is_rehearsal": content.is_rehearsal,
        "left_out": content.left_out,
        "warnings": content.warnings(),
        "drift": content.drift(),
        "claims": [
            published.claim_view(content, rows) for _, rows in claims[is_tested].groupby("claim_id", sort=False)
        ],
        "untested": claims[~is_tested]["claim"].tolist(),
        "synthetic": [
            Grid.from_frame(
                read_csv(job.folder / "summary.csv"),
                f"The {job.provenance.experiment} experiment, with intervals over seeds",
            )
            for job in content.finished.select("synthetic")
        ],
        "skipped": Grid.from_frame(skipped.reset_index(), csv="skipped.csv"),
        "missing": Grid.from_frame(content.tables["missing"], csv="missing.csv"),
        "provenance": list(provenance_grids(content)),
    }
    for page in ("report.html", "details.html"):
        (folder / page).write_text(templates().get_template(page).render(view), encoding="utf-8")


def _dataset_section(content: Content, dataset: str, figures: Figures, tables: Path) -> View:
    """The HTML templates' values for one data set. Its figures and LaTeX tables are written on the way."""
    models = content.models(dataset)
    summary = content.summary(dataset)
    grids = {
        metric: _metric_grid(content, dataset, metric)
        for metric in content.metrics_in_roles(dataset, "headline", "minor", "property", "check")
    }
    overviews = [overview for model in models if (overview := build_overview(content, dataset, model))]
    write_latex(content, dataset, overviews, grids, tables)
    return {
        "name": dataset,
        "settings": content.study.datasets[dataset],
        "models": models,
        "examples": int(summary["n_examples"].max()),
        "seeds": int(summary["n_seeds"].max()),
        "over_seeds": summary["n_seeds"].max() >= MIN_SEEDS,
        "few_seeds": content.few_seeds_sentence(dataset),
        "clustering": content.clusters_sentence(dataset),
        "symbols": symbols_in([column for table in overviews for column in table.columns]),
        "title": content.shown(dataset),
        "opening": opening(content, dataset, overviews, figures),
        "robustness": robustness.section(content, dataset, figures),
        "report_panels": [
            *filter(None, [published.linguistic_panel(content, dataset)]),
            *ablations.sweep_panels(content, dataset, figures),
            *slices.panels(content, dataset, figures, tables),
        ],
        "details_panels": [
            *tuning.panels(content, dataset),
            *_method_panels(content, dataset, figures),
        ],
        "answers": [answer(content, dataset, metric, figures) for metric in content.headline_metrics(dataset)],
        "other_metrics": other_metrics_table(content, dataset),
        "curves": list(_curve_plots(content, dataset, figures)),
        "grids": [
            *grids.values(),
            *(_metric_grid(content, dataset, name) for name in content.metrics_in_roles(dataset, "diagnostic")),
        ],
        "samples": _first_example(content, dataset),
        "accuracy": dataset_grid(content, "models", dataset),
        "losses": list(_loss_plots(content, dataset, figures)),
        "seed_study": seed_study.section(content, dataset, figures, tables),
        "ablations": ablations.section(content, dataset, tables),
        "references": dataset_grid(content, "references", dataset),
        "left_out": setup.left_out_sentence(content, dataset),
    }


def _first_example(content: Content, dataset: str) -> list[Sample]:
    """The data set's first explained example, with the explanations of the best few methods. [] if there is none."""
    sample = next((sample for sample in content.samples if sample.dataset == dataset and sample.explanations), None)
    if sample is None:
        return []
    metric = content.main_metric(dataset)
    best_first = content.conclusion(dataset, sample.model, metric).means if metric else {}
    methods = [name for name in dict.fromkeys([*best_first, *sample.explanations]) if name in sample.explanations]
    methods = sorted(methods, key=lambda name: name in CONTROLS)[:_METHODS_IN_EXAMPLE]
    return [replace(sample, explanations={name: sample.explanations[name] for name in methods})]


def _method_panels(content: Content, dataset: str, figures: Figures) -> Iterator[Panel]:
    """Yield the figures and tables that particular methods, such as DMDIntel, add to a data set's section.

    They come from `panels` in the module that a built-in method names as its `report`.
    """
    modules = {method.name: method.report for method in METHODS.built_in}
    methods_by_module: dict[str, list[str]] = {}
    for choice in content.study.methods:
        if choice.runs_on(dataset) and (module := modules.get(choice.method)):
            methods_by_module.setdefault(module, []).append(choice.label)
    for module, methods in methods_by_module.items():
        yield from import_module(f"attriflow.{module}").panels(content, dataset, methods, figures)


def _curve_plots(content: Content, dataset: str, figures: Figures) -> Iterator[Picture]:
    """A plot for each model and curve.

    A curve's points are metrics, such as `insertion_at_10`, whose names differ only in the k of `_at_<k>`.
    """
    declared = content.metrics[dataset]
    curves = {
        name: name.replace(f"_at_{declared[name].k_in(name)}", "", 1)
        for name in content.metrics_in_roles(dataset, "curve")
    }
    rows = content.means(dataset=dataset)
    for (curve, model), points in rows.assign(curve=rows["metric"].map(curves)).groupby(["curve", "model"]):
        named_points = points.assign(name=points["method"].map(content.shown))
        axes = draw.plot_curves(f"{content.shown(model)}: {curve}", named_points, declared[points["metric"].iloc[0]])
        yield figures.save(axes, dataset, model, curve, note=content.figure_note(dataset, model))


def _loss_plots(content: Content, dataset: str, figures: Figures) -> Iterator[Picture]:
    for model in content.models(dataset):
        if trainings := content.finished.select("finetune", dataset=dataset, model=model):
            by_seed = {job.provenance.seed: job.read("training.json")["losses"] for job in trainings}
            yield figures.save(draw.plot_losses(content.shown(model), by_seed), dataset, model, "loss")


def _metric_grid(content: Content, dataset: str, metric: str) -> Grid:
    """One metric's means: a column for each model, and a row for each class, method and set of options (variant)."""
    declared = content.metrics[dataset][metric]
    models = content.models(dataset)
    rows = content.rows("summary", dataset=dataset, metric=metric)
    is_score = declared.role != "diagnostic"  # A diagnostic, such as a residual, may be tiny and still mean something.
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for row in rows.to_dict("records"):
        ends = [0 if is_score and abs(row[end]) <= ROUNDING else row[end] for end in ("mean", "ci_low", "ci_high")]
        counts = {"undefined": row["n_undefined"] - row["n_as_random"], "as random": row["n_as_random"]}
        text = with_interval(*ends) + "".join(f" ({count} {label})" for label, count in counts.items() if count)
        if is_score and content.is_flagged(dataset, row["model"], row["method"], row["variant"], metric):
            text += " (flagged)"
        cells.setdefault((row["class"], row["method"], row["variant"]), {})[row["model"]] = text
    body = []
    for class_name, method, variant in sorted(cells, key=_row_order):
        by_model = cells[class_name, method, variant]
        body.append([class_name, content.shown(method), variant, *(by_model.get(model, "\u2013") for model in models)])
    caption = content.metric_shown(dataset, metric)
    if declared.direction != "neither" and is_score:
        caption += f" ({declared.direction} is better)"
    if declared.role == "property":
        caption += ". It does not measure whether an explanation is true, so it gives no verdict"
    latex = latex_path(dataset, metric) if is_score else ""
    return Grid(caption, ["class", "method", "variant", *map(content.shown, models)], body, "summary.csv", latex)


def _row_order(key: tuple[str, str, str]) -> tuple[bool, str, bool, str, bool]:
    """The sort key of a row (class, method, variant). The class "all" comes first.

    Within a class the controls, such as random scores, go last. A method's own options (the variant "main") go first.
    """
    class_name, method, variant = key
    return class_name != "all", class_name, method in CONTROLS, method, variant != "main"
