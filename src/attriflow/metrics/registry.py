"""The built-in metrics, their options, and `register_metric`. Nothing here imports torch.

Metrics that are computed together form a metric family, such as `faithfulness`. A family's module defines
`evaluate(cases, context, **options)`, and `declared.py` describes the metrics that it yields. `Evaluation` holds the
settings that all methods are judged by.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from attriflow.data.config import Dataset
from attriflow.declarations.metric import COMMON_DIAGNOSTICS, Metric, find_declaration
from attriflow.declarations.task import TASKS, TEXT_TASKS, TaskKind
from attriflow.errors import AttriflowError, at_place
from attriflow.methods.registry import METHODS
from attriflow.metrics import declared
from attriflow.metrics.alternatives import (
    Alternatives,
    Fractions,
    Persistence,
    PerturbBaseline,
    RankBy,
    Texts,
    WrittenAlternatives,
)
from attriflow.metrics.quantus_catalogue import offered_metric, takes_baseline
from attriflow.metrics.quantus_options import checked_arguments, written_baseline
from attriflow.registry import Entry, Options, Registry, input_kinds, summary_of
from attriflow.settings import Settings, validate

F = TypeVar("F", bound=Callable[..., object])
_TASKS_WITHOUT_CLASSES = tuple(name for name in TEXT_TASKS if not TASKS[name].has_classes)
_USUAL_QUANTUS_DEFAULTS = {"nr_runs": 100, "subset_size": 224, "perturb_baseline": "black"}
"""The options of Quantus's FaithfulnessCorrelation that are most often set, with Quantus's defaults for them."""
BUILT_IN_SLICES = ("length", "correct", "class")
"""The entries of `evaluation.slices` that name no column. A column of such a name is written as in `column:length`."""


def slice_column(entry: str) -> str | None:
    """The column of the data that an entry of `evaluation.slices` names, or None for one of `BUILT_IN_SLICES`."""
    return None if entry in BUILT_IN_SLICES else entry.removeprefix("column:")


class Evaluation(Settings):
    lead: str | None = None
    """The main metric, which opens the report and orders the tables, such as `sufficiency` or `auprc/human`."""
    k: list[PositiveInt] = Field(default=[3, 5], min_length=1)
    """How many top words the `_at_k` metrics take. Each number gives a metric of its own, such as `recall_at_3`."""
    fractions: Fractions = [0.1, 0.2, 0.5]
    """The shares of a text's words that comprehensiveness removes and sufficiency keeps. Each share is at least one
    word, and the metrics average over the shares."""
    rank_by: RankBy = "value"
    """How signed scores are ranked. `value` puts first what counts most for the explained output. `magnitude` ranks by
    size, whatever the sign."""
    replacement: str | None = None
    """The text that is put in place of a removed word, such as `"[MASK]"`. By default the word is deleted."""
    baseline: Literal["zero", "mean"] = "zero"
    """The baseline from which integrated gradients, GradientSHAP and `captum` start: zeros, or the mean embedding."""
    faithfulness_on: Texts = "all"
    """Whether faithfulness is measured on all examples, or only on those that the model gets right."""
    agreement_on: Texts = "correct"
    """Whether agreement is measured on all examples, or only on those that the model gets right. The latter is the
    default because a rationale supports the true label."""
    drop_stop_words: bool = True
    """When measuring agreement, leave stop words out of each method's ranking and out of the reference."""
    rbo_p: Persistence = 0.95
    """The persistence of rank-biased overlap (RBO). A lower value puts more weight on the top of a ranking."""
    alternatives: WrittenAlternatives = Alternatives()
    """Other values for the evaluation's settings, under which the same explanations are judged again. See
    [alternatives](../docs/alternatives.md)."""
    slices: list[Annotated[str, Field(pattern=r"\S", coerce_numbers_to_str=True)]] = []
    """Report the results also within [slices](../docs/slices.md) of the test examples: by `length`, by whether the
    prediction is `correct`, by the true `class`, or by any column of the data."""

    @property
    def slice_columns(self) -> list[str]:
        """The columns of the data that `slices` names."""
        return list(dict.fromkeys(column for column in map(slice_column, self.slices) if column is not None))


@dataclass(frozen=True, kw_only=True)
class MetricFamily(Entry):
    """Metrics that are computed together, and that one name in a config asks for, such as `faithfulness`."""

    metrics: tuple[Metric, ...]
    """The description of each metric in this family. Where the options decide which metrics are computed, as with
    Quantus, the family's module may define `describe(name)` for those not listed here."""
    settings: tuple[str, ...] = ()
    """The fields of `Evaluation` that these metrics read. Changing one of them makes a study compute the metrics
    again."""
    needs_model: bool = True
    needs_references: bool = False
    tasks: tuple[str, ...] = ("classify",)
    source: str | None = None
    """The only `source` of a data set, such as "funnybirds", on which these metrics work, since they read its files.
    None if they work on any."""
    sharded: bool = True
    """Whether the examples can be split among several jobs. If not, the metric family sees them all at once."""
    takes_alternatives: bool = True
    """Whether these metrics can be computed again with an evaluation setting changed (an alternative). For that, they
    must judge each example by itself, from the stored scores."""
    prefetches: bool = False
    """Whether the module has `prefetch(case, contexts)`, which runs the model at once on the perturbed inputs of all
    the changed evaluation settings."""
    by_default: bool = True
    """Whether the metric family runs when the config names no metrics."""
    model_notes: tuple[str, ...] = ()
    """The keys of `Context.notes` under which these metrics store results about the model itself, such as FunnyBirds'
    `background_independence`. They become columns of `models.csv`."""
    check_options: Callable[[Options], None] | None = None
    """A function that raises an error for bad options, where the metric family's `Settings` cannot check them."""

    def fits(self, dataset: Dataset) -> bool:
        """Whether these metrics suit a study's data set."""
        return self.suits(dataset.kind, bool(dataset.references), dataset.source)

    def suits(self, task: TaskKind, has_references: bool, source: str | None = None) -> bool:
        """Whether these metrics suit the task and the data's `source`, and there are any annotations that they need."""
        fits_task = task.inputs in self.inputs and (task.inputs == "image" or task.name in self.tasks)
        return fits_task and (has_references or not self.needs_references) and self.source in (None, source)

    def checked_options(self, options: Options, name: str, place: str) -> Options:
        """The options with their defaults. Refuses a wrong option, and a `name` that this family cannot take."""
        resolved = self.resolve_options(options, place)
        with at_place(place):
            self.metrics_named(name)
            if self.check_options:
                self.check_options(resolved)
        return resolved

    def metrics_named(self, label: str) -> tuple[Metric, ...]:
        """This family's metrics, for a study that calls the family `label`.

        A metric from `register_metric` is renamed to `label`. Built-in metrics keep their names.
        """
        if self.plugin is None:
            return self.metrics
        _refuse_built_in_name(label)
        return (self.metrics[0].model_copy(update={"name": label, "label": label}),)


class RemovalError(Settings):
    samples: PositiveInt = 10
    """How many random deletions are tried for each number of deleted words."""
    max_words: PositiveInt = 10
    """The most words that are deleted at once."""


class Curves(Settings):
    step: PositiveInt | None = None
    """Average the curve over steps of this many words, as SLALOM's authors do. By default it is averaged over the
    shares of the text, from none to all."""


class TopKDrop(Settings):
    k: list[PositiveInt] = Field(default=[1, 3, 5], min_length=1)
    """How many of the top units to remove. Each number gives a metric of its own."""


class Datamodeling(Settings):
    masks: int = Field(default=32, ge=3)
    """The number of random subsets of the units on which the model is run. All methods get the same subsets."""


class Srg(Settings):
    steps: int = Field(default=10, ge=2)
    """The number of equal steps in which the units are removed. A text with fewer words goes word by word."""
    patch: PositiveInt = 16
    """For images, the side of a removed patch, in pixels."""
    perturb_baseline: PerturbBaseline = "zero"
    """For images, what a removed patch is set to: zero in the model's input, the picture's lowest value, or the blurred
    picture."""


class Normalised(Settings):
    exact_words: int = Field(default=8, ge=1, le=16)
    """For texts of up to this many words, the best and the worst order of the words are found exactly. That runs the
    model on every subset of the words."""
    beam: PositiveInt = 5
    """The width of the beam search for the best and the worst order, on longer texts. A text of n words takes about
    beam * n * n model queries."""
    max_words: PositiveInt = 40
    """Texts with more words than this get no value."""


class Quantus(Settings):
    model_config = ConfigDict(extra="allow")
    metric: str = "FaithfulnessCorrelation"
    """The class name of [a Quantus metric](../docs/quantus.md). Any other option is passed to that class's
    constructor."""
    draws: PositiveInt = 1
    """Run the metric this many times on each picture, with other random draws, and take the mean."""

    @model_validator(mode="after")
    def _spell_out_baseline(self) -> Self:
        """Fill in `perturb_baseline`, if the metric uses it and it is not written at the top level of the options.

        The value comes from `perturb_func_kwargs`, or is Quantus's default. The stored settings and the report then
        state it, and `evaluation.alternatives` can tell which values differ from it.
        """
        options = self.model_extra or {}
        if takes_baseline(self.metric) and "perturb_baseline" not in options:
            written = written_baseline(options)
            self.perturb_baseline = offered_metric(self.metric).baseline if written is None else written
        return self


class PatchDeletion(Settings):
    patch: PositiveInt = 16
    """The side of a removed patch, in pixels."""
    fractions: Fractions = [0.1, 0.25, 0.5]
    """The shares of the patches to remove. The patches with the highest scores go first."""
    perturb_baseline: PerturbBaseline = "zero"
    """What a removed patch is set to: zero in the model's input, the picture's lowest value, or the blurred picture."""


class FunnyBirds(Settings):
    official_quirks: bool = False
    """Give the numbers of the official FunnyBirds code, from which ours [differ in three
    places](../docs/metrics.md#images)."""


def _check_quantus(options: Options) -> None:
    metric = options["metric"]
    arguments = {name: value for name, value in options.items() if name not in Quantus.model_fields}
    # Importing Quantus takes seconds, so the usual options are checked without it.
    if metric == "FaithfulnessCorrelation" and arguments.keys() <= _USUAL_QUANTUS_DEFAULTS.keys():
        checked_arguments(metric, arguments, _USUAL_QUANTUS_DEFAULTS)
    else:
        METRICS.get("quantus").load().build_metric(metric, arguments)


def _built_in(
    name: str, inputs: str, summary: str, settings: str = "", module: str = "", **fields: Any
) -> MetricFamily:
    """Declare a built-in metric family. `inputs` and `settings` hold names separated by spaces."""
    return MetricFamily(
        name=name,
        module=f"metrics.{module or name}",
        inputs=tuple(inputs.split()),
        summary=summary,
        settings=tuple(settings.split()),
        **fields,
    )


def _family_of(name: str) -> str | None:
    """A sentence that names the metric family which yields the metric `name`, or None if no family does."""
    families = (family.name for family in METRICS.built_in if find_declaration(name, family.metrics))
    return next((f"It belongs to the metric family '{family}'. Name that." for family in families), None)


# fmt: off
METRICS = Registry("metric", [
    _built_in("agreement", "text", "Matched words, recall, RBO, AUROC, AUPRC and Spearman against each reference",
              "k rank_by agreement_on drop_stop_words rbo_p",
              metrics=declared.AGREEMENT, needs_model=False, needs_references=True, tasks=TEXT_TASKS),
    _built_in("evidence", "text", "Whether the best unit is a marked one, and the reciprocal rank of the first that is",
              "rank_by agreement_on", metrics=declared.EVIDENCE, needs_model=False, needs_references=True,
              tasks=_TASKS_WITHOUT_CLASSES),
    _built_in("top_k_drop", "text", "The fall in a response's log-probability, or a similarity, without the best units",
              "rank_by replacement faithfulness_on", metrics=declared.TOP_K_DROP, options=TopKDrop,
              tasks=_TASKS_WITHOUT_CLASSES),
    _built_in("datamodeling", "text", "The linear datamodeling score", "replacement faithfulness_on",
              metrics=declared.DATAMODELING, options=Datamodeling, tasks=_TASKS_WITHOUT_CLASSES),
    _built_in("faithfulness", "text", "Accuracy and confidence drop, comprehensiveness and sufficiency",
              "k fractions rank_by replacement faithfulness_on", metrics=declared.FAITHFULNESS, prefetches=True),
    _built_in("removal_error", "text", "The error in predicting the effect of deleting words", "faithfulness_on",
              metrics=declared.REMOVAL_ERROR, options=RemovalError, by_default=False),
    _built_in("curves", "text", "Insertion and deletion curves", "rank_by replacement faithfulness_on",
              metrics=declared.CURVES, options=Curves, by_default=False),
    _built_in("srg", "text image", "Symmetric relevance gain", "rank_by replacement faithfulness_on",
              metrics=declared.SRG, options=Srg, tasks=TEXT_TASKS, by_default=False),
    _built_in("normalised", "text", "Normalised comprehensiveness and sufficiency",
              "rank_by replacement faithfulness_on",
              metrics=declared.NORMALISED, options=Normalised, by_default=False),
    _built_in("randomisation", "text image", "Whether scores change when the model's weights are redrawn", "rank_by",
              metrics=declared.RANDOMISATION, tasks=TEXT_TASKS, by_default=False,
              takes_alternatives=False),
    _built_in("quantus", "image", "Faithfulness correlation, or another of Quantus's metrics",
              metrics=declared.QUANTUS, options=Quantus, module="quantus_metrics", check_options=_check_quantus),
    _built_in("patch_deletion", "image", "The fall in probability when the top patches are deleted", "rank_by",
              metrics=declared.PATCH_DELETION, options=PatchDeletion),
    _built_in("funnybirds", "image", "The FunnyBirds protocols", metrics=declared.FUNNYBIRDS, options=FunnyBirds,
              source="funnybirds", sharded=False, model_notes=("background_independence",)),
], hint=_family_of)
# fmt: on


def _refuse_built_in_name(name: str) -> None:
    """Raise an error if a user's metric has a built-in's name, since values are stored by the metric's name."""
    built_in = [metric for family in METRICS.built_in for metric in family.metrics]
    built_in += [*COMMON_DIAGNOSTICS, *(metric for method in METHODS.built_in for metric in method.diagnostics)]
    if find_declaration(name, built_in):
        raise AttriflowError(f"'{name}' is a built-in metric. Give yours another name.")


def register_metric(
    name: str,
    *,
    inputs: str | Iterable[str] = "text",
    higher_is_better: bool = True,
    range: tuple[float | None, float | None] = (None, None),
    is_property: bool = False,
) -> Callable[[F], F]:
    """Make a decorator that adds your function as a metric, which a config can then name under `metrics`.

    The function is called as `function(clf, example, explanation, *, rng)`, with the model, one example and one
    method's explanation of it. It returns a number, or None where the metric is undefined. `rng` is a NumPy generator
    that gives every method the same draws. Further keyword arguments become the metric's options in a config. The first
    line of the function's docstring describes the metric in the report.

    Args:
        name: The metric's name in configs and results. It must not be a built-in metric's name.
        inputs: What the metric works on: "text", "image" or a list of both.
        higher_is_better: Whether a higher value means a better explanation.
        range: The least and the most that a value can be, with None for no bound. A value beyond them is an error.
        is_property: Whether the metric describes an explanation without measuring whether that is true, as
            sparseness does. It then gets values and intervals, but no verdict.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        >>> @attriflow.register_metric("positive_share", range=(0, 1), is_property=True)
        ... def positive_share(clf, example, explanation, *, rng):
        ...     '''The share of the words that count for the explained output.'''
        ...     return (explanation.scores > 0).mean()
    """
    kinds = input_kinds(inputs)

    def register(function: F) -> F:
        _refuse_built_in_name(str(name))
        summary = summary_of(function)
        fields = {
            "name": str(name),
            "label": str(name),
            "description": summary,
            "range": range,
            "role": "property" if is_property else "headline",
            "direction": "higher" if higher_is_better else "lower",
        }
        metric = validate(Metric, fields, f"The metric {name}")
        METRICS.add(
            MetricFamily(
                name=name,
                module="metrics.plugin",
                inputs=kinds,
                summary=summary,
                plugin=function,
                metrics=(metric,),
                tasks=TEXT_TASKS,
            )
        )
        return function

    return register
