"""How numbers, lists of names and evaluation settings are written in sentences for a reader."""

import json

import pandas as pd

MINUS = "\u2212"
_CHOICES_IN_WORDS = {
    "rank_by: value": "ranking by signed scores",
    "rank_by: magnitude": "ranking by the size of the scores",
    "replacement: null": "deleting removed text",
    "drop_stop_words: true": "ignoring stop words",
    "drop_stop_words: false": "counting stop words",
    "faithfulness_on: all": "measuring faithfulness on all examples",
    "faithfulness_on: correct": "measuring faithfulness only on correct predictions",
    "agreement_on: all": "measuring agreement on all examples",
    "agreement_on: correct": "measuring agreement only on correct predictions",
    "perturb_baseline: zero": "setting removed pixels to zero",
    "perturb_baseline: minimum": "setting removed pixels to the picture's lowest value",
    "perturb_baseline: blur": "blurring removed pixels",
}


def number(value: float) -> str:
    """A number as the report writes it: with fewer decimals the larger it is, and as a dash if it is missing."""
    if pd.isna(value):
        return "\u2013"
    size = abs(value)
    if 0 < size < 5e-4 or size >= 1e6:
        digits = ".2g"
    elif size < 10:
        digits = "z.3f"
    elif size < 1000:
        digits = ".1f"
    else:
        digits = ".0f"
    return format(value, digits).replace("-", MINUS)


def with_interval(value: float, low: float, high: float) -> str:
    """A number followed by its interval, as in "0.300 [0.100, 0.500]". A missing interval is left out."""
    if pd.isna(low):
        return number(value)
    if high - low >= 0.01:  # Digits far below the interval's width say nothing.
        value, low, high = round(value, 3), round(low, 3), round(high, 3)
    return f"{number(value)} [{number(low)}, {number(high)}]"


def plural(noun: str, count: int) -> str:
    """`noun`, with an "s" unless `count` is 1."""
    return noun if count == 1 else f"{noun}s"


def listed(names: list[str], conjunction: str = "and") -> str:
    """Names as they stand in a sentence: "a, b and c"."""
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def choice_in_words(alternative: str) -> str:
    """A changed evaluation setting as a phrase that can follow "when".

    `alternative` is its name in the result files. So `fractions: [0.5]` gives "taking the top 50% of the input".
    """
    setting, _, value = alternative.partition(": ")
    if alternative in _CHOICES_IN_WORDS:
        return _CHOICES_IN_WORDS[alternative]
    if setting == "replacement":
        return f"replacing removed text with \u201c{json.loads(value)}\u201d"
    if setting == "fractions":
        return f"taking the top {listed([f'{100 * share:g}%' for share in json.loads(value)])} of the input"
    if setting == "patch":
        return f"using patches of {value} pixels a side"
    if setting == "rbo_p":
        return f"setting the persistence of rank-biased overlap to {value}"
    return f"setting {setting} to {value}"


def under_choices(alternatives: list[str], conjunction: str = "or") -> str:
    """Changed evaluation settings as a clause, such as "when ignoring stop words or when counting stop words"."""
    return listed([f"when {choice_in_words(alternative)}" for alternative in alternatives], conjunction)
