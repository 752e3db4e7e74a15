"""What the methods' papers claim, and under which conditions. `claims.yaml` holds both."""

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
    """What a study's own names for its models, data sets and methods stand for, to match them with a paper's."""

    model_ids: dict[str, str]
    """Each model's Hugging Face id or path, such as `openai-community/gpt2`, by its name in the study."""
    sources: dict[str, str]
    """The built-in loader (the config's `source`, such as `imdb`) of each data set, by the data set's name in the
    study."""
    methods: dict[str, str]
    """Each method's registered name, such as `omenn`, by its name in the study."""
    scored_classes: dict[str, list[str]] = field(default_factory=dict)
    """By data set, the classes whose examples are explained, if the config limits them. A claim that is marked
    `by_class` is judged for each of these separately."""
    whole_and_tuned: list[str] | None = None
    """The models that are fine-tuned (by the study, or with a given adapter) and not cut to their first layers. None if
    that is not known, in which case any model may be compared with a paper's fine-tuned one."""
    options: dict[str, Options] = field(default_factory=dict)
    """Each method's options, by its name in the study."""
    words: dict[str, float] = field(default_factory=dict)
    """For each data set of texts, the median number of words in the explained examples."""
    reference_kinds: dict[str, dict[str, str]] = field(default_factory=dict)
    """The kind of each reference (an outside statement of which words matter), such as `gpt` for a GPT model's
    rankings. It is keyed by data set and then by the reference's name."""
    as_benchmarked: list[str] = field(default_factory=list)
    """The data sets from the linguistic benchmark of Ferrando et al. (BLiMP, IOI) that the study runs as the authors
    did: with their prompt, their split into scored pieces, their responses and their marked evidence."""


class Conditions(Settings):
    """The models, data sets, references (ground-truth explanations) and method options that a paper tested on.

    Each of `models`, `sources` and `references` is a pair. Its first part is a regular expression that the study's
    model id, data source or kind of reference must match. Its second describes the paper's choice, for the report.
    """

    models: tuple[str, str] = ("", "")
    sources: tuple[str, str] = ("", "")
    references: tuple[str, str] = ("", "")
    least_words: int = 0
    """The fewest words that the paper's texts have."""
    options: dict[str, Options] = {}
    """The options with which the paper ran each method."""
    least_options: dict[str, dict[str, int]] = {}
    """For each method, the paper's values of options in which the study may go higher but not lower, such as a budget
    of samples."""

    def unmet(self, subjects: Subjects, dataset: str, model: str, metric: str) -> list[str]:
        """A phrase for each of the paper's conditions that this data set, model and metric do not meet."""
        reference_name = metric.partition("/")[2].partition("/")[0]
        reference_kind = subjects.reference_kinds.get(dataset, {}).get(reference_name)
        checked = [(self.models, subjects.model_ids[model]), (self.sources, subjects.sources[dataset])]
        if reference_kind:
            checked.append((self.references, reference_kind))
        phrases = [
            f"the paper uses {description}" for (pattern, description), name in checked if not re.search(pattern, name)
        ]
        if subjects.words.get(dataset, self.least_words) < self.least_words:
            phrases.append(f"the paper's texts have {self.least_words} words or more")
        return phrases

    def other_options(self, subjects: Subjects, methods: Iterable[str]) -> list[str]:
        """A phrase, such as "pca with modes: 5", for each of the paper's options that these `methods` do not have."""
        phrases = []
        for label in dict.fromkeys(methods):
            ours, theirs = subjects.options.get(label, {}), self.options.get(subjects.methods[label], {})
            phrases += [f"{label} with {name}" for name in _differing(ours, theirs)]
            for name, least in self.least_options.get(subjects.methods[label], {}).items():
                if (ours.get(name, least) or 0) < least:
                    phrases.append(f"{label} with a {name} of at least {least:,}")
        return phrases


def _differing(ours: Options, theirs: Options) -> list[str]:
    """The paper's settings (`theirs`) for which the study has another value, each written as `name: value`.

    A setting that the study lacks does not count: it has no bearing on the metric, or is at its library's default.
    """
    return [
        Alternative(setting=name, value=value).name for name, value in theirs.items() if ours.get(name, value) != value
    ]


class Claim(Settings):
    """One statement from a paper, and how to test it. The comment at the top of `claims.yaml` explains the fields."""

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
    judged_variant: str = "main"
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
        """The paper's evaluation settings that differ from the study's, `choices`, each as `name: paper's value`.

        `source` names the data set, such as `imdb`, since a paper's settings may differ between data sets.
        """
        return _differing(choices, self.settings | self.settings_by_source.get(source, {}))


class Papers(Settings):
    """The contents of `claims.yaml`: each paper's citation, its conditions, and the claims."""

    papers: dict[str, str]
    conditions: dict[str, Conditions]
    claims: list[Claim]


@cache
def published() -> Papers:
    """The papers and their claims, read from `claims.yaml`."""
    text = (files("attriflow.analysis") / "claims.yaml").read_text(encoding="utf-8")
    # PyYAML's compiled parser is ten times as fast, but some of its builds lack it.
    return Papers(**yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
