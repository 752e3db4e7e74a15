"""The results in an archive. The tables and the report are made anew from what it holds, and so hold nothing more."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from attriflow.cache.copies import UNNAMED_SOURCE
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.cache.opened import WITHHELD
from attriflow.cache.provenance import Provenance
from attriflow.files import sha256_file, write_text
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.report.content import Content, Sample
from attriflow.report.exports import read_csv, write_csv
from attriflow.report.page import write_report
from attriflow.results.archive.project import require_nameless
from attriflow.results.archive.scrubbing import Scrubber
from attriflow.results.archive.values import statistics_of, write_values
from attriflow.results.archive.wishes import ExportOptions
from attriflow.results.origins import Origins
from attriflow.results.study import TEXTS
from attriflow.stages import result_files
from attriflow.stages.measuring import design_of, measurements
from attriflow.stages.report import samples_of
from attriflow.study.config.study import Tracking
from attriflow.study.plan.stage_settings import SummarySettings

_VOCABULARIES = ("tokenizer.json", "vocab.json", "added_tokens.json")
"""These have common names among their tokens."""


@dataclass(frozen=True)
class _Scrubbed(FinishedJob):
    """A job as the archive's report sees it."""

    scrubber: Scrubber

    def read(self, name: str) -> Any:
        return self.scrubber.json(super().read(name))


@dataclass
class Recorded:
    """Writes them into `folder`."""

    folder: Path
    settings: SummarySettings
    finished: FinishedJobs
    scrubber: Scrubber
    wishes: ExportOptions
    altered: list[str]
    """The user's files in which a name, a path or a secret was replaced."""
    withheld: set[Path]
    """The files that plug-ins have read, and that stay out."""

    def write(self, tables: FinishedJob) -> Origins:
        self.folder.mkdir()
        self._write_tables(tables)
        if self.wishes.with_texts:
            self._write_texts()
        for job in self.finished.select("finetune") if self.wishes.with_weights else ():
            self._copy_weights(job)
        origins = self._origins(tables)
        origins.save(self.folder)
        self._write_report(origins)
        return origins

    def _write_tables(self, tables: FinishedJob) -> None:
        design, measured = design_of(self.settings, self.finished), measurements(self.settings, self.finished)
        write_values(self.folder, design, measured, self.scrubber)
        computed = statistics_of(self.folder).frames()
        for name in (name for name in tables.provenance.published if name.endswith(".csv")):
            if (table := computed.get(name.removesuffix(".csv"))) is not None:
                write_csv(table, self.folder / name)
            else:
                write_text(self.folder / name, self.scrubber.text((tables.folder.parent / name).read_text("utf-8")))

    def _write_texts(self) -> None:
        rows = []
        for job in self.finished.select("prepare"):
            labels, place = (
                job.read("split.json")["labels"],
                {"dataset": job.provenance.dataset, "split": job.provenance.split},
            )
            for record in job.examples():
                require_nameless(f"{record.id} {record.text}", f"The example '{record.id}'", self.scrubber)
                own = {"id": record.id, "label": labels[record.label], "text": record.text}
                rows.append({name: self.scrubber.text(value) for name, value in place.items()} | own)
        pq.write_table(pa.Table.from_pylist(rows), self.folder / TEXTS, compression="zstd")
        for job in self.finished.select("explain"):
            (copy := self.folder / self.scrubber.text(job.key)).mkdir(parents=True)
            explained = pq.read_table(job.folder / result_files.ATTRIBUTIONS)
            for name in ("method", "variant"):
                scrubbed = self.scrubber.table(explained.select([name]))[name]
                explained = explained.set_column(explained.column_names.index(name), name, scrubbed)
            details = [text and self.scrubber.without_secrets(text) for text in explained["details"].to_pylist()]
            at = explained.column_names.index("details")
            explained = explained.set_column(at, "details", pa.array(details, pa.string()))
            pq.write_table(explained, copy / result_files.ATTRIBUTIONS, compression="zstd")
            pq.write_table(
                self.scrubber.table(pq.read_table(job.folder / result_files.VALUES)), copy / result_files.VALUES
            )

    def _copy_weights(self, job: FinishedJob) -> None:
        for name in job.provenance.outputs:
            source, copy = job.folder / name, self.folder / self.scrubber.text(job.key) / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.suffix in (".json", ".md") and source.name not in _VOCABULARIES:
                write_text(copy, self.scrubber.text(source.read_text("utf-8")))
            else:
                shutil.copyfile(source, copy)

    def _origins(self, tables: FinishedJob) -> Origins:
        origins = Origins.of_study(tables.folder.parent, tables.provenance).model_copy(deep=True)
        for record in origins.jobs.values():
            record.reused_from = record.reused_from and UNNAMED_SOURCE
            record.data_files, record.read_from = None, []
            # The hash of a short key would confirm a guess at it.
            record.opened |= {name: WITHHELD for name in record.opened if Path(name).resolve() in self.withheld}
            if record.variables:
                record.variables = {name: digest and WITHHELD for name, digest in record.variables.items()}
            if self.wishes.anonymous:
                record.commit = None
            if self.wishes.anonymous or self.scrubber.secrets:
                self._forget_telling_hashes(record)
        origins.files = {file.name: sha256_file(file) for file in sorted(self.folder.iterdir()) if file.is_file()}
        return self.scrubber.model(origins)

    def _forget_telling_hashes(self, record: Provenance) -> None:
        """The hash of a file that had a name, a path or a secret in it would confirm a guess at that."""
        record.portion, record.inputs, record.published = None, {}, {}
        record.method_code = []
        if record.stage not in ("prepare", "rationales"):
            record.outputs = {name: one for name, one in record.outputs.items() if name.endswith(".safetensors")}
        altered = {Path(place).name for place in self.altered}
        record.opened = {
            name: one for name, one in record.opened.items() if self.scrubber.text(Path(name).name) not in altered
        }
        has_altered_code = any(name.endswith(".py") for name in altered)
        if record.stage in ("explain", "evaluate") and self._is_plugins(record) and has_altered_code:
            record.spec.pop("code")

    def _is_plugins(self, record: Provenance) -> bool:
        entry = METHODS.get(record.spec["method"]) if record.stage == "explain" else METRICS.get(record.spec["metric"])
        return entry.plugin is not None

    def _write_report(self, origins: Origins) -> None:
        keys = {key: self.scrubber.text(key) for key in self.finished.by_key}
        jobs = [
            _Scrubbed(keys[key], job.folder, origins.jobs[keys[key]], self.scrubber)
            for key, job in self.finished.by_key.items()
        ]
        samples = samples_of(self.finished, self.settings.study) if self.wishes.with_texts else []
        content = Content(
            study=self.scrubber.model(self.settings.study.model_copy(update={"tracking": Tracking()})),
            finished=FinishedJobs(jobs),
            tables={file.stem: read_csv(file) for file in self.folder.glob("*.csv")},
            metrics=origins.metrics,
            samples=list(map(self._renamed, samples)),
            left_out=list(map(self.scrubber.text, self.settings.left_out)),
            is_rehearsal=self.settings.is_rehearsal,
        )
        write_report(content, self.folder)
        for picture in self.folder.glob("figures/*.png"):
            picture.unlink()  # The page has them, and the PDFs stay.

    def _renamed(self, sample: Sample) -> Sample:
        new = self.scrubber.text
        return replace(
            sample,
            dataset=new(sample.dataset),
            model=new(sample.model),
            rationales={new(name): words for name, words in sample.rationales.items()},
            explanations={new(name): explanation for name, explanation in sample.explanations.items()},
        )
