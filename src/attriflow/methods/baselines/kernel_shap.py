"""KernelSHAP (Lundberg and Lee 2017) on deleted words, with its authors' choice of subsets, or with Captum's.

The authors ask for no subset twice, pair each with its complement, and take all the subsets of a size where the budget
allows. So with 2 ** words queries, the scores are the exact Shapley values.

Read against `shap/shap`: `_kernel.py`. Subsets and weights are chosen as theirs are. They mask with background data,
and may select features by a Lasso; we delete, and score all words. A pair gives one equation for two queries, so with
fewer than `min(8 * words, 2**words)` queries we take Captum's unpaired draws, and `details["paired"]` is false.
"""

import math
from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
from captum.attr import KernelShap

from attriflow.methods.baselines.surrogate import Query, fit_surrogate, random_subsets, through_captum
from attriflow.methods.examples import Model, TextExample
from attriflow.methods.explanation import Scores

Pairs = dict[tuple[int, ...], float]
"""The regression's weight for each pair of a subset of words and its complement.

A pair's key lists the words of whichever of the two subsets holds the text's first word.
"""
_LEAST_QUERIES_A_WORD = 8
"""Subsets are paired with their complements if the budget allows this many queries for each word, or all subsets.

A pair gives one equation for two queries, so on a tighter budget Captum's unpaired draws give the steadier fit.
"""
_DRAWS_A_PAIR = 8
"""The most random draws for each distinct pair that is needed. Without a limit, the last few could take very long."""


def explain(clf: Model, example: TextExample, *, rng: np.random.Generator, budget: int, recipe: str) -> Scores:
    words = len(example.words)
    is_paired = recipe == "authors" and budget >= min(_LEAST_QUERIES_A_WORD * words, 2**words)
    scores = fit_surrogate(fit if is_paired else through_captum(KernelShap), example, rng, budget)
    return replace(scores, details=scores.details | {"paired": is_paired})


def fit(query: Query, words: int, budget: int, rng: np.random.Generator) -> np.ndarray:
    """Return each word's Shapley estimate, by weighted least squares on subsets of the words.

    The scores are constrained to sum to the whole text's output minus the empty text's.
    """
    pairs = _chosen_pairs(words, (budget - 2) // 2, rng)
    halves = np.array([np.isin(np.arange(words), subset) for subset in pairs], bool).reshape(-1, words)
    kept = np.concatenate([halves, ~halves])
    whole, empty, *outputs = query(np.vstack([np.ones(words, bool), np.zeros(words, bool), kept]))
    # Each word starts with an equal share of `whole - empty`. The fit gives its departure from that, and the departures
    # sum to zero.
    share_kept = kept.mean(1)
    root_weights = np.sqrt(np.tile(list(pairs.values()), 2))
    design = (kept - share_kept[:, None]) * root_weights[:, None]
    unexplained = (np.array(outputs) - empty - share_kept * (whole - empty)) * root_weights
    return (whole - empty) / words + np.linalg.lstsq(design, unexplained, rcond=1e-10)[0]


def _chosen_pairs(words: int, count: int, rng: np.random.Generator) -> Pairs:
    """Choose up to `count` pairs of a subset of the words and its complement, with their weights in the regression.

    Each subset size is allotted pairs in proportion to its Shapley kernel weight. From the smallest size on, all pairs
    of a size are taken as long as its allotment covers them. The pairs of the remaining sizes are drawn at random.
    """
    kernel = {size: (1 if 2 * size == words else 2) / (size * (words - size)) for size in range(1, words // 2 + 1)}
    pairs: Pairs = {}
    for size in list(kernel):
        existing = math.comb(words, size) // (2 if 2 * size == words else 1)
        affordable = (count - len(pairs)) * kernel[size] / sum(kernel.values())
        if existing > affordable + 1e-8:
            return pairs | _drawn_pairs(words, count - len(pairs), kernel, rng)
        subsets = (np.isin(np.arange(words), subset) for subset in combinations(range(words), size))
        pairs |= dict.fromkeys(map(_pair_key, subsets), kernel.pop(size) / existing)
    return pairs


def _drawn_pairs(words: int, count: int, kernel: dict[int, float], rng: np.random.Generator) -> Pairs:
    """Draw up to `count` distinct pairs, with sizes in proportion to `kernel`. A pair drawn again only gains weight."""
    total = sum(kernel.values())
    sizes = rng.choice(list(kernel), _DRAWS_A_PAIR * count, p=np.array(list(kernel.values())) / total)
    draws: Counter[tuple[int, ...]] = Counter()
    for subset in random_subsets(sizes, words, rng):
        if len(draws) == count:
            break
        draws[_pair_key(subset)] += 1
    weight_of_a_draw = total / max(1, draws.total())
    return {pair: times * weight_of_a_draw for pair, times in draws.items()}


def _pair_key(kept: np.ndarray) -> tuple[int, ...]:
    """The key that a subset shares with its complement: the words that are on the same side as the first word."""
    return tuple(np.flatnonzero(kept == kept[0]).tolist())
