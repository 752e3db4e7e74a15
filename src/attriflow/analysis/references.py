"""How far two references agree with each other, beside what chance would give.

Each pair is compared over the texts for which both name a word: any two by their words' overlap (`jaccard`), two
rankings by `rbo`, and a ranking and marks by `auroc`.
"""

from collections import defaultdict

import numpy as np
from scipy.stats import hypergeom

from attriflow.analysis.clusters import Clusters, cluster_numbers
from attriflow.analysis.intervals import Estimate, estimate
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.words import match_key, text_keys
from attriflow.metrics.agreement import distinct, mark_scores, rbo


def agreement_between(
    first: dict[str, Rationale],
    second: dict[str, Rationale],
    texts: dict[str, str],
    drop_stop_words: bool,
    p: float,
    clusters: Clusters,
) -> dict[str, Estimate]:
    """The Jaccard index of their words; for two rankings their overlap, and for a ranking and marks the AUROC."""
    values: dict[str, dict[str, float | None]] = defaultdict(dict)
    for name in sorted(first.keys() & second.keys()):
        pair, text = (first[name], second[name]), texts[name]
        a, b = (
            distinct(one.ranked or [match_key(text[s:e]) for s, e in one.marked or []], drop_stop_words) for one in pair
        )
        if not (a and b):
            continue
        words = distinct([*text_keys(text), *a, *b], drop_stop_words)
        values["jaccard"][name] = len(set(a) & set(b)) / len({*a, *b})
        values["jaccard_by_chance"][name] = jaccard_by_chance(len(words), len(a), len(b))
        if all(one.ranked for one in pair):
            values["rbo"][name] = rbo(a, b, p)
        elif any(one.ranked for one in pair):
            ranking, marked = (a, b) if pair[0].ranked else (b, a)
            # Words that the ranking leaves out tie for the last place.
            scores = np.array([-ranking.index(word) if word in ranking else -len(ranking) for word in words])
            values["auroc"][name] = mark_scores(scores, np.isin(words, marked))["auroc"]
    return {
        metric: estimate(np.array([list(by_text.values())], float), (0, 1), clusters=cluster_numbers(by_text, clusters))
        for metric, by_text in values.items()
    }


def jaccard_by_chance(words: int, first: int, second: int) -> float:
    """The expected Jaccard index of two random choices of these sizes from the text's words."""
    shared = np.arange(min(first, second) + 1)
    return float(hypergeom.pmf(shared, words, first, second) @ (shared / (first + second - shared)))
