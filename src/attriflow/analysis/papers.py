"""What the papers claim, and under which conditions. `claims.yaml` holds both."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Literal

import yaml
from pydantic import ConfigDict

from attriflow.metrics.alternatives import Alternative
from attriflow.registry import Options
from attriflow.settings import Settings


@dataclass
class Subjects:
    """What the names in a study stand for."""

    model_ids: dict[str, str]
    sources: dict[str, str]
    methods: dict[str, str]
    scored_classes: dict[str, list[str]] = field(default_factory=dict)
    """For the data sets that name them, the classes on which a claim `by_class` is judged apart."""
    whole_and_tuned: list[str] | None = None
    """The models that are fine-tuned and keep all their layers; None for all."""
    options: dict[str, Options] = field(default_factory=dict)
    """Each method's."""
    words: dict[str, float] = field(default_factory=dict)
    """For each data set of texts, the median length of those explained."""
    reference_kinds: dict[str, dict[str, str]] = field(default_factory=dict)
    """By data set and reference."""
    as_benchmarked: list[str] = field(default_factory=list)
    """The data sets of the linguistic benchmark that keep its prompt, units, responses and evidence."""


class Conditions(Settings):
    """What a paper tested on. Each pair is a pattern and its description."""

    models: tuple[str, str] = ("", "")
    sources: tuple[str, str] = ("", "")
    references: tuple[str, str] = ("", "")
    least_words: int = 0
    options: dict[str, Options] = {}
    """The options that each method ran with."""
    least_options: dict[str, dict[str, int]] = {}
    """By method, the options that may be larger."""

    def unmet(self, subjects: Subjects, dataset: str, model: str, metric: str) -> list[str]:
        """What the paper has that this part of the study lacks."""
        reference = subjects.reference_kinds.get(dataset, {}).get(metric.partition("/")[2].partition("/")[0])
        own = ((self.models, subjects.model_ids[model]), (self.sources, subjects.sources[dataset]))
        checked = (*own, (self.references, reference)) if reference else own
        lacks = [f"the paper uses {about}" for (pattern, about), name in checked if not re.search(pattern, name)]
        if subjects.words.get(dataset, self.least_words) < self.least_words:
            lacks.append(f"the paper's texts have {self.least_words} words or more")
        return lacks

    def other_options(self, subjects: Subjects, methods: Iterable[str]) -> list[str]:
        """Where these methods of the study have other options than the paper's, what it has."""
        lacks = []
        for label in dict.fromkeys(methods):
            ours, theirs = subjects.options.get(label, {}), self.options.get(subjects.methods[label], {})
            lacks += [f"{label} with {name}" for name in _differing(ours, theirs)]
            for name, least in self.least_options.get(subjects.methods[label], {}).items():
                if ours.get(name, least) < least:
                    lacks.append(f"{label} with a {name} of at least {least:,}")
        return lacks


def _differing(ours: Options, theirs: Options) -> list[str]:
    """A setting that ours lack has no bearing on the metric, or is at its library's default."""
    return [
        Alternative(setting=name, value=value).name for name, value in theirs.items() if ours.get(name, value) != value
    ]


class Claim(Settings):
    """The head of `claims.yaml` explains the fields."""

    model_config = ConfigDict(allow_inf_nan=True)
    id: str
    claim: str
    published: str
    test: Literal["ahead", "at_most", "within", "between"]
    metric: str
    conditions: Conditions = Conditions()
    settings: Options = {}
    settings_by_source: dict[str, Options] = {}
    method: str = ""
    models: str = ""
    sources: str = ""
    rivals: list[str] = []
    variants: list[str] = []
    behind: int = 0
    bound: float = 0.0
    each: bool = False
    by_class: bool = False
    experiment: str = ""
    low: float = 0.0
    high: float = 0.0

    @property
    def paper(self) -> str:
        return self.id.split("-")[0]

    def other_settings(self, choices: Options, source: str) -> list[str]:
        """Where an evaluation's choices are not those of the claim's source, what that has."""
        return _differing(choices, self.settings | self.settings_by_source.get(source, {}))


class Papers(Settings):
    papers: dict[str, str]
    conditions: dict[str, Conditions]
    claims: list[Claim]


@cache
def published() -> Papers:
    return Papers(**yaml.safe_load((files("attriflow.analysis") / "claims.yaml").read_text(encoding="utf-8")))
