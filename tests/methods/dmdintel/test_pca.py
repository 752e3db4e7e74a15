"""The PCA baseline is the one of DMDIntel's paper."""

import numpy as np
import tiny
import torch
from sklearn.decomposition import PCA
from transformers import GPTNeoConfig, GPTNeoForCausalLM

import attriflow


def test_on_gpt_neo_it_sums_each_steps_size_along_five_principal_components(tmp_path):
    tokenizer, text = tiny.tokenizer(), " ".join([*tiny.FILLER[:8], *tiny.GOOD[:2]])
    torch.manual_seed(0)
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 16, "num_layers": 2, "num_heads": 2, "window_size": 4}
    config = GPTNeoConfig(**sizes, attention_types=[[["global", "local"], 1]], bos_token_id=None, eos_token_id=None)
    GPTNeoForCausalLM(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    clf = attriflow.load_text_classifier(
        str(tmp_path), labels=tiny.LABELS, prompt=tiny.PROMPT, device="cpu", dtype="float64"
    )
    (explanation,) = attriflow.explain(clf, [text], method="pca", options={"layer": 1}, unit="token")

    outputs, encoded = [], clf.prompter.encode(text)
    down_projection = clf.model.transformer.h[1].mlp.c_proj
    with torch.no_grad(), down_projection.register_forward_hook(lambda *call: outputs.append(call[2][0].numpy())):
        clf.model(torch.tensor([encoded.ids]))
    states = outputs[0][encoded.start - 1 : encoded.stop]
    components = PCA(5, svd_solver="full").fit(states[1:] - states[0]).components_
    np.testing.assert_allclose(explanation.scores, np.abs(np.diff(states, axis=0) @ components.T).sum(1), rtol=1e-4)
