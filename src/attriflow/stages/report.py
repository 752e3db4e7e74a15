"""Gather what the report shows, and write it."""

from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.declarations.metric import Metric
from attriflow.files import write_json, write_text
from attriflow.report.content import Content, Sample
from attriflow.report.exports import read_csv
from attriflow.report.page import write_report
from attriflow.report.ranking import closing_text
from attriflow.report.robustness import findings
from attriflow.stages import result_files
from attriflow.stages.aggregate import Catalogue, aggregated
from attriflow.stages.running_job import RunningJob
from attriflow.study.config.study import Study
from attriflow.study.plan.jobs import TABLES
from attriflow.study.plan.stage_settings import SummarySettings

_SAMPLES_SHOWN = 4


@dataclass
class ReportInputs:
    tables: FinishedJob


def run(settings: SummarySettings, inputs: ReportInputs, job: RunningJob) -> None:
    stored = inputs.tables.read("metrics.json")
    catalogue = {dataset: {name: Metric(**fields) for name, fields in own.items()} for dataset, own in stored.items()}
    content = gather(settings, aggregated(job.root, inputs.tables), job.root, catalogue)
    write_report(content, job.published)
    write_text(job.out / "closing.txt", closing_text(content))
    write_json(job.out / "findings.json", findings(content))


def gather(settings: SummarySettings, finished: FinishedJobs, folder: Path, catalogue: Catalogue) -> Content:
    return Content(
        study=settings.study,
        finished=finished,
        tables={Path(name).stem: read_csv(folder / name) for name in TABLES if name.endswith(".csv")},
        metrics=catalogue,
        samples=samples_of(finished, settings.study),
        left_out=settings.left_out,
        is_rehearsal=settings.is_rehearsal,
    )


def samples_of(finished: FinishedJobs, study: Study) -> list[Sample]:
    """The first examples of the split under the first seed: fixed in advance, not picked by how they look."""
    samples: dict[tuple[str, str, str], Sample] = {}
    truths = cache(partial(_truths, finished, study))
    for job in finished.select("explain", seed=study.seeds[0]):
        if job.provenance.spec["rows"][0] == 0:
            for name, rows in islice(result_files.read_attributions(job.folder), _SAMPLES_SHOWN):
                key = (job.provenance.dataset, job.provenance.model, name)
                sample = samples.setdefault(key, Sample(*key, *truths(job.provenance.dataset)[name], {}))
                sample.explanations[job.provenance.method] = rows[0][2]
    return list(samples.values())


def _truths(finished: FinishedJobs, study: Study, dataset: str) -> dict[str, tuple[str | None, dict[str, str]]]:
    """Each test example's label, and its words in each reference."""
    (test,) = finished.select("prepare", dataset=dataset, split="test")
    labels = test.read("split.json")["labels"] if study.datasets[dataset].kind.has_classes else None
    jobs = finished.select("rationales", dataset=dataset)
    references = {job.provenance.reference: result_files.read_rationales(job.folder) for job in jobs}

    def words(record: Record) -> dict[str, str]:
        found = {
            name: _words(own[record.id], record.text or "") for name, own in references.items() if record.id in own
        }
        return {name: text for name, text in found.items() if text}

    return {record.id: (labels[record.label] if labels else None, words(record)) for record in test.examples()}


def _words(rationale: Rationale, text: str) -> str:
    graded = [f"{text[start:end]} ({score:.2g})" for start, end, score in rationale.graded or () if score]
    return ", ".join(rationale.ranked or graded or [text[start:end] for start, end in rationale.marked or ()])
