"""The linguistic benchmark (BLiMP, IOI) of Ferrando et al., arXiv 2305.12535: their results beside ours.

A result is the mean reciprocal rank that a method gives to the word which decides GPT-2 small's answer.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from attriflow.analysis.intervals import Estimate, estimate
from attriflow.analysis.papers import Subjects
from attriflow.analysis.tables import Key, Table

QUANTITY = "reciprocal_rank"
"""What the column `quantity` of `published.csv` says in the linguistic benchmark's rows."""
_METHODS = ("random", "gradient_norm", "gradient_x_input", "erasure", "ALTI-Logit")
# From the stored output of the authors' notebook. Nothing here is measured by attriflow.
_PUBLISHED = {"blimp": (0.512, 0.546, 0.475, 0.625, 0.739), "ioi": (0.245, 0.860, 0.111, 0.865, 1.000)}
_ROWS = {"blimp": 8155, "ioi": 999}
"""How many examples a study must explain to be compared with the authors. These are the rows that their protocol keeps
from the data files that we download, less BLiMP's 58 duplicates, which they count and we do not."""
_GPT2 = re.compile(r"(.*/)?gpt2")


def beside_ours(tables: Sequence[Table], subjects: Subjects) -> Iterator[tuple[object, ...]]:
    """Yield the rows of `published.csv` for BLiMP and IOI, if the study has the authors' model, protocol and rows."""
    for table in tables:
        source = subjects.sources[table.dataset]
        is_their_metric = table.metric.startswith("evidence_rank/") and table.choices.get("rank_by") == "value"
        is_finetuned = table.model in (subjects.whole_and_tuned or ())
        is_their_model = _GPT2.fullmatch(subjects.model_ids[table.model]) and not is_finetuned
        if not (table.dataset in subjects.as_benchmarked and is_their_metric and is_their_model):
            continue
        if table.n_explained < _ROWS[source]:
            continue
        test_sets = np.array([name.rpartition("/")[0] for name in table.examples])
        figures = dict(zip(_METHODS, _PUBLISHED[source], strict=True))
        ours = {key[0]: _mean_of_sets(table, key, test_sets) for key in table.mains}
        chance = ours["random"].mean if "random" in ours else None
        for method in dict.fromkeys([*figures, *ours]):
            stated = (table.dataset, "all", "GPT-2 small", method, QUANTITY, figures.get(method))
            measured = ours.get(method)
            if measured:
                yield *stated, table.model, table.metric, measured.mean, measured.low, measured.high, chance
            else:
                yield *stated, None, None, None, None, None, None


def _mean_of_sets(table: Table, key: Key, sets: np.ndarray) -> Estimate:
    """A method's mean reciprocal rank, as the unweighted mean of its means on the benchmark's test sets.

    `sets` names each example's test set. The sets are taken as fixed, so only the spread within them adds to the
    interval.
    """
    cells = table.cells[key]
    has_value = ~np.isnan(cells).all(0)
    members = [(sets == name) & has_value for name in sorted(set(sets[has_value]))]
    if not members:
        return Estimate(np.nan)
    means = [np.nanmean(cells[:, in_set]) for in_set in members]
    rows = has_value.sum()
    deviations = [
        (cells[:, in_set] - mean) * rows / (len(members) * in_set.sum())
        for in_set, mean in zip(members, means, strict=True)
    ]
    clusters = table.clusters_of(np.concatenate([np.flatnonzero(in_set) for in_set in members]))
    return estimate(np.mean(means) + np.hstack(deviations), table.declared.range, clusters=clusters)
