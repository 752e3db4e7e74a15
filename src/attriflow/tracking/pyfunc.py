"""What `mlflow.pyfunc.load_model` runs to load a model that a study has trained.

Every logged model names this module in its `MLmodel` file, so the module must keep its name.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict, cast

import numpy as np
import pandas as pd

from attriflow.data.plain import plain_words
from attriflow.data.records import Record
from attriflow.data.text.inputs import GivenInput
from attriflow.declarations.task import TASKS
from attriflow.errors import AttriflowError
from attriflow.files import read_json
from attriflow.models.loading.hub import locate
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.settings import validate
from attriflow.tasks.protocol import LoadOptions, StudyModel, task_for
from attriflow.tracking.model_description import DESCRIPTION_FILE, WEIGHTS_FOLDER, ModelDescription

_COLUMNS_OF_A_SPLIT = {"id", "label", "extra"}


class ModelConfig(TypedDict):
    """What a user may pass to `mlflow.pyfunc.load_model` as `model_config`. MLflow fills in the defaults."""

    base: str | None
    device: str | None
    trust_remote_code: bool


def _load_pyfunc(path: str, model_config: ModelConfig) -> "LoggedClassifier":
    """Load the logged model in the folder `path` as its study did. MLflow calls this function by its name."""
    folder = Path(path)
    description = validate(ModelDescription, read_json(folder / DESCRIPTION_FILE), str(folder / DESCRIPTION_FILE))
    base = str(model_config["base"] or description.base_seen_from(folder))
    if description.trust_remote_code and not model_config["trust_remote_code"]:
        raise AttriflowError(
            f"This model runs code that ships with '{base}'. "
            "Pass model_config={'trust_remote_code': True} to allow that."
        )

    def find_base() -> Path:
        if Path(base).is_absolute() and not Path(base).is_dir():
            raise AttriflowError(
                f"This model's base is not in {base}, and MLflow holds no copy of it. "
                "Name its folder with model_config={'base': FOLDER}."
            )
        return locate(base, description.revision, with_code=description.trust_remote_code)

    stored = StudyModel(
        name=base,
        find_base=find_base,
        download=folder,  # A model that is trained has downloaded no adapter, and needs its first checkpoint no more.
        trained=folder / WEIGHTS_FOLDER,
        checkpoint=None,
        options=LoadOptions(
            prompt=description.prompt,
            system=description.system or "",
            chat_template=description.chat_template,
            labels=description.labels,
            layers=description.layers,
            device=model_config["device"],
            dtype=description.dtype,
            trust_remote_code=description.trust_remote_code,
        ),
        labels_are_indices=description.labels_are_indices,
        hook=description.hook,
        is_trained_next=False,
    )
    classifier = task_for(TASKS[description.task]).load_for_study(stored)
    return LoggedClassifier(cast(TextClassifier | ImageClassifier, classifier), description)


class LoggedClassifier:
    """A trained text or image classifier, with the methods that MLflow's `PyFuncModel` passes calls on to."""

    def __init__(self, classifier: TextClassifier | ImageClassifier, description: ModelDescription) -> None:
        self._classifier, self._description = classifier, description

    def get_raw_model(self) -> TextClassifier | ImageClassifier:
        """The classifier, which `attriflow.explain` takes."""
        return self._classifier

    def predict(self, inputs: object) -> pd.DataFrame:
        """Classify a list or a table of inputs. The result has the columns `label`, `class_index` and `logits`."""
        rows = [self._as_in_training(self._input_in(row)) for row in _rows(inputs)]
        logits = self._classifier.logits(cast(list[GivenInput], rows))
        classes = logits.argmax(axis=1)
        labels = [self._classifier.labels[index] for index in classes]
        index = inputs.index if isinstance(inputs, pd.DataFrame | pd.Series) else None
        return pd.DataFrame({"label": labels, "class_index": classes, "logits": logits.tolist()}, index)

    def _input_in(self, row: object) -> object:
        """The part of a table's row that the model reads. What is not a mapping is taken to be the input itself."""
        if not isinstance(row, Mapping):
            return row
        if row.keys() >= _COLUMNS_OF_A_SPLIT:
            return Record(
                row["id"], row["label"], row.get("text"), row.get("image"), extra=json.loads(row["extra"])
            ).content
        fields = self._description.fields
        if not fields and len(row) == 1:
            return next(iter(row.values()))
        columns = fields or [self._classifier.inputs]
        if lacking := [name for name in columns if name not in row]:
            raise AttriflowError(
                f"The inputs have no column '{lacking[0]}'. Give this model the columns: {', '.join(columns)}."
            )
        return {name: row[name] for name in fields} if fields else row[columns[0]]

    def _as_in_training(self, source: object) -> object:
        """The input in lower case and without punctuation, if the model was trained on such texts."""
        return " ".join(plain_words(source)) if self._description.plain_text and isinstance(source, str) else source


def _rows(inputs: object) -> list[object]:
    """The single inputs in any of the containers that MLflow's users and its scoring server pass."""
    if isinstance(inputs, Mapping):
        is_table = all(isinstance(column, list | np.ndarray | pd.Series) for column in inputs.values())
        inputs = pd.DataFrame(inputs) if is_table else [inputs]
    if isinstance(inputs, pd.DataFrame):
        return inputs.to_dict("records")
    if isinstance(inputs, np.ndarray):
        return np.atleast_1d(inputs).tolist()
    return list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str | bytes) else [inputs]
