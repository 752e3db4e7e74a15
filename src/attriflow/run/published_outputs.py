"""The files at the top of a study's folder as Snakemake outputs, with their entries in `snakemake --report`."""

from collections.abc import Iterable
from pathlib import Path

from snakemake.io import directory, report
from snakemake.iocontainers import Wildcards
from snakemake.ioflags import update

_CONTENTS = {
    "report.html": "The findings",
    "details.html": "All other tables and figures",
    "examples.html": "The test examples, with each method's explanation",
    "summary.csv": "The metrics' means, with their intervals",
    "comparisons.csv": "The paired difference between each two methods",
    "claims.csv": "Whether the study supports each claim of a method's paper",
    "seed_variance.csv": "How much the means vary with the seed",
    "models.csv": "The models' accuracies",
    "references.csv": "What was found on reading the reference rationales",
    "skipped.csv": "What does not apply, with the reason",
    "missing.csv": "The jobs without a result, with the reason",
    "published.csv": "Published figures beside the study's own",
    "verdicts.csv": "Whether each method beats the controls",
    "flags.csv": "The reasons to give no verdict",
    "method_ranks.csv": "The methods' ranks over the headline metrics",
    "metric_agreement.csv": "The rank correlations between the headline metrics",
    "sweeps.csv": "Each value of a swept setting, compared with its first",
    "robustness.csv": "Whether each finding holds under alternative evaluation settings",
    "alternatives.csv": "The means and ranks under alternative evaluation settings",
    "stability.csv": "How alike the explanations are between seeds",
    "rank_stability.csv": "How alike the methods' ranks are between seeds",
    "main_table.csv": "The main table, for a paper",
    "ours.csv": "The tests of your own method against every other",
    "clusters.csv": "The cluster of each example",
    "slices.csv": "The means and tests within each slice of the examples",
    "tuning.csv": "The options that were tried and chosen on validation examples",
}
"""What the report says beside a file's name. A file that is missing here is listed under its name alone."""
_CAPTION = "../report/{}.rst"
"""The path of a caption, which Snakemake starts at the folder of the rule's file."""


def published_outputs(names: Iterable[str], folder: str) -> dict[str, str]:
    """A rule's named outputs: its job's `folder`, and then these files and folders at the top of the study's folder.

    Each has its name without the suffix, as in `rules.aggregate.output.summary`.
    """
    return {"folder": folder} | {Path(name).stem: _output(name) for name in names}


def _output(name: str) -> str:
    path, suffix = f"<study>/{name}", Path(name).suffix
    output = update(path if suffix else directory(path))
    if name == "figures":
        return report(
            output,
            caption=_CAPTION.format("figure"),
            category="Figures",
            subcategory=_dataset_of_figure,
            labels=_figure_labels,
            patterns=["{figure}.png"],
        )
    if name == "tables":
        return report(
            output,
            caption=_CAPTION.format("paper_table"),
            category="Tables for a paper",
            labels={"File": "{file}"},
            patterns=[r"{file,[^.][^/]*\.\w+}"],  # Not the hidden file that Snakemake leaves in a folder.
        )
    if suffix in (".csv", ".html"):
        caption, category = ("table", "Result tables") if suffix == ".csv" else ("page", "Pages")
        labels = {"File": name, "Content": _CONTENTS.get(name, "")}
        return report(output, caption=_CAPTION.format(caption), category=category, labels=labels)
    return output  # No browser shows Parquet, and the values of all the examples can be very large.


def _dataset_of_figure(wildcards: Wildcards) -> str:
    """The first part of a figure's file name, such as `reviews` in `reviews--gpt2--loss`."""
    return wildcards.figure.partition("--")[0]


def _figure_labels(wildcards: Wildcards) -> dict[str, str]:
    return {"Figure": ", ".join(wildcards.figure.split("--")[1:]) or wildcards.figure}
