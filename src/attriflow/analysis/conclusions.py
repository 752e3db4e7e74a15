"""Which method is best on one model, how sure that is, and how to say so in plain words.

The best method is picked after seeing the data, so any pair of methods could have ended up on top. Its lead therefore
counts as *beyond noise* only if it wins its paired test against every other method, after the correction over all pairs
that `comparisons.csv` applies. The next-best mean alone would not do: a method further down may be noisier.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import pandas as pd

from attriflow.analysis import checks
from attriflow.analysis.ranks import with_ties
from attriflow.analysis.robustness import MAIN
from attriflow.analysis.seeds import have_fewer_seeds
from attriflow.analysis.standing import choices_in
from attriflow.analysis.tables import MIN_EXAMPLES, SIGNS, TOO_FEW
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.analysis.wording import listed, number, under_choices
from attriflow.methods.registry import CONTROLS

DisplayName = Callable[[str], str]
"""Gives the name under which a reader knows a method."""
_OPPOSITE = {"better": "worse", "worse": "better"}
_FLAGS_IN_WORDS = {
    TOO_FEW: f"there are too few examples (a test needs {MIN_EXAMPLES} unrelated ones)",
    checks.COLLAPSED: "the model gives the same answer to everything",
    checks.AT_CHANCE: "the model is not shown to do better than guessing",
    checks.NOT_CONVERGED: "the scores have not converged",
    checks.IGNORES_INPUT: "the maps ignore the picture",
}
_AGAINST_CONTROLS = {
    "beats": "beats the controls",
    "unclear": "is not shown to beat the controls",
    "worse": "loses to a control",
}


class Result(StrEnum):
    """How a comparison of methods ends, in the words of a label."""

    CLEAR = "Clear winner"
    CLOSE = "Too close to call"
    MIXED = "No clear winner"
    NOT_ABOVE_CONTROLS = "No winner"
    ONLY_METHOD = "Only one method"
    UNDECIDED = "No verdict"


@dataclass
class Conclusion:
    """What the tests say about the best method, by one metric on one data set and model.

    A *control* is a method that never reads the model, such as random scores. Controls are never named best.
    """

    means: dict[str, float]
    """The mean of each method and control, from the best to the worst."""
    flags: dict[str, str]
    """For each method that gets no verdict, the reason, such as "too few examples"."""
    verdicts: dict[str, str]
    """Each method's verdict against the controls: "beats", "unclear", "worse" or "no verdict"."""
    best: list[str] = field(default_factory=list)
    """The method with the best mean, or those that tie for it. Flagged methods, and those on fewer seeds, stay out."""
    rivals: dict[str, str] = field(default_factory=dict)
    """How the best method fares against each other unflagged one, from the best mean down: "better", "unclear" or
    "worse"."""
    control_on_top: str | None = None
    """The best control, if its mean is at least as good as the best method's."""
    ours: str | None = None
    rivals_of_ours: dict[str, str] = field(default_factory=dict)
    """Like `rivals`, for the method that the user names as `ours`."""
    best_instead: dict[str, list[str]] = field(default_factory=dict)
    """For each alternative (a changed evaluation setting) under which the best mean is another method's: whose."""
    lead_unclear_under: list[str] = field(default_factory=list)
    """The other alternatives under which a lead that is beyond noise is no longer so."""
    n_alternatives: int = 0
    on_fewer_seeds: set[str] = field(default_factory=set)
    """The methods whose mean is of only some of the seeds."""

    @property
    def within_noise(self) -> list[str]:
        """The methods that are not shown to be worse than the best one, including any that tie with it."""
        return [method for method, outcome in self.rivals.items() if outcome != "better"]

    @property
    def result(self) -> Result:
        if not self.best:
            return Result.UNDECIDED
        if not any(self.verdicts.get(method, "beats") == "beats" for method in (*self.best, *self.within_noise)):
            return Result.NOT_ABOVE_CONTROLS
        if not self.rivals:
            return Result.ONLY_METHOD
        if "worse" in self.rivals.values():
            return Result.MIXED
        return Result.CLOSE if self.within_noise else Result.CLEAR

    def text(self, shown: DisplayName = str) -> str:
        """The whole conclusion as one paragraph."""
        return " ".join(filter(None, (self.about_ours(shown), self.answer(shown), *self.remarks(shown))))

    def answer(self, shown: DisplayName = str) -> str:
        """One sentence that names the best method, and says whether its lead is beyond noise."""
        if not self.best:
            return f"No method can be named best, since {self._why_none()}."
        if self.result is not Result.NOT_ABOVE_CONTROLS:
            return f"{self._about_lead(shown)}."
        if len(self.best) > 1:
            return f"{self._about_lead(shown)}, but none of them is shown to beat the controls."
        conjunction = "and" if self.within_noise else "but"
        return f"{self._about_lead(shown)}, {conjunction} it {_AGAINST_CONTROLS[self.verdicts[self.best[0]]]}."

    def remarks(self, shown: DisplayName = str) -> list[str]:
        """Sentences on further close methods, the controls, flagged methods, and other evaluation choices."""
        if not self.best:
            return []
        sentences = []
        named = [*self.best, *(_with_outcome(self.rivals, "worse") or self.within_noise[:1])]
        if others := [shown(method) for method in self.within_noise if method not in named]:
            sentences.append(f"The tests cannot rule out {listed(others, 'or')} either.")
        sentences.append(self._about_controls(shown))
        order = list(self.means)
        sentences += [
            f"{self._with_means([method], shown)} is left out, since {_flag_in_words(flag)}."
            for method, flag in self.flags.items()
            if order.index(method) < order.index(self.best[0])
        ]
        return [sentence for sentence in (*sentences, *self._about_alternatives(shown)) if sentence]

    def about_ours(self, shown: DisplayName = str) -> str:
        """A sentence on how the user's own method stands, or "" if there is none or no method gets a verdict."""
        if self.ours is None or not self.best:
            return ""
        subject = f"Your method, {shown(self.ours)},"
        if self.ours not in self.means:
            return f"{subject} has no value here."
        if self.ours in self.flags:
            return f"{subject} gets no verdict, since {_flag_in_words(self.flags[self.ours])}."
        clauses = []
        for outcome, words in (("better", "better than"), ("unclear", "within noise of"), ("worse", "worse than")):
            if names := [shown(method) for method in _with_outcome(self.rivals_of_ours, outcome)]:
                is_all = len(names) == len(self.rivals_of_ours) > 1
                clauses.append(f"is {words} {'every other method' if is_all else listed(names)}")
        if verdict := _AGAINST_CONTROLS.get(self.verdicts.get(self.ours, "")):
            clauses.append(verdict)
        return f"{subject} {'; it '.join(clauses)}." if clauses else ""

    def _about_lead(self, shown: DisplayName) -> str:
        best, mean = listed([shown(method) for method in self.best]), number(self.means[self.best[0]])
        if len(self.best) > 1:
            return f"{best} tie for the best mean ({mean})"
        if not self.rivals:
            return f"{best} ({mean}) is the only method that can be judged"
        if not self.within_noise:
            runner_up = self._with_means(list(self.rivals)[:1], shown)
            return f"{best} is best ({mean}), and its lead over the next, {runner_up}, is beyond noise"
        if ahead := _with_outcome(self.rivals, "worse"):
            names = listed([shown(method) for method in ahead])
            return f"{best} has the best mean ({mean}), but is worse than {names} on the seeds and examples they share"
        closest = self._with_means(self.within_noise[:1], shown)
        return f"{best} has the best mean ({mean}), but its lead over {closest} is within noise"

    def _with_means(self, methods: list[str], shown: DisplayName) -> str:
        """Names with their means. A mean of fewer seeds cannot be set beside the others, and is not given."""
        figures = {method: number(mean) for method, mean in self.means.items()}
        figures |= dict.fromkeys(self.on_fewer_seeds, "run under fewer seeds")
        return listed([f"{shown(method)} ({figures[method]})" for method in methods])

    def _why_none(self) -> str:
        if self.flags:
            return listed([_flag_in_words(flag) for flag in dict.fromkeys(self.flags.values())])
        if set(self.means) <= set(CONTROLS):
            return "none has a value" + ", apart from the controls" * bool(self.means)
        return "none ran under all the seeds"

    def _about_controls(self, shown: DisplayName) -> str:
        verdicts = {method: self.verdicts[method] for method in self.best if method in self.verdicts}
        sentences = []
        if self.result is not Result.NOT_ABOVE_CONTROLS and self.best != [self.ours]:  # Else that has been said.
            if len(verdicts) == len(self.best) and len(set(verdicts.values())) == 1:
                subject = "Each" if len(self.best) > 1 else shown(self.best[0])
                sentences.append(f"{subject} {_AGAINST_CONTROLS[verdicts[self.best[0]]]}.")
            else:
                sentences += [f"{shown(name)} {_AGAINST_CONTROLS[verdict]}." for name, verdict in verdicts.items()]
        others = [shown(name) for name in self.means if self.verdicts.get(name) == "beats" and name not in self.best]
        if self.control_on_top:
            sentences.append(f"The control {self._with_means([self.control_on_top], shown)} does at least as well.")
        elif others and "beats" not in verdicts.values():
            sentences.append(f"Only {listed(others)} can be shown to beat the controls.")
        elif others:
            sentences.append(f"{listed(others)} also {'beat' if len(others) > 1 else 'beats'} the controls.")
        return " ".join(sentences)

    def _about_alternatives(self, shown: DisplayName) -> list[str]:
        if not self.n_alternatives or not self.rivals:
            return []
        by_winner: dict[str, list[str]] = {}
        for alternative, methods in self.best_instead.items():
            by_winner.setdefault(listed([shown(method) for method in methods]), []).append(alternative)
        sentences = [f"{names} would come first {under_choices(choices)}." for names, choices in by_winner.items()]
        if self.lead_unclear_under:
            sentences.append(f"The lead would not be beyond noise {under_choices(self.lead_unclear_under)}.")
        if sentences:
            return sentences
        count = self.n_alternatives
        tried = f"any of the {count} other evaluation choices" if count > 1 else "the one other evaluation choice"
        return [f"No other method comes first under {tried} that the study tried."]


def conclude(
    summary: pd.DataFrame,
    comparisons: pd.DataFrame,
    verdicts: pd.DataFrame,
    metric: str,
    direction: str,
    *,
    alternatives: pd.DataFrame | None = None,
    robustness: pd.DataFrame | None = None,
    ours: str | None = None,
    tests_of_ours: pd.DataFrame | None = None,
    on_fewer_seeds: Collection[str] = (),
) -> Conclusion:
    """Decide which method is best by `metric`, and how sure that is. `Conclusion.text` puts the result into words.

    The frames are the result tables of those names (`tests_of_ours` is `ours.csv`), for one data set and model. Only
    the methods in `summary` compete. `direction` says whether "higher" or "lower" is better. `on_fewer_seeds` names the
    methods that run under only some seeds: they cannot be named best, but the best must beat them.
    """
    sign = SIGNS[direction]
    rows = _by_metric(summary, metric)
    rows = rows[(rows["variant"] == "main") & (rows["class"] == "all")].dropna(subset="mean")
    rows = rows.sort_values("mean", ascending=sign < 0, kind="stable")
    means = dict(zip(rows["method"], rows["mean"], strict=True))
    judged = _by_metric(verdicts, metric)
    judged = judged[judged["method"].isin(means)].set_index("method")
    pairs = _by_metric(comparisons, metric)
    pairs = pairs[pairs["variant_b"] == "main"]
    flags = {method: _flag_of(method, judged, pairs) for method in means if method not in CONTROLS}
    flags = {method: flag for method, flag in flags.items() if flag}
    conclusion = Conclusion(means, flags, judged["verdict"].to_dict(), ours=ours)
    outcomes = _pair_outcomes(pairs)
    if tests_of_ours is not None:
        # That method was named beforehand, and the report's main table shows these tests for it.
        for test in _by_metric(tests_of_ours, metric).itertuples():
            outcomes[test.method, test.against] = test.verdict
            outcomes[test.against, test.method] = _OPPOSITE.get(test.verdict, test.verdict)
    methods = [method for method in means if method not in CONTROLS and method not in conclusion.flags]

    def rivals_of(method: str) -> dict[str, str]:
        tested = {rival: outcomes.get((method, rival), "unclear") for rival in methods if rival != method}
        return {rival: "unclear" if outcome == NO_VERDICT else outcome for rival, outcome in tested.items()}

    conclusion.on_fewer_seeds = set(rows[have_fewer_seeds(rows, on_fewer_seeds)]["method"])
    ranked = [method for method in methods if method not in conclusion.on_fewer_seeds]
    conclusion.best = _first({method: means[method] for method in ranked}, sign)
    if not conclusion.best:
        return conclusion
    conclusion.rivals = rivals_of(conclusion.best[0]) | dict.fromkeys(conclusion.best[1:], "unclear")
    conclusion.rivals_of_ours = rivals_of(ours) if ours and ours in methods else {}
    with_controls = {name: mean for name, mean in means.items() if name in CONTROLS or name in conclusion.best}
    conclusion.control_on_top = next((name for name in _first(with_controls, sign) if name in CONTROLS), None)
    if alternatives is not None:
        _add_alternatives(conclusion, _by_metric(alternatives, metric), ranked, sign)
    if robustness is not None and not conclusion.within_noise:
        _add_weakened_lead(conclusion, _by_metric(robustness, metric))
    return conclusion


def _by_metric(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    return rows[rows["metric"] == metric]


def _with_outcome(outcomes: Mapping[str, str], wanted: str) -> list[str]:
    return [method for method, outcome in outcomes.items() if outcome == wanted]


def _flag_of(method: str, verdicts: pd.DataFrame, comparisons: pd.DataFrame) -> str:
    """Why a method gets no verdict, or "" if it gets one. `verdicts` is indexed by the methods' names."""
    if method in verdicts.index:
        return verdicts["flag"].fillna("")[method]
    # Where no control has a value, only the method's paired tests show its flag.
    flags = comparisons[(comparisons["method_a"] == method) | (comparisons["method_b"] == method)]["flag"].fillna("")
    return flags.iloc[0] if len(flags) and (flags != "").all() else ""


def _flag_in_words(flag: str) -> str:
    return _FLAGS_IN_WORDS.get(flag, f"the results are flagged as {flag}")


def _first(means: dict[str, float], sign: int) -> list[str]:
    """The methods that have the best of these means, up to rounding. `sign` is 1 if higher is better, and else -1."""
    merits = with_ties({method: sign * mean for method, mean in means.items()})
    return [method for method in means if merits[method] == max(merits.values())]


def _pair_outcomes(comparisons: pd.DataFrame) -> dict[tuple[str, str], str]:
    """For each pair of methods, in both orders, whether the first is "better" or "worse", or that is "unclear"."""
    outcomes = {}
    for test in comparisons.itertuples():
        outcome = {"a": "better", "b": "worse"}.get(test.better, "unclear")
        outcomes[test.method_a, test.method_b] = outcome
        outcomes[test.method_b, test.method_a] = _OPPOSITE.get(outcome, outcome)
    return outcomes


def _add_alternatives(conclusion: Conclusion, alternatives: pd.DataFrame, ranked: list[str], sign: int) -> None:
    """Note the changed evaluation settings under which another of the `ranked` methods has the best mean."""
    is_judged = alternatives["method"].isin(ranked) & (alternatives["verdict"] != NO_VERDICT)
    for name, rows in alternatives[is_judged & (alternatives["alternative"] != MAIN)].groupby(
        "alternative", sort=False
    ):
        means = dict(zip(rows["method"], rows["mean"], strict=True))
        if not set(conclusion.best) <= set(means):
            continue
        conclusion.n_alternatives += 1
        if not set(conclusion.best) <= set(winners := _first(means, sign)):
            conclusion.best_instead[str(name)] = winners


def _add_weakened_lead(conclusion: Conclusion, robustness: pd.DataFrame) -> None:
    """Note the changed evaluation settings under which the best method no longer wins one of its paired tests."""
    pairs = [{conclusion.best[0], rival} for rival in conclusion.rivals]
    for finding in robustness[robustness["about"] == "pair"].itertuples():
        if {finding.method, finding.against} in pairs and finding.finding != "undecided":
            for name in (*choices_in(finding.weakened_by), *choices_in(finding.depends_on)):
                if name not in (*conclusion.best_instead, *conclusion.lead_unclear_under):
                    conclusion.lead_unclear_under.append(name)
