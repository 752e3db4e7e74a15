"""The metric family `agreement`: how well a method's scores match a reference, such as people's highlights."""

from collections.abc import Iterable, Sequence

import numpy as np

from attriflow.data.references.rationales import Rationale
from attriflow.data.text.words import STOP_WORDS, is_unspaced, match_key
from attriflow.errors import AttriflowError
from attriflow.methods.explanation import Explanation
from attriflow.metrics.cases import Case, Context, Results, Values, spearman
from attriflow.metrics.marked_units import annotated_units, marked_units, unit_grades


def evaluate(cases: Iterable[Case], context: Context) -> Results:
    """Yield how well each explanation matches each reference, such as people's highlights of the words that matter.

    The values have names such as `auroc/<reference>`.
    """
    for case in filter(context.judges_agreement, cases):
        for reference_name, rationales in context.references.items():
            if not rationales:
                continue
            # An example that the reference lacks gets an empty rationale, so that its metrics are undefined.
            rationale = rationales.get(case.record.id, _empty_like(next(iter(rationales.values()))))
            for key, explanation in case.explanations.items():
                values = _agreement(explanation, rationale, case, context)
                yield case, key, {f"{metric}/{reference_name}": value for metric, value in values.items()}


def _empty_like(rationale: Rationale) -> Rationale:
    """A rationale with an empty list or dict in each attribute (`ranked`, `marked` and so on) that this one has set."""
    return Rationale(*(None if form is None else type(form)() for form in vars(rationale).values()))


def _agreement(explanation: Explanation, rationale: Rationale, case: Case, context: Context) -> Values:
    """One explanation's values on each metric that fits the rationale, such as `rbo` if that ranks words."""
    if context.unit != "word" and rationale.marked is None:
        raise AttriflowError(
            f"This reference lists words, which cannot judge {context.unit}s. Use marks, or 'unit: word'."
        )
    words = [match_key(word) for word in explanation.words or []]
    if rationale.weights is not None:
        return {"spearman": _weight_correlation(words, explanation, rationale.weights)}
    values: Values = {}
    is_annotated = annotated_units(rationale, explanation)
    scores = context.ranked_scores(explanation.scores)[is_annotated]
    if rationale.graded is not None:
        values["spearman"] = spearman(scores, unit_grades(rationale.graded, explanation, case.record)[is_annotated])
    if rationale.marked is not None:
        is_marked = marked_units(rationale.marked, explanation, case.record)
        values |= auroc_and_auprc(scores, is_marked[is_annotated])
        if context.unit != "word":
            return values
        reference_words = [word for word, marked in zip(words, is_marked, strict=True) if marked]
    else:
        reference_words = [match for word in rationale.ranked or [] for match in matching_words(word, words)]
    best_first = [words[position] for position in context.order(explanation.scores, case) if is_annotated[position]]
    settings = context.settings
    ranking = distinct_words(best_first, settings.drop_stop_words)
    reference = distinct_words(reference_words, settings.drop_stop_words)
    is_defined = bool(reference) and (len(words) == 1 or np.ptp(explanation.scores) > 0)
    for k in settings.k:
        matched = len(set(ranking[:k]) & set(reference))
        values[f"matched_at_{k}"] = matched if is_defined else None
        values[f"recall_at_{k}"] = matched / len(reference) if is_defined else None
        if settings.drop_stop_words:
            # Here stop words take up places among the top k, and are dropped only afterwards.
            cut_first = set(best_first[:k]) & set(reference)
            values[f"recall_cut_first_at_{k}"] = len(cut_first) / len(reference) if is_defined else None
        if rationale.ranked is not None:
            values[f"rbo_at_{k}"] = rbo_at(ranking, reference, settings.rbo_p, k) if is_defined else None
    if rationale.ranked is not None:
        values["rbo"] = rbo(ranking, reference, settings.rbo_p) if is_defined else None
    return values


def matching_words(reference_word: str, text_words: list[str]) -> list[str]:
    """The words of the text that match a word from a reference ranking. Usually that is `[reference_word]` itself.

    In scripts without spaces, the reference's word may cover several of the text's words, or a part of one.
    """
    if reference_word in text_words or not is_unspaced(reference_word):
        return [reference_word]
    return [word for word in text_words if word in reference_word or reference_word in word]


def distinct_words(words: Sequence[str], drop_stop_words: bool) -> list[str]:
    """Each word once, in the order of first appearance. The words must be in `match_key`'s form, such as lower case."""
    return [word for word in dict.fromkeys(words) if not (drop_stop_words and word in STOP_WORDS)]


def rbo(first: Sequence[str], second: Sequence[str], p: float) -> float | None:
    """The extrapolated rank-biased overlap of two rankings, with persistence `p` (Webber, Moffat and Zobel 2010).

    The rankings may differ in length. Returns None if either is empty.
    """
    short, long = sorted((first, second), key=len)
    s, length = len(short), len(long)
    if not s:
        return None
    depths = np.arange(1, length + 1)
    rank_in_long = {word: rank for rank, word in enumerate(long, 1)}
    shared_from = [max(rank, rank_in_long[word]) for rank, word in enumerate(short, 1) if word in rank_in_long]
    overlap = np.bincount(np.array(shared_from, int), minlength=length + 1)[1:].cumsum()
    # Beyond its end, the short list is taken to go on agreeing at the rate it had reached.
    agreement = (overlap + overlap[s - 1] / s * np.maximum(depths - s, 0)) / depths
    return min(1.0, float((1 - p) * (agreement * p ** (depths - 1)).sum() + agreement[-1] * p**length))


def rbo_at(first: Sequence[str], second: Sequence[str], p: float, k: int) -> float:
    """Rank-biased overlap cut at depth k (DMDIntel's equation 8). A list shorter than k cannot reach 1."""
    depths = np.arange(1, k + 1)
    agreement = np.array([len(set(first[:depth]) & set(second[:depth])) for depth in range(1, k + 1)]) / depths
    return float((1 - p) * (agreement * p ** (depths - 1)).sum() + agreement[-1] * p**k)


def auroc_and_auprc(scores: np.ndarray, marks: np.ndarray) -> Values:
    """The `auroc` and `auprc` of the scores as a detector of the words for which `marks` is true.

    Both values are None if all marks, or all scores, are the same.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score

    if marks.all() or not marks.any() or np.ptp(scores) == 0:
        return {"auroc": None, "auprc": None}
    return {"auroc": float(roc_auc_score(marks, scores)), "auprc": float(average_precision_score(marks, scores))}


def _weight_correlation(words: list[str], explanation: Explanation, weights: dict[str, list[float]]) -> float | None:
    """Spearman's correlation between each distinct word's mean score and its weight for the explained class.

    `weights` comes from outside the model, and says how strongly each word speaks for each class. Scores without signs
    are compared with the absolute weights. None if there are fewer than two words, or either side is constant.
    """
    weighted_words = [word for word in dict.fromkeys(words) if word in weights]
    scores = [explanation.scores[[other == word for other in words]].mean() for word in weighted_words]
    evidence = np.array([weights[word][explanation.target] for word in weighted_words])
    return spearman(scores, evidence if explanation.signed else np.abs(evidence))
