"""`attriflow compare`: two studies' folders, archives or tables of results, side by side."""

from argparse import Namespace
from pathlib import Path

from attriflow.analysis.wording import listed
from attriflow.data.readers.tables import TABLE_SUFFIXES
from attriflow.errors import AttriflowError
from attriflow.files import atomic_path
from attriflow.report.csv_files import write_csv
from attriflow.results.comparing import causes, table
from attriflow.results.comparing.comparison import Comparison, section_lines
from attriflow.results.comparing.matching import ComparedStudy
from attriflow.results.study import StoredStudy, load_study

_LINES_PER_SECTION = 40
_COPIED = "Copied, and not computed again"


def main(arguments: Namespace) -> int:
    """Print the comparison. Returns 0 if the results agree and 1 if they do not, as `diff` does."""
    paths = {"A": arguments.a, "B": arguments.b}
    if arguments.csv and any(map(_is_table, paths.values())):
        raise AttriflowError("--csv needs two studies, and a table of results lacks their values. Leave it out.")
    studies = {name: load_study(path) for name, path in paths.items() if not _is_table(path)}
    lines, agrees = _compare_studies(studies, arguments.csv) if len(studies) == 2 else _compare_tables(paths, studies)
    print(*(f"{name}: {path}" for name, path in paths.items()), *lines, sep="\n")
    return 0 if agrees else 1


def _compare_studies(studies: dict[str, StoredStudy], csv: Path | None) -> tuple[list[str], bool]:
    """Compare two studies by their per-example values. Returns the lines to print, and whether the two agree."""
    comparison = Comparison(studies["A"], studies["B"])
    if csv:
        with atomic_path(csv) as scratch:
            write_csv(comparison.means, scratch)
    reasons = comparison.disagreements()
    outcome = f"The two do not agree: {listed(reasons)}." if reasons else "The two agree."
    copies = section_lines({_COPIED: comparison.copies()}, _LINES_PER_SECTION)
    return [*comparison.lines(_LINES_PER_SECTION), *copies, outcome], not reasons


def _compare_tables(paths: dict[str, Path], studies: dict[str, StoredStudy]) -> tuple[list[str], bool]:
    """Compare where A or B is a CSV table from `attriflow export`, which has means but no per-example values.

    Returns the lines to print, and whether the two agree.
    """
    tables = (table.results_table(studies[name]) if name in studies else table.read_table(paths[name]) for name in "AB")
    agreement = table.agreement(*tables)
    compared = [ComparedStudy(study, name) for name, study in studies.items()]
    sections = dict(agreement.differences)
    if agreement.has_other_means:
        sections["Hardware"] = [line for study in compared for line in causes.training_hardware(study)]
    sections[_COPIED] = list(causes.copied_results(*compared))
    return [*section_lines(sections, _LINES_PER_SECTION), agreement.outcome], agreement.agrees


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (*TABLE_SUFFIXES, ".txt") and not path.is_dir()
