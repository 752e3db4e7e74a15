"""The inputs of a study's statistics. They hold no text of a data set, so an archive can keep them."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from attriflow.analysis.papers import Subjects
from attriflow.analysis.slicing import Slicing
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
    """The data sets that only demonstrate the workflow. They count toward no published claim and no method's mean
    rank."""
    without_classes: list[str]
    """The data sets whose task has no classes, such as generating text."""
    labels: dict[str, list[str]]
    """Each data set's class names."""
    swept_models: dict[str, Swept]
    swept_methods: dict[str, Swept]
    repeats: dict[str, int]
    """For each method, how many times in all it is run on the same model, each time with other random draws."""
    remedies: dict[str, str]
    """For each method whose scores should sum to the output, the advice to show if they do not, such as to take more
    steps."""
    ours: str | None
    """The method that the config names as `ours`, which is tested against each other method. None if it names none."""
    clusters: dict[str, dict[str, int]] = {}
    """The number that identifies each example's cluster (such as the questions on one passage), by data set and then by
    the example's id. A data set's mapping is empty where all examples are independent."""
    finetuned: list[str] = []
    """The models that vary by seed: the study trains them, or has a checkpoint for each seed."""
    method_seeds: dict[str, list[int]] = {}
    """The seeds of each method that the config runs under only some of the study's seeds."""
    slices: dict[str, list[Slicing]] = {}
    """The ways in which each data set's examples are divided, from `slicing.choose_slices`."""

    def without_column_values(self) -> "StudyDesign":
        """A copy in which the slices by a column of the data are numbered, and not named after the column's values."""
        slices = {name: list(map(Slicing.without_column_values, ways)) for name, ways in self.slices.items()}
        return self.model_copy(update={"slices": slices})


class ModelSetup(BaseModel):
    """What the statistics need to know about one model on one data set, besides the metrics' values."""

    dataset: str
    model: str
    declared: dict[str, Metric]
    """The description of each metric (its range, whether higher is better, and so on), by its name in the results."""
    choices: dict[str, Options]
    """For each metric, the evaluation settings and options under which it was computed."""
    alternatives: list[Alternative]
    fault: tuple[str, str] | None
    """If the model has not learnt its task, a short label such as "collapsed" and a message for the user. Else None."""
    fixed_maps: list[str] = []
    """The methods that give nearly the same map for every picture."""


@dataclass
class Measurements:
    """Everything that was measured for one model on one data set, example by example."""

    setting: ModelSetup
    values: pa.Table
    """The rows of `metrics.parquet`: one for each seed, method, variant, example and metric. A variant is a named set
    of options with which the method also ran; the method's own options are the variant "main"."""
    under_alternatives: Iterable[pa.Table]
    """Rows like those of `values`, computed again with one evaluation setting changed: a table for each of
    `setting.alternatives`, in order. They are read one at a time, since each can be large."""
    similarities: pd.DataFrame
    """How alike each example's explanations are between training seeds, and between runs of a method on one model. See
    `stability.py`."""
