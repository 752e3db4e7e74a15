"""All that a study's statistics are computed from. It holds no text of a data set, so an archive can keep it."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from attriflow.analysis.papers import Subjects
from attriflow.declarations.metric import Metric
from attriflow.metrics.alternatives import Alternative
from attriflow.models.config import Swept
from attriflow.registry import Options


class Design(BaseModel):
    """What the statistics need to know about the whole study."""

    subjects: Subjects
    synthetic: dict[str, list[Options]]
    """The rows of each experiment's summary."""
    is_rehearsal: bool
    illustrations: list[str]
    without_classes: list[str]
    """These two name data sets."""
    labels: dict[str, list[str]]
    swept_models: dict[str, Swept]
    swept_methods: dict[str, Swept]
    repeats: dict[str, int]
    remedies: dict[str, str]
    """For each method that must converge, what to do if it does not."""
    ours: str | None
    clusters: dict[str, dict[str, int]] = {}
    """For each data set, the number of each example's cluster. It is empty where every example stands alone."""
    finetuned: list[str] = []
    """The models that the study trains."""


class Setting(BaseModel):
    """The same about one model on one data set."""

    dataset: str
    model: str
    declared: dict[str, Metric]
    """The declaration behind each name in the column `metric`."""
    choices: dict[str, Options]
    """By metric, the settings and options under which it was computed."""
    alternatives: list[Alternative]
    fault: tuple[str, str] | None
    """The model's flag and its message."""
    fixed_maps: list[str] = []
    """The methods that give nearly the same map for every picture."""


@dataclass
class Measured:
    """The per-example values of one model on one data set."""

    setting: Setting
    values: pa.Table
    under_alternatives: Iterable[pa.Table]
    """In the order of the setting's alternatives. They are read one at a time, since each can be large."""
    similarities: pd.DataFrame
