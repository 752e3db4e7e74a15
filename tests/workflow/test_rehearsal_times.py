"""A rehearsal multiplies a job's `compute_seconds` by the growth of its data, so they must hold no fixed cost."""

import io
import time

from peft import PeftModel
from studies import Study
from torch.optim import AdamW

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import read_provenance
from attriflow.models.running.text_model import TextModel
from attriflow.run.execution import run_stage
from attriflow.stages import calibrate, finetune, predict
from attriflow.stages.common import step_timer
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan


def test_the_first_step_of_each_training_counts_at_the_pace_of_the_others(monkeypatch):
    monkeypatch.setattr(step_timer, "perf_counter", iter([0, 100, 102, 104, 300, 302]).__next__)
    timer = step_timer.StepTimer()
    for done in (1, 2, 3, 1, 2):
        timer.note(done)
    assert timer.seconds == 10


def test_setting_a_model_up_is_not_timed_as_computing(tmp_path, models, monkeypatch):
    study = Study.small(tmp_path, models, methods=["dmdintel"])
    study.command()
    monkeypatch.chdir(tmp_path)
    plan = build_plan(load_config(tmp_path / "study.yaml"))
    study.run("--", *(plan.root / key for key, job in plan.jobs.items() if job.stage in ("prepare", "download_model")))
    hours_lost, clock, seen = [], time.perf_counter, []

    def slow_at_first(method):
        """The method, which now takes an hour at its first call on each object."""

        def slowed(self, *arguments, **options):
            if not any(self is earlier for earlier in seen):
                seen.append(self)
                hours_lost.append(3600)
            return method(self, *arguments, **options)

        return slowed

    for owner, name in ((TextModel, "settle_shortcuts"), (PeftModel, "__init__"), (AdamW, "step")):
        monkeypatch.setattr(owner, name, slow_at_first(getattr(owner, name)))
    for module in (time, step_timer):
        monkeypatch.setattr(module, "perf_counter", lambda: clock() + sum(hours_lost))
    for name, stage in {"finetune": finetune, "predict": predict, "calibrate": calibrate}.items():
        (job,) = plan.select(name)
        inputs = {
            name: [FinishedJob.checked(plan.root, plan.root / key) for key in job.needed_as(name)] for name in job.needs
        }
        hours_lost.clear()
        run_stage(stage, job.settings, inputs, plan.root, job.key, 1, io.StringIO())
        assert hours_lost and 0 < read_provenance(plan.root / job.key).compute_seconds < 3600, name
    assert read_provenance(plan.root / plan.select("finetune")[0].key).training_seconds > 0
