"""Running tiny studies through the command line, Snakemake and MLflow."""

import csv
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import forks
import pandas as pd
import tiny
import yaml

from attriflow.cache.provenance import FORMAT_VERSION, PROVENANCE_FILE, Provenance, find_provenance, software
from attriflow.run import workflow_folder
from attriflow.study.config.loading import merged
from attriflow.study.config.store_address import embedded_uri
from attriflow.tracking import store

ROOT = workflow_folder()
ACL = r"""\documentclass[11pt,twocolumn]{article}
\usepackage[a4paper,margin=2.5cm,columnsep=0.6cm]{geometry}
\usepackage{times,booktabs,graphicx,xcolor}
\begin{document}
%s
\end{document}
"""
PRINT_WAITING_JOBS = """
from pathlib import Path

from attriflow.run.planning import assess_study
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan

plan = build_plan(load_config(Path("study.yaml")))
state = assess_study(plan)
for key in [job.key for job in plan.upstream("tracking") if state.must_run(job.key)]:
    print("waiting:", key)
"""


def doc_example(page, language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


def compile_at_acl_width(texts, folder):
    (folder / "paper.tex").write_text(ACL % "\\clearpage\n".join(texts))
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0 and "Overfull" not in done.stdout and "too large" not in done.stdout, done.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_record(folder, **fields):
    blank = {"format_version": FORMAT_VERSION, "stage": "", "spec": {}, "inputs": {}, "outputs": {}, "published": {}}
    Provenance(**blank | software() | {"threads": 1, "started": 0, "seconds": 0, "peak_memory_mb": 0} | fields).save(
        folder
    )


@dataclass
class Study:
    """A project's folder and its config, which each command first writes to `study.yaml`."""

    folder: Path
    config: dict
    starts_python: bool = False
    """Whether each command starts a real interpreter, as a user's does. Otherwise it is forked, which is quicker."""

    @classmethod
    def small(cls, folder, models, /, **changes):
        """A study that fine-tunes a tiny Llama and explains six reviews. `changes` are merged into its config."""
        with (folder / "data.csv").open("w", newline="") as stream:
            writer = csv.DictWriter(stream, ["id", "text", "label", "why"])
            writer.writeheader()
            writer.writerows(tiny.reviews(60))
        data = {
            "path": "data.csv",
            "labels": tiny.LABELS,
            "prompt": tiny.PROMPT,
            "test": 6,
            "columns": {"rationale": "why"},
        }
        model = {"id": str(tiny.text_folder(models, "llama")), "finetune": {"epochs": 3, "learning_rate": 0.01}}
        config = {
            "datasets": {"d": data},
            "models": {"llama": model},
            "methods": ["omenn"],
            "metrics": ["faithfulness"],
        }
        return cls(folder, merged(config | {"device": "cpu", "calibration_texts": 3}, changes))

    @classmethod
    def self_contained(cls, folder, models, /, **changes):
        """A small study with its model inside its folder, so that the two move together."""
        folder.mkdir()
        shutil.copytree(tiny.text_folder(models, "llama"), folder / "model")
        return cls.small(folder, models, **merged({"models": {"llama": {"id": "./model"}}}, changes))

    def copied(self, folder, *left_behind):
        """Copy the project with new file times, as `cp -r` does, less the files that match `left_behind`."""
        shutil.copytree(self.folder, folder, copy_function=shutil.copy, ignore=shutil.ignore_patterns(*left_behind))
        return Study(folder, deepcopy(self.config))

    def moved(self, folder):
        return Study(self.folder.rename(folder), self.config)

    @property
    def results(self):
        return self.folder / "results" / "study"

    def command(self, *arguments):
        """Write `study.yaml`, and return the command line of `attriflow` with these arguments."""
        (self.folder / "study.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        return [sys.executable, "-P", "-m", "attriflow", *map(str, arguments)]

    def attriflow(self, *arguments, succeeds=True, **environment):
        """Run a command in the project's folder, and return all that it printed."""
        return self._output_of(self.command(*arguments), succeeds, environment)

    def run(self, *options, **settings):
        """Run the study. Returns the keys of the jobs that computed their result, and the output."""
        started = time.time()
        output = self.attriflow("run", "study.yaml", "--cores", "2", *options, **settings)
        return self.computed_since(started), output

    def computed_since(self, started):
        """The keys of the jobs whose records say that they began after this time, and were not copied."""
        keys = set()
        for root in self.folder.glob("results/[!.]*/"):
            for file in root.glob(f"[!.]*/**/{PROVENANCE_FILE}"):
                record = find_provenance(file.parent)
                if record and record.started >= started and not record.reused_from:
                    keys.add(file.parent.relative_to(root).as_posix())
        return keys

    def waiting(self, *options, **environment):
        """The keys of the jobs that the planner would run. Given Snakemake's options, a dry run is asked."""
        if options:
            return self.dry_run(*options, **environment)
        self.command()
        # Not in the test's process, where the study's plug-ins and their modules would stay loaded.
        output = self._output_of([sys.executable, "-P", "-c", PRINT_WAITING_JOBS], True, environment)
        return set(re.findall(r"^waiting: (.*)", output, re.MULTILINE))

    def dry_run(self, *options, **environment):
        """The keys of the jobs that Snakemake's dry run lists."""
        output = self.attriflow("run", "study.yaml", "--dry-run", "--quiet", "host", *options, **environment)
        return set(re.findall(r"^ +output: results/study/([^\s,]+)", output, re.MULTILINE))

    def _output_of(self, command, succeeds, environment):
        place = {"cwd": self.folder, "env": os.environ | environment}
        if self.starts_python:
            done = subprocess.run(command, **place, capture_output=True, text=True)
        else:
            done = forks.run(command, **place)
        output = done.stdout + done.stderr
        assert (done.returncode == 0) == succeeds and "Traceback" not in output, output
        return output

    def pages(self):
        return "".join((self.results / name).read_text() for name in ("report.html", "details.html"))

    def metrics(self):
        return pd.read_parquet(self.results / "metrics.parquet").query("metric != 'seconds'").reset_index(drop=True)

    def tracked(self, uri=None):
        client = store.client(uri or embedded_uri(self.folder / "results"))
        os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow exports it, and the next study would track there.
        return client, client.search_runs([client.get_experiment_by_name("study").experiment_id])
