"""A data set's variants and sweeps, each against the setting that was chosen beforehand."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid
from attriflow.report.content import Content, number, with_interval
from attriflow.report.figures import file_name
from attriflow.views.latex import breakable

_HEADER = ["Model", "Method", "Setting", "Mean", "Difference", "Verdict"]
_OF_VARIANT = {"a": "worse", "b": "better", "undecided": "unclear"}


def section(content: Content, dataset: str, tables: Path) -> Grid | None:
    """By the leading metric. Its LaTeX is written too."""
    for metric in content.headline_metrics(dataset)[:1]:
        if rows := [*_variants(content, dataset, metric), *_sweeps(content, dataset, metric)]:
            direction = content.metrics[dataset][metric].direction
            caption = (
                f"Ablations on {content.shown(dataset)}: {content.metric_shown(dataset, metric)}, where {direction} is "
                "better. Each setting less the first of its group, paired, with a 95% interval. Verdicts have Holm's "
                f"correction within a sweep, or over all variants in the main table's metric.{content.caveats(dataset)}"
            )
            grid = Grid(caption, _HEADER, rows)
            latex = tex.plain_table(grid, breakable(caption), tex.label_of(dataset, "ablations"))
            (tables / f"{file_name(dataset, 'ablations')}.tex").write_text(latex, "utf-8")
            return grid
    return None


def _variants(content: Content, dataset: str, metric: str) -> Iterator[list[str]]:
    means = content.rows("summary", dataset=dataset, metric=metric, **{"class": "all"})
    mean = means.set_index(["model", "method", "variant"])["mean"]
    pairs = content.rows("comparisons", dataset=dataset, metric=metric).query("variant_b != 'main'")
    for (model, method), own in pairs.groupby(["model", "method_a"], sort=False):
        yield [content.shown(model), content.shown(method), "main", number(mean[model, method, "main"]), "", ""]
        for row in own.itertuples():
            difference = with_interval(-row.difference, -row.ci_high, -row.ci_low)
            verdict = NO_VERDICT if pd.notna(row.flag) else _OF_VARIANT[row.better]
            yield ["", "", row.variant_b, number(mean[model, method, row.variant_b]), difference, verdict]


def _sweeps(content: Content, dataset: str, metric: str) -> Iterator[list[str]]:
    for row in content.rows("sweeps", dataset=dataset, metric=metric).itertuples():
        setting = [f"{row.setting}: {row.value}", number(row.mean)]
        if pd.isna(row.against):
            yield [content.shown(row.model), content.shown(row.method), *setting, "", ""]
        else:
            yield [
                "",
                "",
                *setting,
                with_interval(row.difference, row.difference_low, row.difference_high),
                row.verdict,
            ]
