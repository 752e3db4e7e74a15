"""Where a fine-tuning saves its state, so that it can resume after a kill or a time limit."""

from pathlib import Path

from attriflow.cache.chunks import CHECKPOINTS
from attriflow.cache.finished import FinishedJob
from attriflow.cache.job import StageSettings
from attriflow.files import sha256_json


def checkpoint_path(
    root: Path, settings: StageSettings, weights: FinishedJob, train: FinishedJob, validation: FinishedJob
) -> Path:
    """The file in which a training of the study at `root` saves its checkpoint.

    Its name is a hash of the training's settings and inputs, so that no other training resumes from it.
    """
    made_from = [result.provenance.outputs for result in (weights, train, validation)]
    return root / CHECKPOINTS / f"{sha256_json([settings.spec(), made_from])[:16]}.safetensors"
