"""The content of `model.json`, in which a model's download job says which weights it fetched.

This module is separate from that job's code. Later jobs import it, and their results would otherwise go out of date
with every change to the code for downloading.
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
    """The hashes of the model's local files. They are stored so that editing those files makes later jobs run again."""

    @classmethod
    def from_download(cls, download: FinishedJob, reads: dict[str, str], machine: Machine) -> "BaseWeights":
        """Read the `model.json` that the job `download` wrote. Raises an error if local weights have changed since.

        `reads` maps local paths to their hashes at the time when this process planned the study's jobs. A cluster's
        node plans them again, so its hashes may be newer than the download job's.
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
