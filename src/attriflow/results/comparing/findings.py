"""Where two studies conclude differently.

That can be on the best method, on which methods beat the controls (such as random scores), or on the claims of the
methods' papers.
"""

from collections.abc import Iterator

import pandas as pd

from attriflow.analysis.ranks import with_ties
from attriflow.analysis.seeds import have_fewer_seeds
from attriflow.analysis.tables import SIGNS, THESE_MODELS_ONLY
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.declarations.metric import headlines
from attriflow.results.comparing.matching import ComparedStudy, Matches

_TABLE = ["dataset", "model", "metric"]


def prominence(study: ComparedStudy, dataset: str, metric: str) -> int:
    """A metric's sort key: 0 for the main metric, then the other metrics that get a figure, and the rest last."""
    names = headlines(study.origins.metrics.get(dataset, {}))
    return names.index(metric) if metric in names else len(names)


def leader_differences(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    """A line for each data set, model and metric on which the two studies have different best methods.

    Only the headline metrics count, which are those that get a figure in the report.
    """
    old, new = _leaders(a), _leaders(b)
    changes = []
    for (dataset, model, metric), first in old.items():
        place = matches.datasets.get(dataset, ""), matches.models.get(model, ""), metric
        if place in new and sorted(matches.methods.get(name, name) for name in first) != sorted(new[place]):
            names = (" and ".join(methods) or "none, as all are flagged" for methods in (first, new[place]))
            changes.append((prominence(b, place[0], metric), f"{', '.join(place)}: {' -> '.join(names)}"))
    yield from (line for _, line in sorted(changes))


def _leaders(study: ComparedStudy) -> dict[tuple[str, str, str], list[str]]:
    """The methods with the best mean, by (data set, model, metric), for the metrics that get a figure in the report.

    A method whose result is flagged as unfit for a verdict is left out, as is one with fewer seeds, so a list can be
    empty. A control, such as random scores, can be the best.
    """
    means = (
        study.means.query("variant == 'main'").dropna(subset="mean").merge(study.verdicts, "left", [*_TABLE, "method"])
    )
    leaders_by_table = {}
    for (dataset, model, metric), rows in means.groupby(_TABLE):
        declared = study.origins.metrics.get(dataset, {})
        if metric in headlines(declared) and declared[metric].direction in SIGNS:
            are_all_flagged = set(rows["verdict"].dropna()) == {NO_VERDICT}
            unflagged = rows[(rows["verdict"] != NO_VERDICT) & (not are_all_flagged)]
            unflagged = unflagged[~have_fewer_seeds(rows, study.method_seeds)[unflagged.index]]
            merits = with_ties(
                dict(zip(unflagged["method"], SIGNS[declared[metric].direction] * unflagged["mean"], strict=True))
            )
            leaders_by_table[dataset, model, metric] = [
                name for name, merit in merits.items() if merit == max(merits.values())
            ]
    return leaders_by_table


def verdict_differences(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    """A line for each method whose test against the controls, such as random scores, ends differently in two studies.

    An example is `sst2, bert, comprehensiveness, omenn: beats -> unclear`.
    """
    place = [*_TABLE, "method"]
    rows = _changed_rows(matches.renamed(a.verdicts), b.verdicts, place)
    reach = b.table("verdicts", [*place, "holds_for"])
    with_few_seeds = set(reach[reach["holds_for"] == THESE_MODELS_ONLY][place].itertuples(index=False, name=None))
    for row in sorted(rows.itertuples(), key=lambda row: prominence(b, row.dataset, row.metric)):
        caveat = (
            f" (for {THESE_MODELS_ONLY})" if (row.dataset, row.model, row.metric, row.method) in with_few_seeds else ""
        )
        yield f"{row.dataset}, {row.model}, {row.metric}, {row.method}: {row.verdict_a} -> {row.verdict_b}{caveat}"


def claim_differences(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    """A line for each claim from a method's paper that the two studies judge differently."""
    place = ["claim_id", *_TABLE, "method", "class"]
    first, second = (study.table("claims", [*place, "verdict"]).astype(object).fillna("") for study in (a, b))
    # A claim on generated data has names of its own, which stay.
    first = first.replace({column: names for column, names in matches.by_column().items() if names})
    for _, row in _changed_rows(first, second, place).iterrows():
        yield f"{', '.join(filter(None, row[place]))}: {row['verdict_a']} -> {row['verdict_b']}"


def _changed_rows(first: pd.DataFrame, second: pd.DataFrame, place: list[str]) -> pd.DataFrame:
    rows = first.astype(str).merge(second.astype(str), on=place, suffixes=("_a", "_b"))
    return rows[rows["verdict_a"] != rows["verdict_b"]]
