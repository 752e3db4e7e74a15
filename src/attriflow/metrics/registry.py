"""Every built-in family of metrics, and the settings that all methods are judged by. Nothing here imports torch.

A family's module defines `evaluate(cases, context, **options)` and `direction(metric)`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, PositiveInt

from attriflow.registry import Entry, Registry, input_kinds, summary_of
from attriflow.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])


class Evaluation(Settings):
    k: list[PositiveInt] = Field(default=[3, 5], min_length=1)
    """How many top words the `_at_k` metrics take."""
    fractions: list[Annotated[float, Field(gt=0, le=1)]] = Field(default=[0.1, 0.2, 0.5], min_length=1)
    """Shares of the text for comprehensiveness and sufficiency; at least one word each."""
    rank_by: Literal["value", "magnitude"] = "value"
    """Signed scores rank by their value toward the target, or by their size."""
    replacement: str | None = None
    """What stands in for a removed word. By default it is deleted."""
    baseline: Literal["zero", "mean"] = "zero"
    """Where integrated gradients and GradientSHAP start."""
    faithfulness_on: Literal["all", "correct"] = "all"
    """The texts that faithfulness uses."""
    agreement_on: Literal["all", "correct"] = "correct"
    """The texts that agreement uses. A rationale supports the true label."""
    drop_stop_words: bool = True
    """Leave stop words out of each method's ranking, and out of the reference."""
    rbo_p: float = Field(default=0.95, gt=0, lt=1)
    """The persistence of rank-biased overlap."""


@dataclass(frozen=True, kw_only=True)
class Family(Entry):
    settings: tuple[str, ...] = ()
    """The fields of `Evaluation` that it reads, and so reruns for."""
    needs_model: bool = True
    sharded: bool = True
    higher_is_better: bool = True


class RemovalError(Settings):
    samples: PositiveInt = 10
    """Random deletions for each number of words."""
    max_words: PositiveInt = 10
    """The most words deleted at once."""


class Curves(Settings):
    step: PositiveInt = 5
    """Words added at each point."""


class Quantus(Settings):
    model_config = ConfigDict(extra="allow")
    metric: str = "FaithfulnessCorrelation"
    """A Quantus metric's class name. Any other key is passed to its constructor."""


class PatchDeletion(Settings):
    patch: PositiveInt = 16
    """The side of a patch, in pixels."""
    fractions: list[Annotated[float, Field(gt=0, le=1)]] = Field(default=[0.1, 0.25, 0.5], min_length=1)
    """Shares of the patches to set to zero, best first."""


class FunnyBirds(Settings):
    official_quirks: bool = False
    """Score the last class 0 on CSDC, and use overlapping rivals for target sensitivity, as the official code does."""


def _built_in(name: str, inputs: str, summary: str, settings: str = "", **rest: Any) -> Family:
    module = rest.pop("module", name)
    return Family(
        name=name,
        module=f"metrics.{module}",
        inputs=(inputs,),
        summary=summary,
        settings=tuple(settings.split()),
        **rest,
    )


# fmt: off
METRICS = Registry("metric", [
    _built_in("agreement", "text", "Matched words, recall, RBO, AUROC, AUPRC and Spearman against each reference",
              "k rank_by agreement_on drop_stop_words rbo_p", needs_model=False),
    _built_in("faithfulness", "text", "Accuracy and confidence drop, comprehensiveness and sufficiency",
              "k fractions rank_by replacement faithfulness_on"),
    _built_in("removal_error", "text", "The error in predicting the effect of deleting words",
              "faithfulness_on", options=RemovalError),
    _built_in("curves", "text", "Insertion and deletion curves", "rank_by replacement faithfulness_on", options=Curves),
    _built_in("quantus", "image", "Faithfulness correlation, or any other Quantus metric",
              options=Quantus, module="quantus_metrics"),
    _built_in("patch_deletion", "image", "The fall in probability when the top patches are deleted",
              "rank_by", options=PatchDeletion),
    _built_in("funnybirds", "image", "The FunnyBirds protocols", options=FunnyBirds, sharded=False),
])
# fmt: on


def register_metric(
    name: str, *, inputs: str | Iterable[str] = "text", higher_is_better: bool = True
) -> Callable[[F], F]:
    """Add `function(clf, example, explanation, *, rng)`, which returns a float or None where undefined, as a metric."""
    kinds = input_kinds(inputs)

    def register(function: F) -> F:
        about = {"summary": summary_of(function), "higher_is_better": higher_is_better}
        METRICS.add(Family(name=name, module="metrics.plugin", inputs=kinds, plugin=function, **about))  # type: ignore[arg-type]
        return function

    return register
