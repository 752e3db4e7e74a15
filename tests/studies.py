"""Running tiny studies through the real command line, Snakemake and MLflow."""

import csv
import os
import re
import shutil
import socket
import subprocess
import sys
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import tiny
import yaml

from attriflow.cache.provenance import FORMAT_VERSION, Provenance, software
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


def taken_up(output):
    """The keys of the jobs that had their turn, whether or not they found anything to do."""
    return set(re.findall(r"^(\S+): (?:done in|unchanged|copied from)", output, re.MULTILINE))


@dataclass
class Study:
    folder: Path
    config: dict

    @classmethod
    def small(cls, folder, models, /, **changes):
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
        """With its model inside its own folder, so that the two move together."""
        folder.mkdir()
        shutil.copytree(tiny.text_folder(models, "llama"), folder / "model")
        return cls.small(folder, models, **merged({"models": {"llama": {"id": "./model"}}}, changes))

    def copied(self, folder, *left_behind):
        """As `cp -r` does it, with new times."""
        shutil.copytree(self.folder, folder, copy_function=shutil.copy, ignore=shutil.ignore_patterns(*left_behind))
        return Study(folder, deepcopy(self.config))

    def moved(self, folder):
        return Study(self.folder.rename(folder), self.config)

    @property
    def results(self):
        return self.folder / "results" / "study"

    def command(self, *arguments):
        (self.folder / "study.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        return [sys.executable, "-P", "-m", "attriflow", *map(str, arguments)]

    def attriflow(self, *arguments, succeeds=True, **environment):
        done = subprocess.run(
            self.command(*arguments), cwd=self.folder, env=os.environ | environment, capture_output=True, text=True
        )
        # Snakemake writes its progress and the line's end apart, so a job's line can land between them.
        output = re.sub(r"(%\) done)(?=\S)", r"\1\n", done.stdout + done.stderr)
        assert (done.returncode == 0) == succeeds and "Traceback" not in output, output
        return output

    def run(self, *options, **settings):
        """The keys of the jobs that ran, and the output."""
        output = self.attriflow("run", "study.yaml", "--cores", "2", *options, **settings)
        return set(re.findall(r"^(\S+): done in", output, re.MULTILINE)), output

    def waiting(self, *options):
        """The keys of the jobs that a dry run lists, once `check` has counted as many."""
        output = self.attriflow("run", "study.yaml", "--dry-run", "--quiet", "host", *options)
        keys = set(re.findall(r"^ +output: results/study/([^\s,]+)", output, re.MULTILINE))
        if not options:
            assert f"; {len(keys)} are still to run" in self.attriflow("check", "study.yaml")
        return keys

    def pages(self):
        return "".join((self.results / name).read_text() for name in ("report.html", "details.html"))

    def metrics(self):
        return pd.read_parquet(self.results / "metrics.parquet").query("metric != 'seconds'").reset_index(drop=True)

    def tracked(self, uri=None):
        client = store.client(uri or embedded_uri(self.folder / "results"))
        os.environ.pop("MLFLOW_TRACKING_URI", None)  # MLflow exports it, and the next study would track there.
        return client, client.search_runs([client.get_experiment_by_name("study").experiment_id])
