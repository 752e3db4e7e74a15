"""The keys of a study's config, as Pydantic models. The fields' docstrings are the text of the config reference."""

import math
from collections import Counter
from collections.abc import Callable
from itertools import product
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from attriflow import limits
from attriflow.data.config import Dataset
from attriflow.data.names import LocalPath, Name, resolve_path
from attriflow.errors import suggest
from attriflow.files import canonical_json
from attriflow.methods.baselines import captum_options
from attriflow.methods.registry import CONTROLS, DEFAULT_METHODS, METHODS
from attriflow.methods.stored.config import STORED, with_path
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.models.config import Model, Swept
from attriflow.registry import Options
from attriflow.settings import Settings

Experiment = Literal["additive", "recovery"]
EXPERIMENTS: tuple[str, ...] = get_args(Experiment)
"""The names of SLALOM's experiments on generated data."""
_MOST_CANDIDATES = 1000


class Choice(Settings):
    """The keys that an entry of `methods` and an entry of `metrics` share."""

    name: Name | None = None
    """The name of this entry in the results. Set it to list the same method or metric family twice, with different
    options."""
    options: dict[str, Any] = {}
    """The options of this method or metric family. The config reference lists them at its end."""
    datasets: list[str] | None = None
    """The names of the data sets that this entry runs on. By default all those that it fits."""

    def runs_on(self, dataset: str) -> bool:
        return not self.datasets or dataset in self.datasets


class MethodChoice(Choice):
    """One entry of a config's `methods`: a method, with its options and its name in the results."""

    method: str
    """The name of a built-in method, or of one that a plug-in registers. `attriflow list` shows them."""
    tune: dict[str, list[object]] = {}
    """The values to try for some options, as in `{gamma: [0, 0.5, 2]}`. For each trained model, the study takes the
    combination that does best on validation examples by the main metric. See [tuning](../docs/tuning.md)."""
    variants: dict[Name, dict[str, Any]] = {}
    """Other options to try, as for an ablation, each set under a name that you choose. A variant's options apply on top
    of `options`, and its name fills the results' column `variant`."""
    repeats: int = Field(default=1, ge=1, le=limits.REPEATS)
    """How many times to explain each example, with other random draws each time. See [seed
    studies](../docs/seeds.md)."""
    max_seeds: int | None = Field(default=None, ge=1, strict=True)
    """Run a costly method under only this many of the study's `seeds`, from the first on. It is then tested against the
    others on those seeds, and is not ranked. See [seed studies](../docs/seeds.md#a-method-on-fewer-seeds)."""
    swept: Swept | None = None
    """attriflow fills this in for each method of a [sweep](../docs/sweeps.md). Do not set it."""

    @property
    def label(self) -> str:
        """The method's name in the results."""
        return self.name or self.method

    def candidates(self) -> list[Options]:
        """Each combination of the values to try on validation examples. Empty if the method is not tuned.

        A method may bring values of its own to try, which apply unless the config names one of their options.
        """
        built_in = METHODS.get(self.method).tuned_by_default
        values = (dict(built_in) if built_in.keys().isdisjoint([*self.options, *self.tune]) else {}) | self.tune
        combinations = product(*values.values()) if values else ()
        return [dict(zip(values, combination, strict=True)) for combination in combinations]

    @model_validator(mode="after")
    def _check_tune(self) -> Self:
        if self.tune and self.method in CONTROLS:
            raise ValueError(f"'{self.method}' is a control, and is not tuned. Remove its 'tune'.")
        if self.tune and self.method == STORED:
            raise ValueError("stored scores are for test examples, and cannot be tuned. Remove its 'tune'.")
        for name, values in self.tune.items():
            if name in self.options:
                raise ValueError(f"'{name}' is in both 'options' and 'tune'. Keep one.")
            if not values or len(set(map(canonical_json, values))) < len(values):
                raise ValueError(f"'tune.{name}' lists no value, or one twice. List each value once.")
        if math.prod(map(len, self.tune.values())) > _MOST_CANDIDATES:
            raise ValueError(f"'tune' has more than {_MOST_CANDIDATES:,} combinations, which is the limit. List fewer.")
        return self

    def paths(self) -> dict[str, str]:
        """The paths of this method's stored scores, each under its key in the config. Empty for other methods."""
        option_sets = {"options": self.options} | {f"variants.{name}": at for name, at in self.variants.items()}
        named = {f"methods.{self.label}.{key}.path": options.get("path") for key, options in option_sets.items()}
        return {key: path for key, path in named.items() if path and self.method == STORED}

    def with_paths(self, change: Callable[[str], str]) -> Self:
        """A copy with `change` applied to each of `paths`."""
        if not self.paths():
            return self
        changed = self.model_copy(deep=True)
        for options in (changed.options, *changed.variants.values()):
            options |= with_path(self.method, options, change)
        return changed

    @model_validator(mode="after")
    def _resolve_paths(self, info: ValidationInfo) -> Self:
        return self.with_paths(lambda path: resolve_path(path, info))

    @model_serializer(mode="wrap")
    def _write_paths(self, write: SerializerFunctionWrapHandler, info: SerializationInfo) -> object:
        """`model_dump(context=function)` rewrites these paths as it does every `LocalPath`."""
        return write(self.with_paths(info.context) if info.context else self)


class MetricChoice(Choice):
    """One entry of a config's `metrics`: a metric family, with its options and its name in the results."""

    metric: str
    """The name of a built-in metric family, or of a metric that a plug-in registers. `attriflow list` shows them."""

    @property
    def label(self) -> str:
        """The metric family's name in the results."""
        return self.name or self.metric


def _name_or_mapping(key: str, model: type[Choice]) -> BeforeValidator:
    """A validator that reads a bare name, such as `lime`, as the mapping `{key: lime}`."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value, json_schema_input_type=str | model
    )


class Synthetic(Settings):
    experiments: list[Experiment] = []
    """Which of [SLALOM's experiments](../docs/slalom.md) on generated data the study runs."""
    steps: int = Field(default=400, ge=10)
    """The training steps for each model of these experiments. `recovery` takes six times as many."""


class Tracking(Settings):
    uri: str | None = None
    """The MLflow server or database that tracks the study. By default `results/mlflow.db`. The environment variable
    `MLFLOW_TRACKING_URI` overrides this key."""

    @model_validator(mode="after")
    def _without_password(self) -> Self:
        if self.uri and "@" in self.uri:
            raise ValueError("'uri' is recorded, so it may hold no password. Use MLFLOW_TRACKING_URI for that.")
        return self


class Study(Settings):
    """A study's whole config: its data sets, models, seeds, methods and metrics."""

    name: Name = "default"
    """The study's name. It names the folder `results/<name>/` and the MLflow experiment."""
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)
    """A model with `finetune`, or with `{seed}` in its `id`, is explained once for each of these seeds. Other models
    take only the first."""
    datasets: dict[Name, Dataset] = Field(min_length=1)
    """The data sets, each under a name that you choose."""
    models: dict[Name, Model] = Field(min_length=1)
    """The models, each under a name that you choose."""
    methods: list[Annotated[MethodChoice, _name_or_mapping("method", MethodChoice)]] = Field(
        default=[MethodChoice(method=name) for name in DEFAULT_METHODS]
    )
    """The attribution methods to compare. The controls, such as random scores, are always added."""
    metrics: list[Annotated[MetricChoice, _name_or_mapping("metric", MetricChoice)]] = Field(
        default=[MetricChoice(metric=family.name) for family in METRICS.built_in if family.by_default]
    )
    """The metric families that judge the methods. Each runs on the data sets that it fits."""
    evaluation: Evaluation = Evaluation()
    """The choices in how explanations are judged. They can decide which method wins, so they are the same for all
    methods, and the report shows them."""
    ours: str | None = None
    """The name of your own method. [The main table](../docs/paper.md) tests it against each rival."""
    display_names: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """What the tables and figures call a method, metric, model or data set. Each key is a name in the results."""
    plugins: list[LocalPath] = []
    """Python files of yours that register methods or metrics."""
    calibration_texts: PositiveInt = 32
    """The number of validation examples on which methods are tuned, and on which DMDIntel chooses its layer."""
    shard_size: PositiveInt = 250
    """The number of examples in a shard, which is the part of the test split that one job explains or evaluates."""
    threads: PositiveInt = 1
    """The number of CPU threads for each job that runs a model."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """Where the models run. `auto` takes a GPU if there is one. `cuda` stops at once if there is none."""
    synthetic: Synthetic = Synthetic()
    """SLALOM's experiments on generated data."""
    tracking: Tracking = Tracking()
    """Where MLflow records the study."""

    def shown(self, name: str) -> str:
        """The name that tables and figures give a method, a model or a data set.

        That is the name in `display_names`, or else a built-in method's title, or else `name` itself. A model or method
        that stands for one value of a swept setting gets a name such as `LIME (budget: 100)`.
        """
        sweeps = {key: model.swept for key, model in self.models.items()}
        sweeps |= {choice.label: choice.swept for choice in self.methods}
        swept = sweeps.get(name)
        if name not in self.display_names and swept and swept.of != name:
            return f"{self.shown(swept.of)} ({swept.setting}: {swept.value})"
        titles = {method.name: method.label for method in METHODS.built_in}
        for choice in self.methods:
            if choice.method == captum_options.METHOD and name == (choice.swept.of if choice.swept else choice.label):
                swept_options = choice.swept.setting if choice.swept else ""
                titles[name] = captum_options.title_of(name, choice.options, swept_options)
        return self.display_names.get(name) or titles.get(name, name)

    @property
    def our_method(self) -> str | None:
        """The name in the results of the user's own method, as the config's `ours` names it. None if `ours` names none.

        If that method sweeps an option over several values, this is the name of the method with the first value.
        """
        for choice in self.methods:
            if choice.swept and choice.swept.position > 0:
                continue
            if self.ours == choice.label or (choice.swept and self.ours == choice.swept.of):
                return choice.label
        return None

    def seeds_of_model(self, name: str) -> list[int]:
        """The seeds under which the named model runs: all if each gives another trained model, and else the first."""
        return self.seeds if self.models[name].varies_by_seed else self.seeds[:1]

    def seeds_of(self, choice: MethodChoice) -> list[int]:
        """The seeds under which this method explains a model that varies by seed."""
        return self.seeds[: choice.max_seeds]

    def methods_on_fewer_seeds(self) -> dict[str, list[int]]:
        """The seeds of each method whose `max_seeds` leaves out some of the study's trained models, by its name."""
        if not any(model.varies_by_seed for model in self.models.values()):
            return {}
        return {choice.label: seeds for choice in self.methods if (seeds := self.seeds_of(choice)) != self.seeds}

    def idle_seeds(self) -> list[str]:
        """A list with one warning if the study has several seeds and a model that they do not change, else empty.

        Such a model uses only the first seed. Models that run only on data sets marked `illustration` do not count.
        """
        judged_datasets = {name for name, dataset in self.datasets.items() if not dataset.illustration}
        untrained = [
            f"'{name}'"
            for name, model in self.models.items()
            if not model.varies_by_seed and judged_datasets & set(model.datasets or judged_datasets)
        ]
        if len(self.seeds) == 1 or not untrained:
            return []
        return [
            f"Without 'finetune', only the first of the {len(self.seeds)} seeds runs for {', '.join(untrained)}. "
            "For checkpoints trained elsewhere, put {seed} into the model's 'id'. "
            "To see how much a method's own sampling matters, give it 'repeats', as in {method: lime, repeats: 3}."
        ]

    def metrics_for(self, name: str) -> list[MetricChoice]:
        """The study's metric families that run on the data set `name`: those that are asked for there, and fit it."""
        chosen = (choice for choice in self.metrics if choice.runs_on(name))
        return [choice for choice in chosen if METRICS.get(choice.metric).fits(self.datasets[name])]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        for key, names in (
            ("seeds", self.seeds),
            ("methods", [choice.label for choice in self.methods]),
            ("metrics", [choice.label for choice in self.metrics]),
        ):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                remedy = "Remove one" if key == "seeds" else "Remove one, or give it its own 'name'"
                raise ValueError(f"'{key}' lists '{repeated[0]}' twice. {remedy}.")
        entries: dict[str, Any] = {f"models.{name}": model for name, model in self.models.items()}
        entries |= {f"methods.{choice.label}": choice for choice in self.methods}
        entries |= {f"metrics.{choice.label}": choice for choice in self.metrics}
        for key, entry in entries.items():
            for name in entry.datasets or ():
                if name not in self.datasets:
                    raise ValueError(f"'{key}.datasets' names the unknown '{name}'. {suggest(name, self.datasets)}")
        for name, model in self.models.items():
            self._check_model(f"models.{name}", model)
        return self

    def _check_model(self, key: str, model: Model) -> None:
        try:
            model.check_for([self.datasets[name].kind for name in model.datasets or self.datasets])
        except ValueError as error:
            raise ValueError(f"'{key}' {error}") from None
