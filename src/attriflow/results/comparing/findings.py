"""The leaders, verdicts and claims that differ between two studies."""

from collections.abc import Iterator

import pandas as pd

from attriflow.analysis.concordance import with_ties
from attriflow.analysis.tables import SIGNS, THESE_MODELS_ONLY
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.declarations.metric import headlines
from attriflow.results.comparing.sides import ComparedStudy, Matches

_TABLE = ["dataset", "model", "metric"]


def prominence(side: ComparedStudy, dataset: str, metric: str) -> int:
    """The leading metric is 0, and those that are no headline come last."""
    names = headlines(side.origins.metrics.get(dataset, {}))
    return names.index(metric) if metric in names else len(names)


def leaders(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    old, new = _leaders(a), _leaders(b)
    changes = []
    for (dataset, model, metric), first in old.items():
        place = matches.datasets.get(dataset, ""), matches.models.get(model, ""), metric
        if place in new and sorted(matches.methods.get(name, name) for name in first) != sorted(new[place]):
            names = (" and ".join(own) or "none, as all are flagged" for own in (first, new[place]))
            changes.append((prominence(b, place[0], metric), f"{', '.join(place)}: {' -> '.join(names)}"))
    yield from (line for _, line in sorted(changes))


def _leaders(side: ComparedStudy) -> dict[tuple[str, str, str], list[str]]:
    """For each headline metric, the best means that are not flagged. A control can lead, as in the overviews."""
    means = (
        side.means.query("variant == 'main'").dropna(subset="mean").merge(side.verdicts, "left", [*_TABLE, "method"])
    )
    found = {}
    for (dataset, model, metric), rows in means.groupby(_TABLE):
        declared = side.origins.metrics.get(dataset, {})
        if metric in headlines(declared) and declared[metric].direction in SIGNS:
            are_all_flagged = set(rows["verdict"].dropna()) == {NO_VERDICT}
            sound = rows[(rows["verdict"] != NO_VERDICT) & (not are_all_flagged)]
            merits = with_ties(
                dict(zip(sound["method"], SIGNS[declared[metric].direction] * sound["mean"], strict=True))
            )
            found[dataset, model, metric] = [name for name, merit in merits.items() if merit == max(merits.values())]
    return found


def verdicts(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    """Against the controls."""
    place = [*_TABLE, "method"]
    rows = _changed(matches.renamed(a.verdicts), b.verdicts, place)
    reach = b.table("verdicts", [*_TABLE, "holds_for"])
    with_few_seeds = set(reach[reach["holds_for"] == THESE_MODELS_ONLY][_TABLE].itertuples(index=False, name=None))
    for row in sorted(rows.itertuples(), key=lambda row: prominence(b, row.dataset, row.metric)):
        only = f" (for {THESE_MODELS_ONLY})" if (row.dataset, row.model, row.metric) in with_few_seeds else ""
        yield f"{row.dataset}, {row.model}, {row.metric}, {row.method}: {row.verdict_a} -> {row.verdict_b}{only}"


def claims(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    place = ["claim_id", *_TABLE, "method", "class"]
    first, second = (side.table("claims", [*place, "verdict"]).astype(object).fillna("") for side in (a, b))
    # A claim on generated data has names of its own, which stay.
    first = first.replace({column: names for column, names in matches.by_column().items() if names})
    for _, row in _changed(first, second, place).iterrows():
        yield f"{', '.join(filter(None, row[place]))}: {row['verdict_a']} -> {row['verdict_b']}"


def _changed(first: pd.DataFrame, second: pd.DataFrame, place: list[str]) -> pd.DataFrame:
    rows = first.astype(str).merge(second.astype(str), on=place, suffixes=("_a", "_b"))
    return rows[rows["verdict_a"] != rows["verdict_b"]]
