"""`python -m findings [CONFIG ...]` keeps those finished studies' results here, and writes the pages anew."""

import argparse
import sys
from pathlib import Path

import pandas as pd

from attriflow import AttriflowError, load_study
from attriflow.cli import main as attriflow
from attriflow.files import write_text
from attriflow.report.exports import read_csv, write_csv
from attriflow.results.comparing.table import PLACE
from attriflow.study.config.loading import load_config
from findings.kept import FOLDER
from findings.pages import pages

_CLAIM_COLUMNS = [
    *("claim_id", "dataset", "model", "class", "method", "metric", "measured", "ours", "ci_low", "ci_high"),
    *("verdict", "flag", "examples_needed", "seeds_needed", "judged_under"),
    *("robustness", "depends_on", "weakened_by", "instead"),
]
_IMAGE_METRICS = ["faithfulness_correlation", "patch_deletion"]
_DIAGNOSTICS = ["path_gradients", "path_residual", "reconstruction_error/noise_projected", "discarded_share"]


def keep(config: Path) -> None:
    """`export` refuses a study that is out of date."""
    name = load_config(config).name
    if attriflow(["export", str(config), "--output", str(FOLDER / name / "means.csv")]):
        sys.exit(1)
    results = Path("results", name)
    study = load_study(results)
    tables = {other: study.table(other) for other in ("models", "published", "flags")}
    if tables["published"]["ours"].isna().all():  # The paper's models were not run.
        tables["published"] = pd.DataFrame()
    tables["claims"] = study.table("claims").query("verdict != 'not tested'")[_CLAIM_COLUMNS]
    standing = study.table("robustness").query("about == 'winner' or (about == 'verdict' and robustness == 'depends')")
    tables["robustness"] = standing[[*PLACE, "about", "finding", "robustness", "depends_on", "instead"]]
    pairs = study.table("robustness").query("about == 'pair' and metric in @_IMAGE_METRICS")
    tables["pairs"] = pairs[[*PLACE, "against", "finding", "robustness", "depends_on", "weakened_by", "instead"]]
    alternatives = study.table("alternatives")
    tables["baselines"] = alternatives[alternatives["alternative"].astype(str).str.startswith("perturb_baseline")]
    whole = study.summary[(study.summary["variant"] == "main") & (study.summary["class"] == "all")]
    tables["diagnostics"] = whole[whole["metric"].isin(_DIAGNOSTICS)][[*PLACE, "mean", "ci_low", "ci_high"]]
    synthetic = [read_csv(path) for path in sorted(results.glob("synthetic/*/summary.csv"))]
    tables["synthetic"] = pd.concat(synthetic or [pd.DataFrame()])
    for other, rows in tables.items():
        (FOLDER / name / f"{other}.csv").unlink(missing_ok=True)
        if len(rows):
            write_csv(rows.round(6), FOLDER / name / f"{other}.csv")


parser = argparse.ArgumentParser("python -m findings", description=__doc__)
parser.add_argument("configs", nargs="*", type=Path, metavar="CONFIG")
try:
    for config in parser.parse_args().configs:
        keep(config)
except AttriflowError as error:
    sys.exit(str(error))
for path, text in pages().items():
    write_text(path, text)
