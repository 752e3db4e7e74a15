"""A comparison in words."""

from collections.abc import Iterator

import pandas as pd

from attriflow.report.content import MINUS, listed, number, with_interval
from attriflow.results.comparing import causes, findings
from attriflow.results.comparing.numbers import (
    EQUAL,
    EQUAL_WHERE_PAIRED,
    MOVED,
    PLACE,
    UNTESTED,
    WITHIN_NOISE,
    compare_means,
)
from attriflow.results.comparing.sides import ComparedStudy, Matches
from attriflow.results.study import StoredStudy

_CHANGES = {
    EQUAL: "are equal",
    EQUAL_WHERE_PAIRED: "are equal on the examples and seeds that both have",
    MOVED: "moved beyond noise",
    WITHIN_NOISE: "changed within noise",
    UNTESTED: "changed, but are diagnostics or have too few examples for a test",
}


class Comparison:
    def __init__(self, first: StoredStudy, second: StoredStudy, names: tuple[str, str] = ("A", "B")) -> None:
        self._a, self._b = a, b = ComparedStudy(first, names[0]), ComparedStudy(second, names[1])
        self._matches = matches = Matches.of(a, b)
        self.means = compare_means(a, b, matches)
        self._parts = {
            "Settings": list(causes.settings(a, b, matches)),
            "Code": list(causes.code(a, b, matches)),
            "Data and weights": list(causes.data(a, b, matches)),
            "Versions and hardware": list(causes.versions(a, b)),
            "Moved beyond noise": list(self._means(self.means["change"] == MOVED)),
            "The main metric, not shown to be beyond noise": list(self._means(self._other_leading_changes())),
            "Leaders": list(findings.leaders(a, b, matches)),
            "Verdicts against the controls": list(findings.verdicts(a, b, matches)),
            "Claims": list(findings.claims(a, b, matches)),
        }

    @property
    def is_equal(self) -> bool:
        return len(self._a.means) == len(self._b.means) == len(self.means) == (self.means["change"] == EQUAL).sum()

    @property
    def is_same(self) -> bool:
        """Whether nothing differs at all."""
        return self.is_equal and not any(self._parts.values())

    def copies(self) -> list[str]:
        return list(causes.copies(self._a, self._b))

    def disagreements(self) -> list[str]:
        """Why the two do not agree. Empty if they have the same means and findings, but for noise."""
        a, b, rows = self._a, self._b, self.means
        changes = rows["change"].value_counts()
        untested = rows[rows["change"] == UNTESTED]
        untested_results = sum(b.metric(row.dataset, row.metric).role != "diagnostic" for row in untested.itertuples())
        datasets = self._matches.datasets.items()
        faults = {
            "they have no mean in common": rows.empty,
            "one has means that the other lacks": 0 < len(rows) < max(len(a.means), len(b.means)),
            "they rest on other examples": any(a.contents(old) != b.contents(new) for old, new in datasets),
            "they have other numbers of seeds": a.means["n_seeds"].max() != b.means["n_seeds"].max(),
            f"{changes.get(MOVED, 0):,} of the means moved beyond noise": MOVED in changes,
            f"{untested_results:,} of the means changed, and cannot be tested": untested_results,
            "their verdicts differ": self._parts["Verdicts against the controls"] or self._parts["Claims"],
        }
        return [reason for reason, is_so in faults.items() if is_so]

    def lines(self, most: int) -> Iterator[str]:
        """With at most so many lines for each kind of difference."""
        yield from titled(self._parts, most)
        if same := [title.lower() for title, lines in self._parts.items() if not lines and "noise" not in title]:
            yield f"No difference in: {'; '.join(same)}."
        yield " ".join(self._outcome())

    def _other_leading_changes(self) -> pd.Series:
        is_leading = [not findings.prominence(self._b, row.dataset, row.metric) for row in self.means.itertuples()]
        return self.means["change"].isin([WITHIN_NOISE, UNTESTED]) & pd.Series(is_leading, self.means.index, bool)

    def _means(self, chosen: pd.Series) -> Iterator[str]:
        rows = self.means[chosen]
        for row in sorted(rows.itertuples(), key=lambda row: findings.prominence(self._b, row.dataset, row.metric)):
            place = ", ".join(getattr(row, name) for name in PLACE).removesuffix(", main")
            by = f", by {with_interval(row.difference, row.ci_low, row.ci_high)}" + ", unpaired" * (not row.paired)
            by = "" if pd.isna(row.difference) else by
            yield f"{place}: {number(row.mean_a)} -> {number(row.mean_b)}{by}".replace(MINUS, "-")

    def _outcome(self) -> Iterator[str]:
        rows, counts = self.means, self.means["change"].value_counts()
        if rows.empty:
            yield "No numbers can be compared, since the two have no data set, model, method and metric in common."
            return
        if counts.get(EQUAL) == len(rows):
            subject = "The numbers" if self.is_equal else f"The {len(rows):,} means that both have"
            yield f"{subject} are equal: no value differs by more than {rows['largest_difference'].max():.1g}."
        else:
            parts = [f"{counts[change]:,} {words}" for change, words in _CHANGES.items() if change in counts]
            yield f"Of the {len(rows):,} means that both have, {listed(parts)}."
            yield from ["None moved beyond noise."] * (MOVED not in counts)
            if (rows["interval_over"] == "examples").any():
                yield "With fewer than three seeds, the noise of training is not allowed for."
        for side in (self._a, self._b):
            yield from [f"{len(side.means) - len(rows):,} are only in {side.name}."] * (len(side.means) > len(rows))


def titled(parts: dict[str, list[str]], most: int) -> Iterator[str]:
    for title, lines in parts.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {_printable(line)}" for line in lines[:most])
            yield from [f"  ... and {len(lines) - most} more."] * (len(lines) > most)


def _printable(line: str) -> str:
    """An archive's names must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)
