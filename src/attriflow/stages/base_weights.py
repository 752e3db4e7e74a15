"""The record of a model's download. It stands apart, so that a change to downloading puts no later job out of date."""

from pathlib import Path

from pydantic import BaseModel

from attriflow.cache.finished import FinishedJob
from attriflow.cache.watch import changed
from attriflow.models.loading.hub import locate
from attriflow.study.plan.stage_settings import Machine


class BaseWeights(BaseModel):
    """Which weights a model has. They stay in the Hub's cache, or in the user's folder."""

    id: str
    revision: str | None
    trust_remote_code: bool
    contents: dict[str, str | None] = {}
    """The hashes of its local files. Through them, a change to those files reaches every later job."""

    @classmethod
    def of(cls, download: FinishedJob, reads: dict[str, str], machine: Machine) -> "BaseWeights":
        """A cluster's node plans for itself, so what it found must also be what the download job had recorded."""
        for path in (machine.folder, machine.checkpoint):
            if path in reads and reads[path] not in download.provenance.spec.values():
                raise changed(path)
        return cls.model_validate(download.read("model.json"))

    def name_on(self, machine: Machine) -> str:
        """Their Hub id, or their folder as this machine knows it."""
        return machine.folder if machine.folder and Path(machine.folder).is_dir() else self.id

    def find(self, machine: Machine) -> Path:
        """Their folder on this machine. What the Hub's cache lacks is fetched again."""
        return locate(self.name_on(machine), self.revision, with_code=self.trust_remote_code)
