"""Alternatives: evaluations with one setting changed, under which the same explanations are judged again.

Nothing here imports torch.
"""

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
    """Translate Quantus's names for what replaces a removed pixel (`0`, `black`) into ours (`zero`, `minimum`).

    Other values stay as they are.
    """
    if value == 0:
        return "zero"
    if value == "black":
        return "minimum"
    return value


def _as_list(value: object) -> object:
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
"""The values that `alternatives: standard` tries for each setting, for texts and for images."""
_FOR_ANY_INPUT = ("rank_by", "fractions")
_REFUSED_SETTINGS = {
    "k": "Each k is a metric of its own, so list them all in 'evaluation.k'.",
    "baseline": "It changes the explanations, so sweep the methods' option 'baseline'. What a picture's removed "
    "pixels are set to is 'perturb_baseline'.",
}
"""The evaluation settings that a config may not vary under `alternatives`, each with what to do instead."""


class Alternative(Settings):
    """One evaluation setting and another value for it, under which the same explanations are judged again."""

    setting: str
    value: JsonValue

    @property
    def name(self) -> str:
        """The setting and its value as a config would write them, such as `rank_by: magnitude`."""
        is_word = isinstance(self.value, str) and self.setting != "replacement"
        # In the result files, a semicolon separates names.
        written = json.dumps(self.value, ensure_ascii=False).replace(";", r"\u003b")
        return f"{self.setting}: {self.value if is_word else written}"

    def fits(self, inputs: str) -> bool:
        """Whether the changed setting applies to this kind of input, `text` or `image`."""
        return self.setting in _FOR_ANY_INPUT or (self.setting in _STANDARD["image"]) == (inputs == "image")


class Alternatives(Settings):
    standard: bool = False
    """Add [the standard alternatives](../docs/alternatives.md). `alternatives: standard` is short for this."""
    rank_by: list[RankBy] = []
    """Other values of `evaluation.rank_by`, which says how signed scores are ranked."""
    replacement: list[str | None] = []
    """Other texts to put in place of a removed word. `null` deletes the word."""
    fractions: list[Annotated[Fractions, BeforeValidator(_as_list)]] = []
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
        """Each changed setting once: any standard ones for `inputs` ("text" or "image"), then the user's."""
        standard = _STANDARD[inputs] if self.standard else {}
        by_name: dict[str, Alternative] = {}
        for setting, values in (*standard.items(), *self.model_dump(exclude={"standard"}).items()):
            for value in values:
                alternative = Alternative(setting=setting, value=value)
                by_name[alternative.name] = alternative
        return list(by_name.values())


def _from_word_or_mapping(written: object) -> object:
    """Expand the config's short forms: `null`, the word `standard`, and one value in place of a list."""
    if written is None or written == "standard":
        return {"standard": written is not None}
    if not isinstance(written, dict | Alternatives):
        raise ValueError(f"{written!r} is not known. Write 'standard', or settings with lists of values.")
    settings = dict(written)
    for name in settings:
        if name in _REFUSED_SETTINGS:
            raise ValueError(f"'{name}' cannot be an alternative. {_REFUSED_SETTINGS[name]}")
    return {name: values if name == "standard" else _as_list(values) for name, values in settings.items()}


WrittenAlternatives = Annotated[
    Alternatives, BeforeValidator(_from_word_or_mapping, json_schema_input_type=Literal["standard"] | Alternatives)
]
"""The type of `evaluation.alternatives` in a config, which accepts the short forms too."""
