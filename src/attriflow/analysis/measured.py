"""The inputs of a study's statistics. They hold no text of a data set, so an archive can keep them."""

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


class StudyDesign(BaseModel):
    """What the statistics need to know about the whole study."""

    subjects: Subjects
    synthetic: dict[str, list[Options]]
    """The rows of each synthetic experiment's summary, by the experiment's name."""
    is_rehearsal: bool
    illustrations: list[str]
    """The data sets that only illustrate the workflow. They count toward no claim and no mean rank."""
    without_classes: list[str]
    """The data sets whose task has no classes, such as generating text."""
    labels: dict[str, list[str]]
    """Each data set's class names."""
    swept_models: dict[str, Swept]
    swept_methods: dict[str, Swept]
    repeats: dict[str, int]
    """For each method, how many times it is run on the same model with other random draws."""
    remedies: dict[str, str]
    """For each method that must converge, what to do if it does not."""
    ours: str | None
    """The study's own method, which is tested against each rival, if it names one."""
    clusters: dict[str, dict[str, int]] = {}
    """The number that identifies each example's cluster, by data set and then by the example's id. A data set's mapping
    is empty where every example stands alone."""
    finetuned: list[str] = []
    """The models that the study trains."""


class ModelSetup(BaseModel):
    """What the statistics need to know about one model on one data set, besides its values."""

    dataset: str
    model: str
    declared: dict[str, Metric]
    """The declaration (direction, range and role) of each metric that the values name in their column `metric`."""
    choices: dict[str, Options]
    """For each metric, the evaluation settings and options under which it was computed."""
    alternatives: list[Alternative]
    fault: tuple[str, str] | None
    """The flag and its message if the model has not learnt its task, and otherwise None."""
    fixed_maps: list[str] = []
    """The methods that give nearly the same map for every picture."""


@dataclass
class Measurements:
    """Everything that was measured for one model on one data set, example by example."""

    setting: ModelSetup
    values: pa.Table
    """The rows of `metrics.parquet`: one for each seed, method, variant, example and metric."""
    under_alternatives: Iterable[pa.Table]
    """The values under each of `setting.alternatives`, in order. They are read one at a time, since each can be
    large."""
    similarities: pd.DataFrame
    """How alike each example's explanations are between seeds and between repeats. See `stability.py`."""
