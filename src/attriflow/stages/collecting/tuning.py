"""Collecting what the calibrate jobs tried and chose into one table."""

import pandas as pd

from attriflow.cache.finished import FinishedJobs
from attriflow.methods.contracts import Calibration
from attriflow.secret_names import listed_options

_COLUMNS = ["dataset", "model", "seed", "method", "options", "metric", "value", "n_examples", "n_as_random", "chosen"]


def tuning_table(finished: FinishedJobs) -> pd.DataFrame:
    """The rows of `tuning.csv`: one for each data set, model, seed, tuned method and candidate."""
    rows = []
    for job in finished.select("calibrate"):
        calibration: Calibration = job.read("calibration.json")
        place = job.provenance.model_dump(include={"dataset", "model", "seed", "method"})
        for trial in calibration.get("trials", ()):
            rows.append(place | trial | {"options": listed_options(trial["options"]), "metric": calibration["metric"]})
    return pd.DataFrame(rows, columns=_COLUMNS)
