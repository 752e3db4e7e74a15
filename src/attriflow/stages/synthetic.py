"""The stage that runs one of the SLALOM paper's experiments on synthetic data, once with each seed."""

import pandas as pd

from attriflow.analysis.intervals import t_interval
from attriflow.methods.slalom.synthetic import EXPERIMENTS, range_of
from attriflow.stages.common.running_job import NoInputs, RunningJob
from attriflow.stages.common.step_timer import StepTimer
from attriflow.study.plan.stage_settings import SyntheticSettings


def run(settings: SyntheticSettings, inputs: NoInputs, job: RunningJob) -> None:
    experiment = EXPERIMENTS[settings.at.experiment]
    seeds = settings.seeds
    rows, timer = [], StepTimer()
    with job.computing():
        for done, seed in enumerate(seeds, 1):
            rows += [(seed, *result) for result in experiment(seed, settings.steps, timer.note)]
            job.progress(done, len(seeds))
    job.facts.training_seconds = timer.seconds
    values = pd.DataFrame(rows, columns=["seed", "model", "metric", "value"])
    values.to_csv(job.out / "values.csv", index=False)
    summary = []
    for (model, metric), group in values.groupby(["model", "metric"], sort=False):
        estimate = t_interval(group["value"].to_numpy()).within(range_of(str(metric)))
        summary.append((model, metric, estimate.mean, estimate.low, estimate.high, len(group)))
    table = pd.DataFrame(summary, columns=["model", "metric", "mean", "ci_low", "ci_high", "n_seeds"])
    table.to_csv(job.out / "summary.csv", index=False)
    job.say("\n" + table.to_string(index=False, float_format="%.3f"))
