"""Attention maps and hidden states, against what transformers returns itself."""

import numpy as np
import pytest
import tiny
import torch
from studies import doc_example

import attriflow
from attriflow.methods.examples import TextExample

TEXT = "quite poor camera and broken screen"


def reference(clf):
    """The margin of class 1, with each layer's attention and each block's input."""
    clf.model.set_attn_implementation("eager")
    ids = torch.tensor([clf.prompter.encode(TEXT).ids])
    embeddings = clf.model.get_input_embeddings()(ids).requires_grad_()
    found = clf.model(inputs_embeds=embeddings, output_attentions=True, output_hidden_states=True)
    logits = found.logits[0, -1, clf.label_ids] if clf.label_ids else found.logits[0]
    return logits[1] - logits[0], found.attentions, found.hidden_states[:-1]


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2", "gpt_neox", "bert", "distilbert"])
def test_maps_states_and_gradients_equal_the_librarys(load, family):
    clf = load(family)
    with clf.ready():
        inside = TextExample(clf, TEXT, 1).inside()
    margin, attentions, hidden = reference(clf)
    torch.testing.assert_close(inside.attention, torch.cat(attentions), atol=1e-5, rtol=1e-3)
    torch.testing.assert_close(inside.hidden[:-1], torch.cat(hidden), atol=1e-4, rtol=1e-3)
    gradients = torch.autograd.grad(margin, [*attentions, *hidden])
    torch.testing.assert_close(inside.attention_gradients, torch.cat(gradients[:4]), atol=1e-3, rtol=1e-2)
    torch.testing.assert_close(inside.hidden_gradients[:-1], torch.cat(gradients[4:]), atol=1e-3, rtol=1e-2)
    ids = clf.prompter.encode(TEXT).ids
    assert clf.prompter.tokenizer.decode([ids[at] for at in inside.tokens]).strip() == TEXT
    assert inside.readout.tolist() == [0 if family in tiny.ENCODERS else len(ids) - 1]


@pytest.mark.parametrize(("family", "row"), [("llama", -1), ("bert", 0)])
def test_the_attention_methods_and_the_docs_plug_in_follow_their_formulas(load, family, row):
    code = doc_example("docs/extending.md", "python", "example.inside()")
    exec(code, {})
    assert len(code.splitlines()) <= 15
    margin, attentions, _ = reference(load(family))
    maps, gradients = torch.cat(attentions).detach(), torch.cat(torch.autograd.grad(margin, attentions))
    identity = torch.eye(maps.shape[-1])
    expected = {
        "attention": maps.mean((0, 1)),
        "rollout": torch.linalg.multi_dot([(layer.mean(0) + identity) / 2 for layer in maps.flip(0)]),
        "chefer": torch.linalg.multi_dot([identity + layer.mean(0) for layer in (maps * gradients).relu().flip(0)]),
        "attention_x_gradient": (maps * gradients).mean((0, 1)),
    }
    clf = load(family)
    example = TextExample(clf, TEXT)
    for method, relevance in expected.items():
        (found,) = attriflow.explain(clf, [TEXT], method=method, target=1)
        np.testing.assert_allclose(
            found.scores, example.pool(relevance[row, example.token_positions]), atol=1e-4, rtol=1e-2
        )
