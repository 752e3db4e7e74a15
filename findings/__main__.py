"""`python -m findings [CONFIG ...]` keeps those finished studies' results here, and writes the pages anew."""

import sys
from pathlib import Path

from attriflow import load_study
from attriflow.cli import main as attriflow
from attriflow.files import write_text
from attriflow.report.exports import write_csv
from attriflow.study.config.loading import load_config
from findings.kept import FOLDER
from findings.pages import pages

_CLAIM_COLUMNS = [
    *("claim_id", "dataset", "model", "class", "method", "metric", "ours", "ci_low", "ci_high", "verdict"),
    *("examples_needed", "seeds_needed", "judged_under", "robustness", "depends_on", "weakened_by"),
]


def keep(config: Path) -> None:
    """`export` refuses a study that is out of date."""
    name = load_config(config).name
    if attriflow(["export", str(config), "--output", str(FOLDER / name / "means.csv")]):
        sys.exit(1)
    study = load_study(Path("results", name))
    tables = {other: study.table(other) for other in ("models", "published", "flags")}
    tables["claims"] = study.table("claims").query("verdict != 'not tested'")[_CLAIM_COLUMNS]
    for other, rows in tables.items():
        (FOLDER / name / f"{other}.csv").unlink(missing_ok=True)
        if len(rows):
            write_csv(rows.round(6), FOLDER / name / f"{other}.csv")


for argument in sys.argv[1:]:
    keep(Path(argument))
for path, text in pages().items():
    write_text(path, text)
