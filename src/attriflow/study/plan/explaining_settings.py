"""The settings of the jobs that run a finished model: predicting, calibrating, explaining and evaluating.

`stage_settings.py` has those of the other jobs, and says what a `spec` is.
"""

from typing import Self

from attriflow.cache.provenance import Spec
from attriflow.methods.stored.config import with_path
from attriflow.metrics.alternatives import Alternative
from attriflow.registry import Options
from attriflow.settings import Settings
from attriflow.study.plan.stage_settings import ModelJobSettings


class PredictSettings(ModelJobSettings):
    """The settings of a job that stores the model's predicted class or response for each test example."""

    stage: str = "predict"
    max_new_tokens: int | None
    """The most tokens in a response, for a language model that writes its own responses."""
    answers_anew: bool = False
    """Whether the model writes a new response even for a chat that already ends with the assistant's turn."""
    shard_size: int | None = None
    """For a text classifier, whose logits are stored, the number of test examples in a shard. No batch spans two
    shards, so that the rounding of a shard's logits does not depend on any other example."""
    code: str


class Tuning(Settings):
    """The candidates among which a method's options are chosen, and the metric family that judges them."""

    candidates: list[Options]
    """Each combination of values to try, with only the options that are tuned."""
    family: str
    label: str
    """The metric family's name in the results."""
    options: Options = {}
    evaluation: Options
    """The values from the config's `evaluation` that the metric family reads."""
    lead: str | None = None
    """The family's metric that decides. By default its headline metric with the highest priority."""
    references: dict[str, str] = {}
    """The kind of each reference that the metric compares explanations with, by the reference's name."""


class CalibrateSettings(PredictSettings):
    """The settings of a job that predicts some validation examples, and settles a method's options on them."""

    stage: str = "calibrate"
    method: str
    options: Options
    """The method's options, without those that are tuned."""
    texts: int
    tuning: Tuning | None

    def example_rows(self) -> tuple[int, int | None] | None:
        # The hash of a job's examples leaves their rationales out, so a job that reads them depends on the whole split.
        return None if self.tuning and self.tuning.references else super().example_rows()


class ShardSettings(ModelJobSettings):
    """The settings of a job that works on one shard, which is a range of consecutive test examples."""

    rows: tuple[int, int]
    """The row of the shard's first test example, and the row after its last."""

    def example_rows(self) -> tuple[int, int]:
        return self.rows

    def with_rows(self, rows: tuple[int, int]) -> Self:
        """A copy of these settings for another range of test examples."""
        return self.model_copy(update={"rows": rows})


class ExplainSettings(ShardSettings):
    """The settings of a job that explains a range of test examples with one method, under each set of options."""

    stage: str = "explain"
    method: str
    options: Options
    variants: dict[str, Options]
    repeats: int = 1
    signed: bool
    code: str

    def spec(self) -> Spec:
        spec = super().spec()
        for options in (spec["options"], *spec["variants"].values()):
            # Stored scores count by their content, so that the study can move.
            options |= with_path(self.method, options, lambda path: self.reads.get(path, "missing"))
        return spec


class EvaluateSettings(ShardSettings):
    """The settings of a job that scores a group of methods with one metric family."""

    stage: str = "evaluate"
    metric: str
    options: Options
    evaluation: Options
    """The values from the config's `evaluation` that this metric family reads."""
    alternatives: list[Alternative] = []
    """The further evaluations to run, each with one of this metric family's options or `evaluation` values changed."""
    path: str | None = None
    """The data set's local folder, for a metric family that reads a benchmark's own files."""
    content: str | None = None
    code: str
    is_sharded: bool = True
    """False for a metric family that takes all the test examples in one job. Its `notes.json` names the methods, so its
    result is not reused after a method is renamed."""
    NOT_IN_SPEC = {*ModelJobSettings.NOT_IN_SPEC, "path", "is_sharded"}

    def names_methods_only_in_values(self) -> bool:
        return self.is_sharded
