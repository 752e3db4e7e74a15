"""The file in an MLflow logged model that says how its trained weights are loaded. Reading it needs no torch."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from attriflow.cache.finished import FinishedJob
from attriflow.study.config.study import Study

DESCRIPTION_FILE = "classifier.json"
WEIGHTS_FOLDER = "weights"
"""The logged model's folder that holds the files of the training job."""


class ModelDescription(BaseModel):
    """A trained model's base, and the settings with which its study ran it. Later releases must read this too."""

    task: str
    base: str
    """The base model's Hub id, its absolute folder, or an architecture such as `timm:resnet18`."""
    base_from_here: str | None = None
    """A local base's path from the logged model's folder, which still holds after the whole project has moved."""
    revision: str | None
    trust_remote_code: bool
    labels: list[str]
    labels_are_indices: bool
    fields: list[str]
    """The names of the texts in each input, in order. Empty if an input is one text, a chat or a picture."""
    prompt: str
    system: str | None
    chat_template: bool
    plain_text: bool
    layers: int | None
    dtype: str
    hook: str | None
    """The module of attriflow that adapts the model to a benchmark's conventions, if its data source names one."""

    @classmethod
    def of(cls, study: Study, trained: FinishedJob, download: FinishedJob, train_split: FinishedJob) -> Self:
        """Describe the model that the job `trained` has fine-tuned, from the base that the job `download` fetched."""
        dataset, model = study.datasets[trained.provenance.dataset], study.models[trained.provenance.model]
        base, split = download.read("model.json"), train_split.read("split.json")
        (example,) = train_split.examples(0, 1)
        has_fields = "parts" in example.extra and example.parts.kind != "chat"
        return cls(
            **dataset.model_dump(include={"prompt", "system", "plain_text"}),
            **model.model_dump(include={"chat_template", "layers", "dtype", "trust_remote_code"}),
            task=dataset.kind.name,
            hook=dataset.origin.classifier_hook,
            base=str(Path(base["id"]).resolve()) if base["id"].startswith(".") else base["id"],
            revision=base["revision"],
            labels=split["labels"],
            labels_are_indices=bool(split.get("labels_are_indices")),
            fields=list(example.parts.names) if has_fields else [],
        )

    def stored_in(self, folder: Path | None) -> Self:
        """The description for a logged model that lies in this local folder, or for None on a server."""
        if folder is None or not Path(self.base).is_absolute():
            return self
        return self.model_copy(update={"base_from_here": os.path.relpath(self.base, folder.resolve())})

    def base_seen_from(self, folder: Path) -> str:
        """The base's id or folder, for the logged model in `folder`. A base that has moved with it comes first."""
        if self.base_from_here and (moved_base := folder / self.base_from_here).is_dir():
            return str(moved_base.resolve())
        return self.base
