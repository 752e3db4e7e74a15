import re

import pytest
import tiny
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import attriflow


def test_a_card_gives_the_prediction_with_the_models_probability_and_a_key(models):
    folder, text = tiny.text_folder(models, "bert", head=True), next(tiny.reviews(1))["text"]
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    with torch.no_grad():
        logits = model(**AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")).logits[0]
    probability, index = (value.item() for value in logits.softmax(0).max(0))
    clf = attriflow.load_model(folder)
    predicted, other = attriflow.explain(clf, [text, text], method="omenn", target=[index, 1 - index])
    assert predicted.details["predicted_probability"] == pytest.approx(probability, abs=1e-5)

    label, other_label = clf.labels[index], clf.labels[1 - index]
    card, other_card = (re.sub("<.*?>", "", explanation._repr_html_()) for explanation in (predicted, other))
    assert f"{label} is predicted, with probability {probability:.1%}" in card
    assert (
        f"{other_label} is explained, but the model predicts “{label}”, with probability {probability:.1%}"
        in other_card
    )
    assert "Output is the" in card and "Rest is the" in card and "Residual is the" in card
