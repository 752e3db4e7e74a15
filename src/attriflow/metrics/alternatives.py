"""Other evaluation choices, under which the same explanations are judged again. Nothing here imports torch."""

import json
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, JsonValue, PositiveInt

from attriflow.settings import Settings

RankBy = Literal["value", "magnitude"]
Texts = Literal["all", "correct"]
Fractions = Annotated[list[Annotated[float, Field(gt=0, le=1)]], Field(min_length=1)]
Persistence = Annotated[float, Field(gt=0, lt=1)]
_Baseline = Literal["zero", "minimum", "blur"]


def baseline_name(value: object) -> object:
    """Our name for a baseline that may be written as Quantus writes it."""
    return "zero" if value == 0 else "minimum" if value == "black" else value


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


PerturbBaseline = Annotated[_Baseline, BeforeValidator(baseline_name)]
_STANDARD: dict[str, dict[str, list[JsonValue]]] = {
    "text": {
        "rank_by": [*get_args(RankBy)],
        # Every tokenizer has the underscore, and it says nothing about any label.
        "replacement": [None, "_"],
        "fractions": [[0.1], [0.5]],
        "drop_stop_words": [True, False],
        "faithfulness_on": [*get_args(Texts)],
        "agreement_on": [*get_args(Texts)],
    },
    "image": {"perturb_baseline": [*get_args(_Baseline)], "patch": [16, 8]},
}
_FOR_ANY_INPUT = ("rank_by", "fractions")
_ELSEWHERE = {
    "k": "Each k is a metric of its own, so list them all in 'evaluation.k'.",
    "baseline": "It changes the explanations, so sweep the methods' option 'baseline'. What a picture's removed "
    "pixels are set to is 'perturb_baseline'.",
}


class Alternative(Settings):
    """The study's own evaluation, with one setting changed."""

    setting: str
    value: JsonValue

    @property
    def name(self) -> str:
        """As a config would write it."""
        is_word = isinstance(self.value, str) and self.setting != "replacement"
        # In the result files, a semicolon separates names.
        written = json.dumps(self.value, ensure_ascii=False).replace(";", r"\u003b")
        return f"{self.setting}: {self.value if is_word else written}"

    def fits(self, inputs: str) -> bool:
        return self.setting in _FOR_ANY_INPUT or (self.setting in _STANDARD["image"]) == (inputs == "image")


class Alternatives(Settings):
    standard: bool = False
    """Add [the standard alternatives](../docs/alternatives.md). `alternatives: standard` is short for this."""
    rank_by: list[RankBy] = []
    """Other values of `evaluation.rank_by`, which says how signed scores are ranked."""
    replacement: list[str | None] = []
    """Other texts to put in place of a removed word. `null` deletes the word."""
    fractions: list[Annotated[Fractions, BeforeValidator(_listed)]] = []
    """Other shares of the words or patches to remove. Each is one number, or a list of shares to average over."""
    faithfulness_on: list[Texts] = []
    """Other values of `evaluation.faithfulness_on`, which says on which examples faithfulness is measured."""
    agreement_on: list[Texts] = []
    """Other values of `evaluation.agreement_on`, which says on which examples agreement is measured."""
    drop_stop_words: list[bool] = []
    """Other values of `evaluation.drop_stop_words`, which says whether rankings leave out stop words."""
    rbo_p: list[Persistence] = []
    """Other values of `evaluation.rbo_p`, the persistence of rank-biased overlap."""
    perturb_baseline: list[PerturbBaseline] = []
    """For images, other values of the metrics' option `perturb_baseline`, which says what removed pixels are set to."""
    patch: list[PositiveInt] = []
    """For images, other values of the metrics' option `patch`, the side of a patch in pixels."""

    def for_inputs(self, inputs: str) -> list[Alternative]:
        """The standard ones for text or for images, and all of the user's own, each once."""
        settings = (_STANDARD[inputs] if self.standard else {}, self.model_dump(exclude={"standard"}))
        asked = (Alternative(setting=name, value=value) for part in settings for name in part for value in part[name])
        return list({alternative.name: alternative for alternative in asked}.values())


def _from_word_or_mapping(given: object) -> object:
    if given is None or given == "standard":
        return {"standard": given is not None}
    if not isinstance(given, dict | Alternatives):
        raise ValueError(f"{given!r} is not known. Write 'standard', or settings with lists of values.")
    for name in _ELSEWHERE.keys() & dict(given).keys():
        raise ValueError(f"'{name}' cannot be an alternative. {_ELSEWHERE[name]}")
    return {name: values if name == "standard" else _listed(values) for name, values in dict(given).items()}


GivenAlternatives = Annotated[
    Alternatives, BeforeValidator(_from_word_or_mapping, json_schema_input_type=Literal["standard"] | Alternatives)
]
