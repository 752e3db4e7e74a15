"""The linguistic benchmark's baselines, against their definitions written out with transformers."""

import numpy as np
import pytest
import tiny
import torch

import attriflow

TEXT, RESPONSE, FOIL = "the phone was greatly lovely", " poor", " awful"


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def lm(request, models):
    return attriflow.load_language_model(
        tiny.text_folder(models, request.param), prompt="Review: {text}", chat_template=False, dtype="float64"
    )


def explained(lm, method, **settings):
    """The explanation, the model's input, its own tokens' positions there, and the two tokens that are compared."""
    (found,) = attriflow.explain(lm, [TEXT], method=method, unit="token", response=RESPONSE, foil=FOIL, **settings)
    response = lm.respond(TEXT, RESPONSE, foil=FOIL)
    encoded = lm.encode_answered(TEXT, response)
    return found, torch.tensor([encoded.ids]), range(encoded.start, encoded.stop), [response.ids[-1], response.foil_id]


def test_erasure_is_the_fall_in_the_probabilities_difference_under_a_mask(lm):
    found, ids, positions, tokens = explained(lm, "erasure")

    def lead(masked):
        mask = (torch.arange(ids.shape[1]) != masked).long()[None]
        return np.subtract(*lm.model(ids, attention_mask=mask).logits[0, -1].softmax(0)[tokens].tolist())

    expected = [lead(-1) - lead(position) for position in positions]
    assert np.ptp(expected) > 1e-6
    np.testing.assert_allclose(found.scores, expected, atol=1e-9)


def test_gradient_norm_is_the_l1_norm_at_each_embedding(lm):
    found, ids, positions, tokens = explained(lm, "gradient_norm")
    embeddings = lm.model.get_input_embeddings()(ids).detach().requires_grad_()
    own, foil = lm.model(inputs_embeds=embeddings).logits[0, -1, tokens]
    (gradient,) = torch.autograd.grad(own - foil, embeddings)
    np.testing.assert_allclose(found.scores, gradient[0, positions].abs().sum(1), rtol=1e-5)


@pytest.mark.parametrize("method", ["gradient_norm", "erasure"])
def test_a_part_is_explained_as_its_span_would_be(lm, method):
    settings = {"method": method, "response": " poor phone camera"}
    (whole,), (split,) = (attriflow.explain(lm, [TEXT], **settings, split=into) for into in (None, "word"))
    np.testing.assert_allclose(split.scores, whole.scores, rtol=1e-5, atol=1e-12)
    for part in split.parts:
        (alone,) = attriflow.explain(lm, [TEXT], **settings, span=part.details["span"])
        np.testing.assert_allclose(part.scores, alone.scores, rtol=1e-5, atol=1e-12)


def test_omenn_without_its_bias_part_keeps_the_weight_part_and_still_adds_up(lm):
    whole, weight = (explained(lm, method)[0] for method in ("omenn", "omenn_weight"))
    np.testing.assert_allclose(weight.scores, whole.details["weight"], atol=1e-9)
    assert weight.scores.sum() + weight.rest == pytest.approx(weight.output, abs=1e-6)
