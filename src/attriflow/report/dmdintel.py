"""The figures and tables of the DMDIntel paper, drawn again from a study's results."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from attriflow.analysis import linguistic
from attriflow.analysis.wording import listed, number, with_interval
from attriflow.cache.finished import FinishedJob
from attriflow.methods.dmdintel.layer_rule import published_layer, stored_cosines
from attriflow.methods.explanation import Explanation
from attriflow.registry import Options
from attriflow.report.blocks import Grid, Panel
from attriflow.report.content import Content
from attriflow.report.figures import BLUE, GREY, ORANGE, Figures, new_axes
from attriflow.report.published import sample_sentence

_MODES_NOTE = (
    "The cosine between the validation texts' states and the instruction bias, with a dot at the chosen layer. "
    "Then the first text's eigenvalues: a mode decays inside the unit circle, and grows outside it."
)
_PUBLISHED_NOTE = (
    "Ours stand beside them where the study fine-tunes the paper's model, uncut. "
    "The paper's GPT-4.1 rankings are unpublished, so our references differ from theirs."
)


def panels(content: Content, dataset: str, methods: list[str], figures: Figures) -> Iterator[Panel]:
    """Yield the report panels for DMDIntel and PCA: their layers and modes, and the paper's numbers beside ours.

    `methods` are the names that the study gives to these methods. A panel with nothing to show is left out.
    """
    pictures = []
    for model in content.models(dataset):
        for method in methods:
            jobs = content.finished.select("calibrate", dataset=dataset, model=model, method=method)
            if calibrations := [job for job in jobs if "cosines" in job.read("calibration.json")]:
                axes = _plot_cosines(f"{content.shown(model)}, {content.shown(method)}", calibrations)
                pictures.append(figures.save(axes, dataset, model, method, "cosines"))
    for model, method, explanation in content.first_explanations(dataset, methods):
        if "eigenvalues_real" in explanation.details:
            axes = _plot_eigenvalues(content.shown(model), explanation)
            pictures.append(figures.save(axes, dataset, model, method, "eigenvalues"))
    if pictures:
        yield Panel(
            "DMDIntel: layers and modes", " ".join([*fallback_sentences(content, dataset), _MODES_NOTE]), pictures
        )
    if len(rows := _published_rows(content, dataset)):
        table = Grid.from_frame(content.with_display_names(rows, dataset))
        note = f"{_PUBLISHED_NOTE} {sample_sentence(content, dataset, 'dmdintel')}"
        yield Panel("DMDIntel's published tables for this data set", note, table=table)


def fallback_sentences(content: Content, dataset: str) -> Iterator[str]:
    """Yield a sentence for each model and method on which DMDIntel's rule for choosing a layer found none.

    It names the seeds, and the layer that was taken under each instead.
    """
    fallbacks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for job in content.finished.select("calibrate", dataset=dataset):
        options = _options_before_layer_rule(job)
        calibration = job.read("calibration.json")
        is_by_rule = "cosines" in calibration and options["layer"] is None
        if is_by_rule and published_layer(stored_cosines(calibration), options["threshold"]) is None:
            names = content.shown(job.provenance.model), content.shown(job.provenance.method)
            fallbacks[names].append(f"layer {calibration['options']['layer']} under seed {job.provenance.seed}")
    for (model, method), layers in fallbacks.items():
        chosen = f"falls back to the lowest cosine: {listed(layers)}"
        yield f"On {model}, the paper's rule gives no layer, so {method} {chosen}."


def _options_before_layer_rule(job: FinishedJob) -> Options:
    """The options for which a calibrate job chose the layer: those of the config, with any values that tuning chose."""
    trials = job.read("calibration.json").get("trials", ())
    tuned = {name: value for trial in trials if trial["chosen"] for name, value in trial["options"].items()}
    return {**job.provenance.spec["options"], **tuned}


def _plot_cosines(model: str, calibrations: list[FinishedJob]) -> Axes:
    """Plot each layer's mean cosine between the texts' states and the prompt's own (DMDIntel's "instruction bias").

    This is the paper's figure 1. A dot marks the layer that was chosen under each seed.
    """
    axes = new_axes(model, "layer", "mean cosine with the bias")
    for job in calibrations:
        calibration = job.read("calibration.json")
        cosines = stored_cosines(calibration)
        (line,) = axes.plot(list(cosines), list(cosines.values()), label=f"seed {job.provenance.seed}", linewidth=1.2)
        if (chosen := calibration["options"]["layer"]) in cosines:
            axes.scatter(chosen, cosines[chosen], color=line.get_color(), s=24, zorder=3)
    threshold = _options_before_layer_rule(calibrations[0])["threshold"]
    axes.axhline(threshold, color=GREY, linewidth=0.8, linestyle=":", label="threshold")
    axes.locator_params(axis="x", integer=True)
    axes.legend(ncols=2)
    return axes


def _plot_eigenvalues(model: str, explanation: Explanation) -> Axes:
    """Plot the eigenvalues of one explanation's dynamic mode decomposition, as figure 2 of DMDIntel's paper does."""
    details = explanation.details
    variant = "plain DMD" if details["delay"] == 1 else f"delay {details['delay']}"
    if details["fallback"]:
        variant += " (short text)"
    axes = new_axes(f"{model}: {variant}", "real part", "imaginary part")
    real, imaginary, kept = details["eigenvalues_real"], details["eigenvalues_imaginary"], details["modes_kept"]
    angles = np.linspace(0, 2 * np.pi, 200)
    axes.plot(np.cos(angles), np.sin(angles), color=GREY, linewidth=0.8)
    axes.scatter(real[:kept], imaginary[:kept], c=ORANGE, s=20, zorder=4, label="kept")
    axes.scatter(real[kept:], imaginary[kept:], c=BLUE, s=10, zorder=3, label="others")
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend(loc="upper right", handletextpad=0, borderaxespad=0)
    return axes


def _published_rows(content: Content, dataset: str) -> pd.DataFrame:
    """The DMDIntel paper's numbers for this data set, with ours beside them if the study has one of its models."""
    rows = content.tables["published"]
    rows = rows[(rows["dataset"] == dataset) & (rows["quantity"] != linguistic.QUANTITY)].sort_values(
        ["class", "published_model", "quantity", "metric"], kind="stable"
    )
    ours = [with_interval(row.ours, row.ci_low, row.ci_high) for row in rows.itertuples()]
    shown = rows[["class", "published_model", "method"]].assign(
        metric=rows["metric"].fillna(rows["quantity"]), published=[f"{value:g}" for value in rows["published"]]
    )
    return shown.assign(ours=ours, random=list(map(number, rows["random"]))) if rows["model"].notna().any() else shown
