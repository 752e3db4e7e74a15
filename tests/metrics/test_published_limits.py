"""The normalised metrics' limits, against those of Edin et al. for a BERT whose every answer they have stored."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import log_expit

from attriflow.metrics import normalised
from attriflow.metrics.registry import Evaluation


def limits(answers, words):
    """Their words count from 1, and their output is the probability of the positive class."""
    margins = answers["positive_logit"] - answers["negative_logit"]
    masked = (frozenset(word - 1 for word in json.loads(key)) for key in answers["word_key"])
    by_masked, everything = dict(zip(masked, log_expit(margins.astype(float)), strict=True)), frozenset(range(words))
    example = SimpleNamespace(words=everything, keeping=lambda kept, replacement: everything - kept)
    case = SimpleNamespace(example=example, measure=lambda texts: (None, np.array([by_masked[one] for one in texts])))
    curve = normalised._Curve(case, SimpleNamespace(settings=Evaluation()))
    return [curve.extreme_area(sign, None) for sign in (-1, 1)]


def test_the_exact_limits_equal_the_authors_wherever_an_order_reaches_theirs(real_data):
    theirs = pd.read_parquet(real_data / "published/naopc/exact_limits.parquet")
    answers = pd.read_parquet(real_data / "published/naopc/logits_by_mask.parquet").groupby("id")
    ours = np.array([limits(answers.get_group(row.id), row.number_of_elements) for row in theirs.itertuples()])
    # Their search for the largest sum over all steps but the last starts from 0, which it keeps if all are negative.
    from_zero = (theirs["prob"] - theirs["masked_input"]) / theirs["number_of_elements"]
    assert len(ours) == 66 and (ours[:, 1] < from_zero).sum() == 1
    np.testing.assert_allclose(ours[:, 0], theirs["lower_limit"], atol=1e-6)
    np.testing.assert_allclose(np.maximum(ours[:, 1], from_zero), theirs["upper_limit"], atol=1e-6)
