"""What a study's tables were made from: its config, its jobs' provenance, its test examples and its metrics.

This is saved as `origins.json` wherever the tables go without their jobs' folders: in archives, and in `earlier/`,
which keeps the tables that a later run has replaced.
"""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, ValidationError

from attriflow.cache.finished import FinishedJob
from attriflow.cache.portions import content_of
from attriflow.cache.provenance import FORMAT_VERSION, Provenance, Spec, find_provenance, require_known_format
from attriflow.declarations.metric import Metric, find_declaration
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_file, sha256_json, write_json
from attriflow.metrics.registry import METRICS
from attriflow.study.plan.study_plan import PLAN_FILE

ORIGINS = "origins.json"


class Origins(BaseModel):
    """The content of `origins.json`: all that a comparison needs to know of a study besides its tables."""

    format_version: int = FORMAT_VERSION
    config: Spec
    jobs: dict[str, Provenance]
    """The provenance of the job `aggregate`, which made the tables, and of each job that it read.

    The keys are the jobs' folders within the study's folder, such as `runs/sst2/gpt2/seed-0/predict`.
    """
    examples: dict[str, dict[str, str]]
    """For each data set and test example, a hash of what the model was given."""
    metrics: dict[str, dict[str, Metric]]
    """Each metric's description, such as its label and direction, by data set and then by the metric's name."""
    files: dict[str, str]
    """The SHA-256 of each table in the folder of `origins.json`, by the table's file name."""

    @classmethod
    def of_study(cls, root: Path, tables: Provenance) -> "Origins":
        """Gather what the tables in the study folder `root` were made from. `tables` is the provenance of their job.

        A job whose output has changed or gone since the tables were made is left out.
        """
        records = {key: find_provenance(root / key) for key in tables.inputs}
        jobs = {key: record for key, record in records.items() if record and record.digest == tables.inputs[key]}
        examples = {
            record.dataset: _example_hashes(FinishedJob(key, root / key, record))
            for key, record in jobs.items()
            if record.is_at(stage="prepare", split="test") and not record.damage(root / key)
        }
        config = tables.spec.get("study") or read_json(root / PLAN_FILE)["config"]
        return cls(
            config=config,
            jobs=jobs | {"aggregate": tables},
            examples=examples,
            metrics=_declarations(root / "aggregate", list(config["datasets"])),
            files=tables.published,
        )

    @classmethod
    def read(cls, folder: Path, place: str) -> "Origins":
        """Read a folder's `origins.json`, and check the tables against its hashes. Errors name `place`."""
        try:
            origins = cls.model_validate_json((folder / ORIGINS).read_bytes())
        except (OSError, ValidationError):
            raise damaged(place, f"{ORIGINS} cannot be read") from None
        require_known_format(origins.format_version, place)
        if "aggregate" not in origins.jobs or not origins.files.keys() >= {"metrics.parquet", "summary.csv"}:
            raise damaged(place, f"{ORIGINS} is incomplete")
        for name, sha256 in origins.files.items():
            if Path(name).name != name or not (folder / name).is_file() or sha256_file(folder / name) != sha256:
                raise damaged(place, f"{name!r} is missing or altered")
        return origins

    def save(self, folder: Path) -> None:
        write_json(folder / ORIGINS, {"format_version": self.format_version} | self.model_dump(exclude_unset=True))


def damaged(place: str, fault: str) -> AttriflowError:
    """The error to raise for a damaged archive or folder of results, which the user knows as `place`."""
    return AttriflowError(f"{place} is damaged: {fault}. Get another copy of it.")


def _example_hashes(test: FinishedJob) -> dict[str, str]:
    """A hash of each test example's content, by the example's id.

    Copies of one text are numbered, so that each pairs with exactly one example of another study.
    """
    seen: Counter[str] = Counter()
    hashes = {}
    for record in test.examples():
        content = sha256_json(content_of(record))
        seen[content] += 1
        hashes[record.id] = sha256_json([content, seen[content]])[:16]
    return hashes


def _declarations(folder: Path, datasets: list[str]) -> dict[str, dict[str, Metric]]:
    """Each metric's description, by data set and metric name, from the `folder` of the job that made the tables."""
    if (folder / "metrics.json").exists():
        return {
            dataset: {name: Metric(**fields) for name, fields in metrics.items()}
            for dataset, metrics in read_json(folder / "metrics.json").items()
        }
    # Format 1 noted only the directions.
    built_in = [metric for family in METRICS.built_in for metric in family.metrics]
    declared = {
        name: find_declaration(name, built_in) or Metric(name=name, label=name, direction=direction, description="")
        for name, direction in read_json(folder / "directions.json").items()
    }
    return dict.fromkeys(datasets, declared)
