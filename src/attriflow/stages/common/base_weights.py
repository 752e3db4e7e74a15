"""The record of which weights a model's download job fetched.

The record stands apart from that job's stage, so that a change to downloading puts no later job out of date.
"""

from pathlib import Path

from pydantic import BaseModel

from attriflow.cache.edits_during_run import edited_during_run
from attriflow.cache.finished import FinishedJob
from attriflow.models.loading.hub import locate
from attriflow.study.plan.stage_settings import Machine


class BaseWeights(BaseModel):
    """Which weights a model has before fine-tuning. The weights stay in the Hub's cache, or in the user's folder."""

    id: str
    revision: str | None
    trust_remote_code: bool
    contents: dict[str, str | None] = {}
    """The hashes of the model's local files. Through them, a change to those files reaches every later job."""

    @classmethod
    def from_download(cls, download: FinishedJob, reads: dict[str, str], machine: Machine) -> "BaseWeights":
        """Read the record that the job `download` wrote, and refuse local weights that have changed since.

        `reads` holds the hashes of the local files as this machine planned with them. A cluster's node plans for
        itself, so they may differ from those that the download job recorded.
        """
        for path in (machine.folder, machine.checkpoint):
            if path in reads and reads[path] not in download.provenance.spec.values():
                raise edited_during_run(path)
        return cls.model_validate(download.read("model.json"))

    def name_on(self, machine: Machine) -> str:
        """The weights' local folder as `machine` knows it, or else their Hub id."""
        return machine.folder if machine.folder and Path(machine.folder).is_dir() else self.id

    def find(self, machine: Machine) -> Path:
        """The folder that holds the weights on `machine`. What the Hub's cache lacks is fetched again."""
        return locate(self.name_on(machine), self.revision, with_code=self.trust_remote_code)
