"""What a study's numbers were made from. It is kept beside them wherever they leave their jobs' folders behind."""

from collections import Counter
from pathlib import Path

from pydantic import BaseModel, ValidationError

from attriflow.cache.finished import FinishedJob
from attriflow.cache.portions import content_of
from attriflow.cache.provenance import FORMAT_VERSION, Provenance, Spec, find_provenance, require_known_format
from attriflow.declarations.metric import Metric, declaration
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_file, sha256_json, write_json
from attriflow.metrics.registry import METRICS
from attriflow.study.plan.jobs import PLAN_FILE

ORIGINS = "origins.json"


class Origins(BaseModel):
    format_version: int = FORMAT_VERSION
    config: Spec
    jobs: dict[str, Provenance]
    """By key, with `aggregate` among them."""
    examples: dict[str, dict[str, str]]
    """For each data set and test example, a hash of what the model was given."""
    metrics: dict[str, dict[str, Metric]]
    """For each data set, the declaration behind each metric's name."""
    files: dict[str, str]
    """The SHA-256 of each table beside this file."""

    @classmethod
    def of_study(cls, root: Path, tables: Provenance) -> "Origins":
        """A job that has run again since the tables were made is left out."""
        records = {key: find_provenance(root / key) for key in tables.inputs}
        jobs = {key: record for key, record in records.items() if record and record.digest == tables.inputs[key]}
        tests = [
            FinishedJob(key, root / key, one) for key, one in jobs.items() if one.is_at(stage="prepare", split="test")
        ]
        config = tables.spec.get("study") or read_json(root / PLAN_FILE)["config"]
        return cls(
            config=config,
            jobs=jobs | {"aggregate": tables},
            examples={
                test.provenance.dataset: _hashes(test) for test in tests if not test.provenance.damage(test.folder)
            },
            metrics=_declarations(root / "aggregate", list(config["datasets"])),
            files=tables.published,
        )

    @classmethod
    def read(cls, folder: Path, place: str) -> "Origins":
        """Once the tables beside it are as it knows them."""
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
        own = {"format_version": self.format_version} | self.model_dump(exclude_unset=True)
        write_json(folder / ORIGINS, own)


def damaged(place: str, fault: str) -> AttriflowError:
    return AttriflowError(f"{place} is damaged: {fault}. Get another copy of it.")


def _hashes(test: FinishedJob) -> dict[str, str]:
    """A text that occurs twice is numbered, so that each pairs with one other."""
    seen: Counter[str] = Counter()
    hashes = {}
    for record in test.examples():
        content = sha256_json(content_of(record))
        seen[content] += 1
        hashes[record.id] = sha256_json([content, seen[content]])[:16]
    return hashes


def _declarations(folder: Path, datasets: list[str]) -> dict[str, dict[str, Metric]]:
    if (folder / "metrics.json").exists():
        stored = read_json(folder / "metrics.json")
        return {dataset: {name: Metric(**fields) for name, fields in own.items()} for dataset, own in stored.items()}
    # Format 1 noted only the directions.
    built_in = [metric for family in METRICS.built_in for metric in family.metrics]
    own = {
        name: declaration(name, built_in) or Metric(name=name, label=name, direction=direction, description="")
        for name, direction in read_json(folder / "directions.json").items()
    }
    return dict.fromkeys(datasets, own)
