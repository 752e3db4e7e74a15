"""Write the results page, its figure and the README's findings from the tables in findings/.

Each CONFIG names a finished study, whose tables are first copied into findings/.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from attriflow import AttriflowError, load_study
from attriflow.cli import main as attriflow
from attriflow.files import write_text
from attriflow.report.csv_files import read_csv, write_csv
from attriflow.results.comparing.table import PLACE
from attriflow.study.config.loading import load_config
from findings.kept import FOLDER
from findings.pages import pages

_CLAIM_COLUMNS = [
    *("claim_id", "dataset", "model", "class", "method", "metric", "measured", "ours", "ci_low", "ci_high"),
    *("verdict", "flag", "examples_needed", "seeds_needed", "judged_under"),
    *("robustness", "depends_on", "weakened_by", "instead"),
]
_METRICS_WITH_PAIRS = [
    *("faithfulness_correlation", "patch_deletion", "removal_error", "deletion_aopc", "spearman/naive_bayes"),
    *("auprc/human", "comprehensiveness", "recall_at_10/open", "recall_cut_first_at_10/open"),
    *("matched_at_10/human", "recall_at_10/human", "recall_cut_first_at_10/human"),
]
"""The metrics for which the page compares methods with each other, and not only with the controls."""
_METRICS_WITH_VARIANTS = [
    *("auprc/human", "recall_at_10/human", "recall_at_10/open", "recall_at_1/planted", "accuracy_drop_at_10"),
    *(f"reconstruction_error/{kind}" for kind in ("projected", "exact", "noise_projected", "noise_exact")),
]
"""The metrics for which the page shows each variant of a method, and not only the one chosen on validation texts."""
_ESTIMATE = ["mean", "ci_low", "ci_high"]
_DIAGNOSTICS = ["path_gradients", "path_residual", "discarded_share", "seconds"]


def keep_tables(config: Path) -> None:
    """Copy the tables that the pages need from a finished study into findings/<the study's name>/.

    The program exits if the study is out of date, because `attriflow export` refuses such a study.
    """
    name = load_config(config).name
    if attriflow(["export", str(config), "--output", str(FOLDER / name / "means.csv")]):
        sys.exit(1)
    results = Path("results", name)
    study = load_study(results)
    tables = {table: study.table(table) for table in ("models", "published", "flags", "tuning")}
    if tables["published"]["ours"].isna().all():  # The paper's models were not run.
        tables["published"] = pd.DataFrame()
    tables["claims"] = study.table("claims").query("verdict != 'not tested'")[_CLAIM_COLUMNS]
    robustness = study.table("robustness").query(
        "about == 'winner' or (about == 'verdict' and robustness == 'depends')"
    )
    tables["robustness"] = robustness[[*PLACE, "about", "finding", "robustness", "depends_on", "instead"]]
    pairs = study.table("robustness").query("about == 'pair' and metric in @_METRICS_WITH_PAIRS")
    tables["pairs"] = pairs[[*PLACE, "against", "finding", "robustness", "depends_on", "weakened_by", "instead"]]
    alternatives = study.table("alternatives")
    tables["baselines"] = alternatives[alternatives["alternative"].astype(str).str.startswith("perturb_baseline")]
    overall = study.summary[study.summary["class"] == "all"]
    tables["diagnostics"] = overall.query("variant == 'main' and metric in @_DIAGNOSTICS")[[*PLACE, *_ESTIMATE]]
    variants = overall.query("variant != 'main' and metric in @_METRICS_WITH_VARIANTS")
    tables["variants"] = variants[[*PLACE, "variant", *_ESTIMATE]]
    tables["references"] = study.table("references").dropna(subset="against")
    synthetic = [read_csv(path) for path in sorted(results.glob("synthetic/*/summary.csv"))]
    tables["synthetic"] = pd.concat(synthetic or [pd.DataFrame()])
    for table, rows in tables.items():
        (FOLDER / name / f"{table}.csv").unlink(missing_ok=True)
        if len(rows):
            write_csv(rows.round(6), FOLDER / name / f"{table}.csv")


parser = argparse.ArgumentParser("python -m findings", description=__doc__)
parser.add_argument("configs", nargs="*", type=Path, metavar="CONFIG")
try:
    for config in parser.parse_args().configs:
        keep_tables(config)
except AttriflowError as error:
    sys.exit(str(error))
for path, text in pages().items():
    write_text(path, text)
