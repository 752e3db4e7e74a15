"""Writing the results into an archive's `recorded/` folder.

Private paths, secrets and any names of the author are first replaced in the per-example values ("scrubbing"). The
statistics and the report are then made anew from those values, so that they reveal nothing more.
"""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from attriflow.cache.copies import UNNAMED_SOURCE
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.cache.provenance import Provenance
from attriflow.cache.reads.plugin_files import WITHHELD
from attriflow.files import sha256_file, write_json, write_text
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.report.content import Content, Sample
from attriflow.report.csv_files import read_csv, write_csv
from attriflow.report.pages import write_report
from attriflow.results.archive.layout import ExportOptions
from attriflow.results.archive.project import require_no_name
from attriflow.results.archive.scrubbing import Scrubber
from attriflow.results.archive.values import compute_statistics, write_values
from attriflow.results.origins import Origins
from attriflow.results.study import TEXTS
from attriflow.stages.collecting.design import read_design
from attriflow.stages.collecting.measurements import read_measurements
from attriflow.stages.common import result_files
from attriflow.stages.report import read_samples, write_examples
from attriflow.study.config.study import Tracking
from attriflow.study.plan.stage_settings import SummarySettings

_VOCABULARIES = ("tokenizer.json", "vocab.json", "added_tokens.json")
"""The tokenizer files that are copied unaltered, since a token can be spelt like the author's name."""


@dataclass(frozen=True)
class _ScrubbedJob(FinishedJob):
    """A finished job whose `read` replaces private paths, names and secrets, for making the archive's report."""

    scrubber: Scrubber

    def read(self, name: str) -> Any:
        return self.scrubber.json(super().read(name))


@dataclass
class ResultsWriter:
    """Writes a study's per-example values, tables, `origins.json` and report into `folder`, a part of an archive.

    On request it adds the texts, the explanations and the trained weights.
    """

    folder: Path
    settings: SummarySettings
    finished: FinishedJobs
    scrubber: Scrubber
    options: ExportOptions
    altered: list[str]
    """The user's files in which a name, a path or a secret was replaced."""
    withheld: set[Path]
    """The files that plug-ins have read, and that stay out of the archive."""

    def write(self, tables: FinishedJob) -> Origins:
        """Write all results, and return the content of `origins.json`. `tables` is the job that made the tables."""
        self.folder.mkdir()
        self._write_tables(tables)
        if self.options.with_texts:
            self._write_texts()
            self._write_explanations()
            for job in self.finished.select("rationales"):
                stored = {"rationales": job.read("reference.json")["rationales"]}
                write_json(self.folder / self.scrubber.text(job.key) / "reference.json", stored)
        if self.options.with_weights:
            for job in self.finished.select("finetune"):
                self._copy_weights(job)
        origins = self._origins(tables)
        origins.save(self.folder)
        self._write_report(origins)
        return origins

    def _write_tables(self, tables: FinishedJob) -> None:
        """Write the per-example values, and compute the CSV tables of statistics anew from them.

        The other CSV tables, such as `models.csv`, are copied with private paths, names and secrets replaced.
        """
        design = read_design(self.settings, self.finished)
        if not self.options.with_texts:
            design = design.without_column_values()
        write_values(self.folder, design, read_measurements(self.settings, self.finished), self.scrubber)
        computed = compute_statistics(self.folder).frames()
        for name in tables.provenance.published:
            if not name.endswith(".csv"):
                continue
            if (table := computed.get(name.removesuffix(".csv"))) is not None:
                write_csv(table, self.folder / name)
            else:
                write_text(self.folder / name, self.scrubber.text((tables.folder.parent / name).read_text("utf-8")))

    def _write_texts(self) -> None:
        """Write the text and the label of every example of every split into one table."""
        rows = []
        for job in self.finished.select("prepare"):
            labels = job.read("split.json")["labels"]
            dataset, split = self.scrubber.text(job.provenance.dataset), self.scrubber.text(job.provenance.split)
            for record in job.examples():
                require_no_name(f"{record.id} {record.text}", f"The example '{record.id}'", self.scrubber)
                example = {"id": record.id, "label": labels[record.label], "text": record.text}
                example |= {"field_names": record.parts.names, "field_texts": record.parts.texts}
                rows.append({"dataset": dataset, "split": split} | example)
        pq.write_table(pa.Table.from_pylist(rows), self.folder / TEXTS, compression="zstd")

    def _write_explanations(self) -> None:
        """Copy each explain job's Parquet files of explanations and diagnostics into the archive.

        Private paths, secrets and the author's names are replaced in the job's folder path, in the columns `method`,
        `variant` and `details`, and in the diagnostics' text columns.
        """
        for job in self.finished.select("explain"):
            copy = self.folder / self.scrubber.text(job.key)
            copy.mkdir(parents=True)
            explained = pq.read_table(job.folder / result_files.ATTRIBUTIONS)
            for name in ("method", "variant"):
                scrubbed = self.scrubber.table(explained.select([name]))[name]
                explained = explained.set_column(explained.column_names.index(name), name, scrubbed)
            details = [json.dumps(self.scrubber.json(json.loads(text))) for text in explained["details"].to_pylist()]
            index = explained.column_names.index("details")
            explained = explained.set_column(index, "details", pa.array(details, pa.string()))
            pq.write_table(explained, copy / result_files.ATTRIBUTIONS, compression="zstd")
            values = pq.read_table(job.folder / result_files.VALUES)
            pq.write_table(self.scrubber.table(values), copy / result_files.VALUES)

    def _copy_weights(self, job: FinishedJob) -> None:
        for name in job.provenance.outputs:
            source = job.folder / name
            copy = self.folder / self.scrubber.text(job.key) / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.suffix in (".json", ".md") and source.name not in _VOCABULARIES:
                write_text(copy, self.scrubber.text(source.read_text("utf-8")))
            else:
                shutil.copyfile(source, copy)

    def _origins(self, tables: FinishedJob) -> Origins:
        """The content of `origins.json`, without paths and hashes that could reveal the author or a secret."""
        origins = Origins.of_study(tables.folder.parent, tables.provenance).model_copy(deep=True)
        for record in origins.jobs.values():
            record.reused_from = UNNAMED_SOURCE if record.reused_from else None
            record.data_files = None
            record.read_from = []
            # The hash of a short key would confirm a guess at it.
            record.opened |= {name: WITHHELD for name in record.opened if Path(name).resolve() in self.withheld}
            if record.variables:
                record.variables = {name: WITHHELD if digest else None for name, digest in record.variables.items()}
            if self.options.anonymous:
                record.commit = None
            if self.options.anonymous or self.scrubber.secrets:
                self._drop_revealing_hashes(record)
        origins.files = {file.name: sha256_file(file) for file in sorted(self.folder.iterdir()) if file.is_file()}
        return self.scrubber.model(origins)

    def _drop_revealing_hashes(self, record: Provenance) -> None:
        """Remove from a job's provenance the hashes of files that may have held a name, a path or a secret.

        With such a hash, a reader could confirm a guess at what was taken out.
        """
        record.portion = None
        record.inputs = {}
        record.published = {}
        record.method_code = []
        if record.stage not in ("prepare", "rationales"):
            record.outputs = {name: digest for name, digest in record.outputs.items() if name.endswith(".safetensors")}
        altered = {Path(place).name for place in self.altered}
        record.opened = {
            name: digest for name, digest in record.opened.items() if self.scrubber.text(Path(name).name) not in altered
        }
        has_altered_code = any(name.endswith(".py") for name in altered)
        if record.stage == "calibrate" and record.has_plugins and has_altered_code:
            record.spec.pop("code")
        if record.stage in ("explain", "evaluate") and self._runs_a_plugin(record) and has_altered_code:
            record.spec.pop("code")

    def _runs_a_plugin(self, record: Provenance) -> bool:
        entry = METHODS.get(record.spec["method"]) if record.stage == "explain" else METRICS.get(record.spec["metric"])
        return entry.plugin is not None

    def _write_report(self, origins: Origins) -> None:
        keys = {key: self.scrubber.text(key) for key in self.finished.by_key}
        jobs = [
            _ScrubbedJob(keys[key], job.folder, origins.jobs[keys[key]], self.scrubber)
            for key, job in self.finished.by_key.items()
        ]
        samples = read_samples(self.finished, self.settings.study) if self.options.with_texts else []
        content = Content(
            study=self.scrubber.model(self.settings.study.model_copy(update={"tracking": Tracking()})),
            finished=FinishedJobs(jobs),
            tables={file.stem: read_csv(file) for file in self.folder.glob("*.csv")},
            metrics=origins.metrics,
            samples=list(map(self._scrubbed_sample, samples)),
            left_out=list(map(self.scrubber.text, self.settings.left_out)),
            is_rehearsal=self.settings.is_rehearsal,
        )
        write_report(content, self.folder)
        if self.options.with_texts:
            write_examples(content, self.folder, self.folder)
        for picture in self.folder.glob("figures/*.png"):
            picture.unlink()  # The page has them, and the PDFs stay.

    def _scrubbed_sample(self, sample: Sample) -> Sample:
        scrub = self.scrubber.text
        return replace(
            sample,
            dataset=scrub(sample.dataset),
            model=scrub(sample.model),
            rationales={scrub(name): words for name, words in sample.rationales.items()},
            explanations={scrub(name): explanation for name, explanation in sample.explanations.items()},
        )
