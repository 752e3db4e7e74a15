"""The mean reciprocal ranks that Ferrando et al. (arXiv 2305.12535) publish for GPT-2 small, beside ours."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from attriflow.analysis.intervals import Estimate, estimate
from attriflow.analysis.papers import Subjects
from attriflow.analysis.tables import Key, Table

QUANTITY = "reciprocal_rank"
_METHODS = ("random", "gradient_norm", "gradient_x_input", "erasure", "ALTI-Logit")
# From the stored output of the authors' notebook. Nothing here is measured by attriflow.
_PUBLISHED = {"blimp": (0.512, 0.546, 0.475, 0.625, 0.739), "ioi": (0.245, 0.860, 0.111, 0.865, 1.000)}
_ROWS = {"blimp": 8155, "ioi": 999}
"""Those of the pinned files that the protocol keeps, less BLiMP's 58 copies, which the authors count too."""
_GPT2 = re.compile(r"(.*/)?gpt2")


def beside_ours(tables: Sequence[Table], subjects: Subjects) -> Iterator[tuple[object, ...]]:
    """Rows of `published.csv`, where a study has the authors' model and protocol, and all their rows."""
    for table in tables:
        source = subjects.sources[table.dataset]
        is_their_metric = table.metric.startswith("evidence_rank/") and table.choices.get("rank_by") == "value"
        is_their_model = _GPT2.fullmatch(subjects.model_ids[table.model]) and table.model not in (
            subjects.whole_and_tuned or ()
        )
        if not (table.dataset in subjects.as_benchmarked and is_their_metric and is_their_model):
            continue
        if table.n_explained < _ROWS[source]:
            continue
        sets = np.array([name.rpartition("/")[0] for name in table.examples])
        figures = dict(zip(_METHODS, _PUBLISHED[source], strict=True))
        ours = {key[0]: _mean_of_sets(table, key, sets) for key in table.mains}
        chance = ours["random"].mean if "random" in ours else None
        for method in dict.fromkeys([*figures, *ours]):
            stated = (table.dataset, "all", "GPT-2 small", method, QUANTITY, figures.get(method))
            found = ours.get(method)
            numbers = (table.model, table.metric, found.mean, found.low, found.high, chance) if found else (None,) * 6
            yield *stated, *numbers


def _mean_of_sets(table: Table, key: Key, sets: np.ndarray) -> Estimate:
    """Each set counts alike, however many of its rows are left. The sets are fixed, so only their rows vary."""
    cells = table.cells[key]
    members = [in_set for name in sorted(set(sets)) if (in_set := (sets == name) & ~np.isnan(cells).all(0)).any()]
    if not members:
        return Estimate(np.nan)
    means, rows = [np.nanmean(cells[:, in_set]) for in_set in members], sum(in_set.sum() for in_set in members)
    deviations = [
        (cells[:, in_set] - mean) * rows / (len(members) * in_set.sum())
        for in_set, mean in zip(members, means, strict=True)
    ]
    clusters = table.clusters_of(np.concatenate([np.flatnonzero(in_set) for in_set in members]))
    return estimate(np.mean(means) + np.hstack(deviations), table.declared.range, clusters=clusters)
