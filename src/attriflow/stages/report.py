"""Gather what the report shows, and write it."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from attriflow.files import write_text
from attriflow.metric import Metric
from attriflow.report.content import Content, Sample
from attriflow.report.exports import read_csv
from attriflow.report.page import write_report
from attriflow.report.ranking import closing_text
from attriflow.stages import results
from attriflow.stages.aggregate import Catalogue, aggregated
from attriflow.stages.runner import Run
from attriflow.study.finished import Finished, Result
from attriflow.study.jobs import TABLES
from attriflow.study.stage_settings import SummarySettings

_SAMPLES_SHOWN = 4


@dataclass
class ReportInputs:
    tables: Result


def run(settings: SummarySettings, inputs: ReportInputs, job: Run) -> None:
    stored = inputs.tables.read("metrics.json")
    catalogue = {dataset: {name: Metric(**fields) for name, fields in own.items()} for dataset, own in stored.items()}
    content = gather(settings, aggregated(job.root, inputs.tables), job.root, catalogue)
    write_report(content, job.published)
    write_text(job.out / "closing.txt", closing_text(content))


def gather(settings: SummarySettings, finished: Finished, folder: Path, catalogue: Catalogue) -> Content:
    return Content(
        study=settings.study,
        finished=finished,
        tables={Path(name).stem: read_csv(folder / name) for name in TABLES if name.endswith(".csv")},
        metrics=catalogue,
        samples=_samples(finished, settings.study.seeds[0]),
        left_out=settings.left_out,
        is_rehearsal=settings.is_rehearsal,
    )


def _samples(finished: Finished, seed: int) -> list[Sample]:
    """The first examples of the split under the first seed: fixed in advance, not picked by how they look."""
    samples: dict[tuple[str, str, str], Sample] = {}
    for job in finished.select("explain", seed=seed):
        if job.record.spec["rows"][0] == 0:
            for name, rows in islice(results.read_attributions(job.folder), _SAMPLES_SHOWN):
                key = (job.record.dataset, job.record.model, name)
                samples.setdefault(key, Sample(*key, {})).explanations[job.record.method] = rows[0][2]
    return list(samples.values())
