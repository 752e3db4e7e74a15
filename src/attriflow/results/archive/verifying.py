"""Checking an archive: its files' hashes, and whether its tables can be computed from its per-example values.

If the attriflow release that made it had other statistical tests, only the means can be checked. The check then also
says which verdicts (outcomes of those tests) the installed release would change.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from attriflow.analysis.tables import JUDGED_ROLES, THESE_MODELS_ONLY
from attriflow.analysis.wording import listed
from attriflow.declarations.metric import Metric, find_declaration
from attriflow.errors import AttriflowError, first_line
from attriflow.metrics import quantus_catalogue
from attriflow.metrics.registry import METRICS
from attriflow.report.csv_files import read_csv, write_csv
from attriflow.results.archive.values import ArchivedDesign, compute_statistics
from attriflow.results.origins import Origins, damaged
from attriflow.results.unpacking import CRATE, RECORDED, check_hashes, unpack
from attriflow.study.plan.grid import statistics_code

_TOLERANCE = 1e-8
"""How far a recomputed number may be from the stored one, since another machine may add in another order."""
_MEAN_COLUMNS = ["dataset", "model", "method", "variant", "class", "metric", "mean", "n_examples", "n_seeds"]
"""The columns of `summary.csv` that every release computes alike."""
_PLACE = ["dataset", "model", "metric"]
_VERDICTS = {
    "verdicts": ("against the controls", ["method"], "verdict"),
    "comparisons": ("as a pair", ["method_a", "method_b", "variant_b"], "better"),
    "ours": ("ours against a rival", ["against"], "verdict"),
    "sweeps": ("in a sweep", ["swept", "method", "value"], "verdict"),
    "claims": ("a paper's claim", ["claim_id", "method", "class"], "verdict"),
}
"""For each CSV table that holds test outcomes ("verdicts"), how to read it.

Each tuple has a phrase for messages, the columns that identify a row together with `_PLACE`, and the outcome's column.
"""


@dataclass
class Verification:
    """The outcome of checking an archive whose hashes all match."""

    files: int
    """How many files had their hashes checked."""
    tables: int
    """How many tables were computed again and compared."""
    faults: dict[str, str]
    """For each table that differs when it is computed again from the per-example values, its first difference."""
    other_release: str | None = None
    """The attriflow release that made the archive, if its statistics differ from the installed release's, else None.

    If it is set, only the means were checked.
    """
    todays_changes: list[str] = field(default_factory=list)
    """If `other_release` is set, lines that say which of the archive's test outcomes the installed release changes."""


def verify(archive: Path) -> Verification:
    """Check a zipped or unpacked archive's hashes, and compute its tables again from its per-example values.

    A missing or altered file raises an error. A table that comes out differently is listed in the result's `faults`.
    """
    place = str(archive)
    with tempfile.TemporaryDirectory(prefix="attriflow-") as scratch:
        folder = Path(scratch, "unpacked") if archive.is_file() else archive
        if archive.is_file():
            unpack(archive, folder)
        elif not (archive / CRATE).is_file():
            raise AttriflowError(
                f"{place} is no archive. Name a file that `attriflow export` wrote, or its unpacked folder."
            )
        files = check_hashes(folder, place)
        origins = Origins.read(folder / RECORDED, place)
        try:
            return _check_tables(folder / RECORDED, origins, len(files), Path(scratch))
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
            raise damaged(place, f"its values do not fit together ({first_line(error)})") from None


def _check_tables(folder: Path, origins: Origins, n_files: int, scratch: Path) -> Verification:
    tables = {f"{name}.csv": table for name, table in compute_statistics(folder).frames().items()}
    for name, table in tables.items():
        write_csv(table, scratch / name)
    faults = {name: fault for name in tables if (fault := _first_difference(folder / name, scratch / name))}
    aggregate = origins.jobs["aggregate"]
    if not faults or aggregate.spec.get("code") == statistics_code():
        return Verification(n_files, len(tables), faults)
    release = f"{aggregate.attriflow} {aggregate.commit[:7]}" if aggregate.commit else aggregate.attriflow
    if fault := _first_difference(folder / "summary.csv", scratch / "summary.csv", _MEAN_COLUMNS):
        return Verification(n_files, 1, {"summary.csv": fault}, release)
    return Verification(n_files, 1, {}, release, _under_todays_rules(folder, origins))


def _first_difference(stored_file: Path, computed_file: Path, columns: list[str] | None = None) -> str | None:
    """Describe the first cell in which a stored CSV table differs from the recomputed one. None if they are equal.

    Only `columns` are compared, if they are given.
    """
    if not stored_file.is_file():
        return "it is missing"
    stored, computed = read_csv(stored_file), read_csv(computed_file)
    if columns:
        stored, computed = stored[columns], computed[columns]
    if list(stored) != list(computed) or len(stored) != len(computed):
        return "it has other columns or rows"
    for name in computed:
        is_same = (stored[name] == computed[name]) | (stored[name].isna() & computed[name].isna())
        if pd.api.types.is_numeric_dtype(computed[name]) and pd.api.types.is_numeric_dtype(stored[name]):
            is_same |= np.isclose(stored[name], computed[name], _TOLERANCE, _TOLERANCE)
        differing_rows = np.flatnonzero(~is_same)
        if differing_rows.size:
            row = differing_rows[0]
            actual, expected = stored[name].tolist()[row], computed[name].tolist()[row]
            return f"line {row + 2} has {actual!r} for '{name}', and the values give {expected!r}"
    return None


def _under_todays_rules(folder: Path, origins: Origins) -> list[str]:
    """Lines that name each test outcome in an older archive that the installed release's statistics would change.

    Further lines say which of the newer rules cannot be tried, because the archive lacks the data for them.
    """
    archived = ArchivedDesign.read(folder)
    knows_clusters = "clusters" in archived.design.model_fields_set
    if "finetuned" not in archived.design.model_fields_set:
        archived.design.finetuned = sorted({job.model for job in origins.jobs.values() if job.stage == "finetune"})
    for setting in archived.settings:
        setting.declared = {name: _with_todays_role(name, metric) for name, metric in setting.declared.items()}
    today = compute_statistics(folder, archived).frames()
    changes = [
        line for name in _VERDICTS for line in _changed_verdicts(name, read_csv(folder / f"{name}.csv"), today[name])
    ]
    if changes:
        lines = [f"Today's rules would change {len(changes):,} of its verdicts:", *(f"  {line}" for line in changes)]
    else:
        lines = ["Today's rules would change none of its verdicts."]
    on_all_seeds = today["verdicts"][~today["verdicts"]["method"].isin(archived.design.method_seeds)]
    if models := list(on_all_seeds.query("holds_for == @THESE_MODELS_ONLY")["model"].unique()):
        reach = f"they hold for {THESE_MODELS_ONLY}"
        lines.append(f"With fewer than three seeds, wins on {listed(models)} would get no star: {reach}.")
    if not knows_clusters:
        lines.append(
            "A new run may change more. It counts clusters, leaves out copies and texts of the training data, and has "
            "more controls for images. The archive holds too little to try those."
        )
    return lines


def _with_todays_role(name: str, stored: Metric) -> Metric:
    """Return `stored`, an archive's description of a metric, with its `role` updated if it no longer judges methods.

    That applies to a built-in metric that the installed release uses for no significance test.
    """
    built_in = [metric for family in METRICS.built_in for metric in family.metrics]
    current = find_declaration(name, [*built_in, *quantus_catalogue.declared_metrics()])
    return stored.model_copy(update={"role": current.role}) if current and current.role not in JUDGED_ROLES else stored


def _changed_verdicts(name: str, stored: pd.DataFrame, today: pd.DataFrame) -> Iterator[str]:
    """A line for each test outcome in the archive's table `name` that differs in `today`, that table computed anew."""
    subject, row_keys, column = _VERDICTS[name]
    keys = [*_PLACE, *row_keys]
    old, new = (table[[*keys, column]].astype(object).fillna("") for table in (stored, today))
    both = old.merge(new, "left", keys, suffixes=("_old", "_new")).fillna("no verdict")
    for *place, before, after in both.itertuples(index=False):
        if before and before != after and before != "not tested":
            named = ", ".join(str(part) for part in place if part not in ("", "main", "all"))
            yield f"{named} ({subject}): {before} -> {after}"
