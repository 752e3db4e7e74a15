"""The stage that writes the report's pages, its figures and LaTeX tables, and the summary for the terminal."""

from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.declarations.metric import Metric
from attriflow.files import write_json, write_text
from attriflow.metrics.values import has_failed
from attriflow.report.content import Content, Sample
from attriflow.report.csv_files import read_csv
from attriflow.report.example_page import write_example_page
from attriflow.report.pages import write_report
from attriflow.report.robustness import finding_tags
from attriflow.report.sentences import closing_text
from attriflow.stages.aggregate import Catalogue, aggregated_jobs
from attriflow.stages.collecting.example_runs import read_example_runs
from attriflow.stages.common import result_files
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.config.study import Study
from attriflow.study.plan.stage_settings import SummarySettings
from attriflow.study.plan.study_plan import TABLES

_SAMPLES_SHOWN = 4


@dataclass
class ReportInputs:
    tables: FinishedJob


def run(settings: SummarySettings, inputs: ReportInputs, job: RunningJob) -> None:
    stored = inputs.tables.read("metrics.json")
    catalogue = {
        dataset: {name: Metric(**fields) for name, fields in metrics.items()} for dataset, metrics in stored.items()
    }
    content = gather_content(settings, aggregated_jobs(job.root, inputs.tables), job.root, catalogue)
    write_report(content, job.published)
    write_examples(content, job.root, job.published)
    write_text(job.out / "closing.txt", closing_text(content))
    write_json(job.out / "findings.json", finding_tags(content))


def gather_content(settings: SummarySettings, finished: FinishedJobs, folder: Path, catalogue: Catalogue) -> Content:
    """Collect all that the report is made from, including the CSV tables in `folder`."""
    return Content(
        study=settings.study,
        finished=finished,
        tables={Path(name).stem: read_csv(folder / name) for name in TABLES if name.endswith(".csv")},
        metrics=catalogue,
        samples=read_samples(finished, settings.study),
        left_out=settings.left_out,
        is_rehearsal=settings.is_rehearsal,
    )


def write_examples(content: Content, tables: Path, folder: Path) -> None:
    """Write the example page into `folder`. `tables` is the folder that holds the study's `metrics.parquet`."""
    notices = []
    if content.is_rehearsal:
        notices.append("This is a rehearsal, on a handful of examples and barely trained models.")
    if len(content.tables["missing"]):
        notices.append("This study is incomplete, so some examples, methods or metrics are missing.")
    runs = list(read_example_runs(content, tables / "metrics.parquet"))
    write_example_page(folder, content.study.name, runs, content.study.evaluation.rank_by == "magnitude", notices)


def read_samples(finished: FinishedJobs, study: Study) -> list[Sample]:
    """The examples that the report shows, with all methods' explanations of them.

    They are the first of the test split under the first seed, so that nobody picks them by how they look.
    """
    samples: dict[tuple[str, str, str], Sample] = {}
    labels_and_rationales = cache(partial(_labels_and_rationales, finished, study))
    for job in finished.select("explain", seed=study.seeds[0]):
        is_first_shard = job.provenance.spec["rows"][0] == 0
        if not is_first_shard:
            continue
        dataset, model = job.provenance.dataset, job.provenance.model
        for example_id, rows in islice(result_files.read_attributions(job.folder), _SAMPLES_SHOWN):
            label, rationales = labels_and_rationales(dataset)[example_id]
            key = dataset, model, example_id
            sample = samples.setdefault(key, Sample(*key, label, rationales, explanations={}))
            _, _, explanation = rows[0]
            if not has_failed(explanation.scores):
                sample.explanations[job.provenance.method] = explanation
    return list(samples.values())


def _labels_and_rationales(
    finished: FinishedJobs, study: Study, dataset: str
) -> dict[str, tuple[str | None, dict[str, str]]]:
    """Map each test example's id to (its label, {source of rationales: the words that it says matter}).

    The label is None if the task has no classes.
    """
    (test,) = finished.select("prepare", dataset=dataset, split="test")
    labels = test.read("split.json")["labels"] if study.datasets[dataset].kind.has_classes else None
    jobs = finished.select("rationales", dataset=dataset)
    references = {job.provenance.reference: result_files.read_rationales(job.folder) for job in jobs}

    def words(record: Record) -> dict[str, str]:
        texts = {
            name: _rationale_as_text(rationales[record.id], record.text or "")
            for name, rationales in references.items()
            if record.id in rationales
        }
        return {name: text for name, text in texts.items() if text}

    return {record.id: (labels[record.label] if labels else None, words(record)) for record in test.examples()}


def _rationale_as_text(rationale: Rationale, text: str) -> str:
    """The words of `text` that a rationale picks, joined by commas. Graded words read like `good (0.8), plot (0.2)`."""
    graded = [f"{text[start:end]} ({score:.2g})" for start, end, score in rationale.graded or () if score]
    return ", ".join(rationale.ranked or graded or [text[start:end] for start, end in rationale.marked or ()])
