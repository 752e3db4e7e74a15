"""The description of a metric: its name, direction, range and role. The code that computes a metric declares one."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from attriflow.settings import Settings

Direction = Literal["higher", "lower", "neither"]
Role = Literal["headline", "minor", "curve", "property", "check", "diagnostic"]
_PLACEHOLDERS = {"k": r"\d+", "reference": "[^/]+", "kind": "[^/]+"}
"""For each placeholder that a metric's name may hold, the regular expression of what it stands for."""
_MAIN_METRIC_PRIORITY = 1000
"""The priority (`Metric.lead`) given to the main metric that a config names. It is above every declared priority."""


class Metric(Settings):
    """The description of one number that a study records for each example."""

    name: str
    """The metric's name in the results, such as `rbo/{reference}`. `{k}` stands for a number, and `{reference}` or
    `{kind}` for a name, such as that of the annotation that scores are compared with."""
    label: str
    """The metric's name on a figure's axis, with the same placeholders as in `name`."""
    direction: Direction
    """Whether higher or lower values mean a better explanation, or neither."""
    range: tuple[float | None, float | None] = (None, None)
    """The lowest and the highest value that the metric's mean can have. `None` leaves that end open."""
    description: str
    """What the metric measures, in words for the report."""
    role: Role = "headline"
    """How the report treats the metric.

    - `headline`: it gets a figure and a verdict, for the smallest k only.
    - `minor`: it gets a table.
    - `curve`: it is drawn over k.
    - `property`: it describes an explanation without measuring whether it is true, as sparseness does, so it gets
      values and no verdict.
    - `check`: a method passes or fails it.
    - `diagnostic`: it describes a method's own work.
    """
    lead: int = 0
    """The metric's priority. Of a data set's metrics with the role `headline`, the one with the highest priority is the
    main metric, by which the report ranks the methods."""
    k_label: str = ""
    """For a metric that is drawn as a curve over k, the label of the k axis."""
    bound: float = 0.0
    """For a pass-or-fail metric (the role `check`), the threshold.

    A method passes if the confidence interval of its mean lies on the better side of the threshold. If neither side is
    better, the interval must lie within this distance of zero.
    """
    skips_undefined: bool = False
    """Whether a method's mean leaves out the examples on which the metric is undefined, as some official code does.

    Otherwise those examples get the value that random scores have on the metric.
    """

    @property
    def can_lead(self) -> bool:
        """Whether methods can be ranked by this metric, so that it can be a study's main metric."""
        return self.role in ("headline", "minor") and self.direction != "neither"

    @property
    def passing_rule(self) -> str:
        """For a pass-or-fail metric, a sentence for the report that says when a method passes."""
        passing_side = {"higher": "above {:g}", "lower": "below {:g}", "neither": "within {:g} of zero"}[self.direction]
        return f"A method passes if its interval lies {passing_side.format(self.bound)}."

    def outcome(self, low: float, high: float) -> Literal["passes", "fails", "unclear"]:
        """Say whether a method passes this metric's `bound`, given its mean's confidence interval `low` to `high`.

        The outcome is "unclear" if the interval lies partly on the passing side and partly not.
        """
        least, most = {
            "higher": (self.bound, math.inf),
            "lower": (-math.inf, self.bound),
            "neither": (-self.bound, self.bound),
        }[self.direction]
        if least < low and high < most:
            return "passes"
        return "fails" if high <= least or most <= low else "unclear"

    def match(self, name: str) -> dict[str, str] | None:
        """Return what each placeholder stands for in a `name` from the results, or `None` if it is another metric's.

        For `rbo/{reference}`, the name `rbo/gpt` gives {"reference": "gpt", "alias": ""}. `alias` is the ending, such
        as "/strict", that names get if the config lists their group of metrics under a name of its own.
        """
        pattern = self.name.format(**{key: f"(?P<{key}>{value})" for key, value in _PLACEHOLDERS.items()})
        match = re.fullmatch(pattern.replace(".", r"\.") + "(?P<alias>/.+|)", name)
        return match.groupdict() if match else None

    def k_in(self, name: str) -> int:
        """Return the number that stands for `{k}` in a name from the results, or 0 if there is none."""
        return int((self.match(name) or {}).get("k", 0))

    def label_of(self, name: str) -> str:
        """Return the label for a name from the results, with its placeholders filled: "RBO, gpt" for `rbo/gpt`."""
        placeholders = self.match(name) or {"alias": ""}
        return self.label.format(**placeholders) + placeholders["alias"].replace("/", ", ")


def find_declaration(name: str, metrics: Iterable[Metric]) -> Metric | None:
    """Return the metric that a name from the results belongs to, or `None` if it belongs to none of them.

    The closest match wins: `rbo/gpt` belongs to `rbo/{reference}`, even beside a plug-in named `rbo`.
    """
    matches = [(len(match["alias"]), metric) for metric in metrics if (match := metric.match(name))]
    return min(matches, key=lambda pair: pair[0])[1] if matches else None


def headlines(declared: Mapping[str, Metric]) -> list[str]:
    """Return the names of the metrics with the role `headline`, which get a figure each, highest priority first.

    A metric that was computed at several k counts only at the smallest, where chance does least well.
    """
    candidates = {name: metric for name, metric in declared.items() if metric.role == "headline"}

    def least_k(metric: Metric) -> int:
        return min(metric.k_in(name) for name in candidates if candidates[name] == metric)

    names = [name for name, metric in candidates.items() if metric.k_in(name) == least_k(metric)]
    return sorted(names, key=lambda name: (-candidates[name].lead, name))


def matches_main_metric(name: str, lead: str) -> bool:
    """Whether a name from the results is the metric that the config's `evaluation.lead` asks for.

    `auprc` also matches `auprc/human`, since each data set has its own name for the annotation that scores are compared
    with.
    """
    return f"{name}/".startswith(f"{lead}/")


def with_main_metric(declared: Mapping[str, Metric], lead: str | None) -> dict[str, Metric]:
    """Return a copy of `declared` in which the metric named `lead` has the role `headline` and the top priority.

    Nothing changes if `lead` is `None`, or names a metric by which methods cannot be ranked.
    """
    metrics = dict(declared)
    for name, metric in declared.items():
        if lead and matches_main_metric(name, lead) and metric.can_lead:
            metrics[name] = metric.model_copy(update={"role": "headline", "lead": _MAIN_METRIC_PRIORITY})
    return metrics


def diagnostic(name: str, label: str, description: str, most: float | None = None) -> Metric:
    """Declare a number that describes a method's own work, such as its time or the error of its fit.

    It lies between 0 and `most`, or has no upper bound if `most` is `None`. Lower is better.
    """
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
"""What a study records for any method: its time and, if its scores should sum to the output, how far they miss it."""
