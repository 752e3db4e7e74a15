"""What a metric says about itself. Families of metrics declare theirs, and methods their diagnostics."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from attriflow.settings import Settings

Direction = Literal["higher", "lower", "neither"]
Role = Literal["headline", "minor", "curve", "property", "check", "diagnostic"]
_PLACEHOLDERS = {"k": r"\d+", "reference": "[^/]+", "kind": "[^/]+"}
_CHOSEN_LEAD = 1000


class Metric(Settings):
    """One number that a study records for each example."""

    name: str
    """Its name in the results. `{k}` stands for a number, and `{reference}` or `{kind}` for a name."""
    label: str
    """Its name on a figure's axis, with the same placeholders."""
    direction: Direction
    """Which values are better."""
    range: tuple[float | None, float | None] = (None, None)
    """The least and the most that its mean can be."""
    description: str
    role: Role = "headline"
    """A headline gets a figure and a verdict, for the smallest k only. A minor metric gets a table. A curve is drawn
    over k. A property, such as sparseness, describes an explanation without measuring whether it is true, so it gets
    values and no verdict. A check is passed or failed. A diagnostic describes a method's own work."""
    lead: int = 0
    """Of a data set's headlines, the one with the highest number opens the report."""
    k_label: str = ""
    """For a curve, what k counts."""
    bound: float = 0.0
    """A check is passed if its interval lies on the better side of this. With no direction, it must lie within this
    distance of zero."""
    skips_undefined: bool = False
    """Whether a method's mean leaves out the examples on which it has no value, as a benchmark's official code may.
    Otherwise they get the random control's value."""

    @property
    def can_lead(self) -> bool:
        return self.role in ("headline", "minor") and self.direction != "neither"

    @property
    def passing_rule(self) -> str:
        """For a check, the sentence that says what passes."""
        place = {"higher": "above {:g}", "lower": "below {:g}", "neither": "within {:g} of zero"}[self.direction]
        return f"A method passes if its interval lies {place.format(self.bound)}."

    def outcome(self, low: float, high: float) -> Literal["passes", "fails", "unclear"]:
        """For a check, what the interval from `low` to `high` shows."""
        least, most = {
            "higher": (self.bound, math.inf),
            "lower": (-math.inf, self.bound),
            "neither": (-self.bound, self.bound),
        }[self.direction]
        if least < low and high < most:
            return "passes"
        return "fails" if high <= least or most <= low else "unclear"

    def match(self, name: str) -> dict[str, str] | None:
        """What the placeholders stand for in this name. `alias` is the ending of a family that a study renamed."""
        pattern = self.name.format(**{key: f"(?P<{key}>{value})" for key, value in _PLACEHOLDERS.items()})
        found = re.fullmatch(pattern.replace(".", r"\.") + "(?P<alias>/.+|)", name)
        return found.groupdict() if found else None

    def k_in(self, name: str) -> int:
        return int((self.match(name) or {}).get("k", 0))

    def label_of(self, name: str) -> str:
        parts = self.match(name) or {"alias": ""}
        return self.label.format(**parts) + parts["alias"].replace("/", ", ")


def declaration(name: str, metrics: Iterable[Metric]) -> Metric | None:
    """The closest match: `rbo/gpt` belongs to `rbo/{reference}`, even beside a plug-in named `rbo`."""
    matches = [(len(found["alias"]), metric) for metric in metrics if (found := metric.match(name))]
    return min(matches, key=lambda match: match[0])[1] if matches else None


def headlines(declared: Mapping[str, Metric]) -> list[str]:
    """Of these metrics, those that get a figure, the leading one first.

    Of one metric at several k it is the smallest, where chance does least.
    """
    own = {name: metric for name, metric in declared.items() if metric.role == "headline"}

    def least_k(metric: Metric) -> int:
        return min(metric.k_in(name) for name in own if own[name] == metric)

    names = [name for name, metric in own.items() if metric.k_in(name) == least_k(metric)]
    return sorted(names, key=lambda name: (-own[name].lead, name))


def is_named(name: str, lead: str) -> bool:
    """`auprc` names `auprc/human` too, since each data set calls its reference what it likes."""
    return f"{name}/".startswith(f"{lead}/")


def with_lead(declared: Mapping[str, Metric], lead: str | None) -> dict[str, Metric]:
    """The same metrics, with the one that the study has chosen ahead of all headlines."""
    chosen = {name: one for name, one in declared.items() if lead and is_named(name, lead) and one.can_lead}
    ahead = {"role": "headline", "lead": _CHOSEN_LEAD}
    return dict(declared) | {name: metric.model_copy(update=ahead) for name, metric in chosen.items()}


def diagnostic(name: str, label: str, description: str, most: float | None = None) -> Metric:
    return Metric(
        name=name, label=label, direction="lower", range=(0, most), description=description, role="diagnostic"
    )


SECONDS = diagnostic("seconds", "seconds", "The method's time for one example.")
RELATIVE_RESIDUAL = diagnostic(
    "relative_completeness_error", "relative residual", "The residual, relative to max(1, |output|)."
)
COMMON_DIAGNOSTICS = (
    SECONDS,
    diagnostic("completeness_error", "residual", "How far a complete method's scores miss the output."),
    RELATIVE_RESIDUAL,
)
