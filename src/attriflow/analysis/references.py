"""How far two references (outside statements of which words matter, such as people's highlights) agree.

Two references are compared over the texts for which both name a word. Any two get the overlap of their words
(`jaccard`), beside what chance would give. Two that rank words also get `rbo`. If one ranks and the other only marks
words, they get `auroc`.
"""

from collections import defaultdict

import numpy as np
from scipy.stats import hypergeom

from attriflow.analysis.clusters import Clusters, cluster_numbers
from attriflow.analysis.intervals import Estimate, estimate
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.words import match_key, text_keys
from attriflow.metrics.agreement import auroc_and_auprc, distinct_words, rbo


def agreement_between(
    first: dict[str, Rationale],
    second: dict[str, Rationale],
    texts: dict[str, str],
    drop_stop_words: bool,
    p: float,
    clusters: Clusters,
) -> dict[str, Estimate]:
    """The mean agreement of two references, such as people's highlights and a GPT model's rankings of the words.

    The keys are `jaccard`, `jaccard_by_chance` and, where they apply, `rbo` or `auroc`. The result is empty if there is
    no text for which both name a word. `first`, `second` and `texts` are keyed by the examples' ids. `p` is the
    persistence of rank-biased overlap.
    """
    values: dict[str, dict[str, float | None]] = defaultdict(dict)
    for example_id in sorted(first.keys() & second.keys()):
        text = texts[example_id]
        a = _named_words(first[example_id], text, drop_stop_words)
        b = _named_words(second[example_id], text, drop_stop_words)
        if not (a and b):
            continue
        words = distinct_words([*text_keys(text), *a, *b], drop_stop_words)
        values["jaccard"][example_id] = len(set(a) & set(b)) / len({*a, *b})
        values["jaccard_by_chance"][example_id] = jaccard_by_chance(len(words), len(a), len(b))
        is_a_ranked, is_b_ranked = bool(first[example_id].ranked), bool(second[example_id].ranked)
        if is_a_ranked and is_b_ranked:
            values["rbo"][example_id] = rbo(a, b, p)
        elif is_a_ranked or is_b_ranked:
            ranking, marked = (a, b) if is_a_ranked else (b, a)
            # Words that the ranking leaves out tie for the last place.
            scores = np.array([-ranking.index(word) if word in ranking else -len(ranking) for word in words])
            values["auroc"][example_id] = auroc_and_auprc(scores, np.isin(words, marked))["auroc"]
    return {
        metric: estimate(np.array([list(by_text.values())], float), (0, 1), clusters=cluster_numbers(by_text, clusters))
        for metric, by_text in values.items()
    }


def _named_words(rationale: Rationale, text: str, drop_stop_words: bool) -> list[str]:
    """The distinct words that a rationale ranks, or else those that it marks."""
    words = rationale.ranked or [match_key(text[start:end]) for start, end in rationale.marked or []]
    return distinct_words(words, drop_stop_words)


def jaccard_by_chance(words: int, first: int, second: int) -> float:
    """The expected Jaccard index of two random sets of `first` and `second` words, from a text of `words` words."""
    shared = np.arange(min(first, second) + 1)
    return float(hypergeom.pmf(shared, words, first, second) @ (shared / (first + second - shared)))
