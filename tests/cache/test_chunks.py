"""Which saved chunks a job may go on from. A made-up stage runs through the code that runs every real one."""

import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from studies import write_record

from attriflow.cache import chunks, provenance
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.finished import FinishedJob
from attriflow.cache.job import StageSettings
from attriflow.cache.provenance import hash_outputs, read_provenance
from attriflow.errors import AttriflowError
from attriflow.run import execution
from attriflow.run.activity import Activity
from attriflow.stages.common.chunking import CHUNK_SECONDS, in_chunks
from attriflow.stages.common.running_job import RunningJob

EXAMPLES = list(range(7))


class CountSettings(StageSettings):
    stage: str = "count"
    option: int = 1


@dataclass
class Inputs:
    explanations: list[FinishedJob]


class Counting:
    """A job that lists seven examples in steps of two. Each example takes it 100 seconds, or so it notes."""

    def __init__(self, root):
        self.root, self.settings, self.threads, self.computed = root, CountSettings(), 1, []
        self.write_source("first")

    def write_source(self, text):
        (folder := self.root / "source").mkdir(parents=True, exist_ok=True)
        (folder / "provenance.json").unlink(missing_ok=True)
        (folder / "text").write_text(text)
        write_record(folder, outputs=hash_outputs(folder), spec={"code": "abc"})

    def attempt(self, before_example=lambda example: None):
        self.computed = []

        def run(settings: CountSettings, inputs: Inputs, job: RunningJob):
            def write(folder, steps):
                examples = [example for step in steps for example in EXAMPLES[step]]
                for example in examples:
                    before_example(example)
                    self.computed.append(example)
                    job.facts.compute_seconds += 100
                    if example == 0:
                        job.facts.method_code = ["abc"]
                    job.warn(f"about {example}")
                (folder / "examples.json").write_text(json.dumps(examples))

            folders = in_chunks(job, len(EXAMPLES), 2, write)
            assert [n for folder in folders for n in json.loads((folder / "examples.json").read_text())] == EXAMPLES

        inputs = {"explanations": [FinishedJob.checked(self.root, self.root / "source")]}
        execution.run_stage(SimpleNamespace(run=run), self.settings, inputs, self.root, "job", self.threads, sys.stderr)

    def interrupt_at(self, last):
        def stop(example):
            if example == last:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.attempt(stop)

    def saved(self):
        return sorted(self.root.glob("checkpoints/*/*"))


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv(CHUNK_SECONDS, "0")
    monkeypatch.setattr(provenance, "_commit", lambda: None)  # Asking git takes longer than all the rest.
    return Counting(tmp_path / "study")


def test_a_job_goes_on_from_its_last_chunk_and_keeps_what_earlier_attempts_noted(job):
    job.interrupt_at(3)
    record = json.loads((file := job.saved()[0] / "chunk.json").read_text())
    record["provenance"]["peak_memory_mb"] = 10**6
    file.write_text(json.dumps(record))
    job.interrupt_at(5)
    assert job.computed == [2, 3, 4]
    job.attempt()
    assert job.computed == [4, 5, 6] and not list(job.root.glob("checkpoints/*"))
    noted = read_provenance(job.root / "job")
    assert noted.warnings == [f"about {n}" for n in EXAMPLES] and noted.method_code == ["abc"]
    assert noted.compute_seconds == 700 and 400 < noted.seconds < 460 and noted.peak_memory_mb == 10**6


CHANGES = {
    "'option' has changed": lambda job, patch: patch.setattr(job, "settings", CountSettings(option=2)),
    "its input source has changed": lambda job, patch: job.write_source("second"),
    "its code has changed": lambda job, patch: patch.setattr(CountSettings, "costly_code", lambda _: ("stages.rank",)),
    "the version of torch": lambda job, patch: patch.setattr(chunks, "installed_version", lambda _: "0"),
    "other hardware": lambda job, patch: patch.setattr(provenance, "_processor", lambda: "Z80"),
    "1 thread": lambda job, patch: patch.setattr(job, "threads", 2),
    "forced": lambda job, patch: Activity(job.root).begin([], {}, {"job"}),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_chunks_that_are_out_of_date_are_deleted_and_not_used(job, reason, monkeypatch, capsys):
    job.interrupt_at(5)
    CHANGES[reason](job, monkeypatch)
    job.interrupt_at(1)
    assert job.computed == [0] and not job.saved() and reason in capsys.readouterr().out


@pytest.mark.parametrize("file", ["examples.json", "chunk.json"])
def test_a_damaged_chunk_and_those_after_it_are_computed_again(job, file):
    job.interrupt_at(6)
    (job.saved()[1] / file).write_text("[2")
    job.interrupt_at(3)
    assert job.computed == [2] and len(job.saved()) == 1


def test_no_chunk_is_saved_once_a_file_that_the_job_reads_is_edited(job, tmp_path):
    (file := tmp_path / "plugin.txt").write_text("first")
    job.settings = CountSettings(reads={str(file): FileHashes(job.root).of_content(str(file))})
    with pytest.raises(AttriflowError, match="has changed since this run began"):
        job.attempt(lambda example: example == 2 and file.write_text("second"))
    assert len(job.saved()) == 1


def test_a_short_job_saves_nothing(job, monkeypatch):
    monkeypatch.delenv(CHUNK_SECONDS)
    job.interrupt_at(6)
    assert not (job.root / "checkpoints").exists()


def test_a_bad_number_of_seconds_is_named(job, monkeypatch):
    monkeypatch.setenv(CHUNK_SECONDS, "soon")
    with pytest.raises(AttriflowError, match=f"{CHUNK_SECONDS} is 'soon'"):
        job.attempt()
