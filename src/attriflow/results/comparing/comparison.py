"""The comparison of two studies, and the text that `attriflow compare` prints for it."""

from collections.abc import Iterator

import pandas as pd

from attriflow.analysis.wording import MINUS, listed, number, with_interval
from attriflow.results.comparing import causes, findings
from attriflow.results.comparing.matching import ComparedStudy, Matches
from attriflow.results.comparing.means import (
    EQUAL,
    EQUAL_WHERE_PAIRED,
    MOVED,
    PLACE,
    UNTESTED,
    WITHIN_NOISE,
    compare_means,
)
from attriflow.results.study import StoredStudy

_CHANGE_PHRASES = {
    EQUAL: "are equal",
    EQUAL_WHERE_PAIRED: "are equal on the examples and seeds that both have",
    MOVED: "moved beyond noise",
    WITHIN_NOISE: "changed within noise",
    UNTESTED: "changed, but are diagnostics or have too few examples for a test",
}


class Comparison:
    """All that differs between two studies: their settings, code, data and versions, their means and their verdicts."""

    def __init__(self, first: StoredStudy, second: StoredStudy, names: tuple[str, str] = ("A", "B")) -> None:
        a, b = ComparedStudy(first, names[0]), ComparedStudy(second, names[1])
        matches = Matches.between(a, b)
        self._a, self._b = a, b
        self._matches = matches
        self.means = compare_means(a, b, matches)
        self._sections = {
            "Settings": list(causes.setting_differences(a, b, matches)),
            "Code": list(causes.code_differences(a, b, matches)),
            "Data and weights": list(causes.data_differences(a, b, matches)),
            "Versions and hardware": list(causes.version_differences(a, b)),
            "Moved beyond noise": list(self._mean_lines(self.means["change"] == MOVED)),
            "The main metric, not shown to be beyond noise": list(self._mean_lines(self._has_small_main_change())),
            "Leaders": list(findings.leader_differences(a, b, matches)),
            "Verdicts against the controls": list(findings.verdict_differences(a, b, matches)),
            "Claims": list(findings.claim_differences(a, b, matches)),
        }

    @property
    def is_equal(self) -> bool:
        """Whether both studies have the same set of means, with all per-example values equal within the tolerance."""
        return len(self._a.means) == len(self._b.means) == len(self.means) == (self.means["change"] == EQUAL).sum()

    @property
    def is_same(self) -> bool:
        """Whether `is_equal` holds, and the settings, code, data, versions, best methods and test outcomes agree."""
        return self.is_equal and not any(self._sections.values())

    def copies(self) -> list[str]:
        """Lines that name the results that a study has copied and not computed, and those that both studies share."""
        return list(causes.copied_results(self._a, self._b))

    def disagreements(self) -> list[str]:
        """The reasons why the two studies do not agree. Empty if their means and findings differ only by noise."""
        a, b = self._a, self._b
        rows = self.means
        changes = rows["change"].value_counts()
        untested = rows[rows["change"] == UNTESTED]
        untested_results = sum(b.metric(row.dataset, row.metric).role != "diagnostic" for row in untested.itertuples())
        datasets = self._matches.datasets.items()
        faults = {
            "they have no mean in common": rows.empty,
            "one has means that the other lacks": 0 < len(rows) < max(len(a.means), len(b.means)),
            "they rest on other examples": any(a.example_hashes(old) != b.example_hashes(new) for old, new in datasets),
            "they have other numbers of seeds": a.means["n_seeds"].max() != b.means["n_seeds"].max(),
            f"{changes.get(MOVED, 0):,} of the means moved beyond noise": MOVED in changes,
            f"{untested_results:,} of the means changed, and cannot be tested": untested_results,
            "their verdicts differ": self._sections["Verdicts against the controls"] or self._sections["Claims"],
        }
        return [reason for reason, applies in faults.items() if applies]

    def lines(self, max_lines: int) -> Iterator[str]:
        """The comparison as lines of text, with at most `max_lines` differences under each heading."""
        yield from section_lines(self._sections, max_lines)
        if same := [title.lower() for title, lines in self._sections.items() if not lines and "noise" not in title]:
            yield f"No difference in: {'; '.join(same)}."
        yield " ".join(self._closing_sentences())

    def _has_small_main_change(self) -> pd.Series:
        """A mask of the rows of `means` that are of the study's main metric, and changed without a significant test."""
        is_leading = [not findings.prominence(self._b, row.dataset, row.metric) for row in self.means.itertuples()]
        return self.means["change"].isin([WITHIN_NOISE, UNTESTED]) & pd.Series(is_leading, self.means.index, bool)

    def _mean_lines(self, mask: pd.Series) -> Iterator[str]:
        """A line for each row of `means` in `mask`. The main metric comes first, and then those that get a figure."""
        rows = self.means[mask]
        for row in sorted(rows.itertuples(), key=lambda row: findings.prominence(self._b, row.dataset, row.metric)):
            place = ", ".join(getattr(row, name) for name in PLACE).removesuffix(", main")
            line = f"{place}: {number(row.mean_a)} -> {number(row.mean_b)}"
            if pd.notna(row.difference):
                line += f", by {with_interval(row.difference, row.ci_low, row.ci_high)}"
                if not row.paired:
                    line += ", unpaired"
            yield line.replace(MINUS, "-")

    def _closing_sentences(self) -> Iterator[str]:
        """The sentences that say how many of the means are equal, and how many have changed."""
        rows = self.means
        counts = rows["change"].value_counts()
        if rows.empty:
            yield "No numbers can be compared, since the two have no data set, model, method and metric in common."
            return
        if counts.get(EQUAL) == len(rows):
            subject = "The numbers" if self.is_equal else f"The {len(rows):,} means that both have"
            yield f"{subject} are equal: no value differs by more than {rows['largest_difference'].max():.1g}."
        else:
            phrases = [f"{counts[change]:,} {words}" for change, words in _CHANGE_PHRASES.items() if change in counts]
            yield f"Of the {len(rows):,} means that both have, {listed(phrases)}."
            if MOVED not in counts:
                yield "None moved beyond noise. That allows for testing so many means, which their intervals do not."
            if (rows["interval_over"] == "examples").any():
                yield "Where a mean has fewer than three seeds, the noise of training is not allowed for."
        for study in (self._a, self._b):
            if len(study.means) > len(rows):
                yield f"{len(study.means) - len(rows):,} are only in {study.name}."


def section_lines(sections: dict[str, list[str]], max_lines: int) -> Iterator[str]:
    """Yield the title of each section that is not empty, and at most `max_lines` of its lines, indented."""
    for title, lines in sections.items():
        if lines:
            yield f"{title}:"
            yield from (f"  {_printable(line)}" for line in lines[:max_lines])
            if len(lines) > max_lines:
                yield f"  ... and {len(lines) - max_lines} more."


def _printable(line: str) -> str:
    """Replace control characters by `?`, so that a name in someone's archive cannot steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)
