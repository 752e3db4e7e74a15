"""OMENN on encoder-decoders, extractive readers and the cosine of two embeddings, against plain transformers."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from torch.nn import functional

import attriflow
from attriflow.models.loading.pooling import Pooling
from attriflow.tasks.similarity import SentenceEncoder

_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
_BART = {"d_model": 16, "max_position_embeddings": 64, "init_std": 0.2, "forced_eos_token_id": None} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 32))
}
_BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
SIZES = {
    "t5": _T5,
    "mt5": _T5,
    "bart": _BART,
    "marian": _BART | {"scale_embedding": True, "activation_function": "swish", "decoder_vocab_size": 420},
    "pegasus": _BART | {"scale_embedding": True},
    "distilbert": _BERT | {"hidden_dim": 32},
    **dict.fromkeys(("bert", "roberta", "mpnet", "electra", "deberta-v2"), _BERT | {"intermediate_size": 32}),
}
PAIRS = [("the phone was", "quite poor camera and broken screen today"), ("really great battery today", "awful")]
EXACT = ["omenn", "omenn_layers"]
pytestmark = pytest.mark.filterwarnings("ignore:omenn_layers finds no block")


def network(kind, family, attention="eager"):
    torch.manual_seed(0)
    tokens = {"vocab_size": 420, "pad_token_id": 0, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = transformers.AutoConfig.for_model(family, **SIZES[family], **tokens)
    model = tiny.like_trained(kind.from_config(config, attn_implementation=attention)).double().requires_grad_(False)
    for name, buffer in model.named_buffers():
        if name == "final_logits_bias":
            buffer.normal_()
    return model


def assert_exact(explanations, expected):
    """transformers computes some norms in float32, so its own value is less exact than our residual."""
    np.testing.assert_allclose([one.scores.sum() + one.rest for one in explanations], expected, atol=1e-5)
    assert max(abs(one.residual) for one in explanations) < 1e-10
    assert all(np.abs(one.scores).min() > 0 for one in explanations)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", ["t5", "mt5", "bart", "marian", "pegasus"])
def test_an_encoder_decoders_response(family, attention):
    model, tokenizer = network(transformers.AutoModelForSeq2SeqLM, family, attention), tiny.tokenizer("$A </s>")
    lm, (texts, responses), by_token = attriflow.load_model(model, tokenizer=tokenizer), zip(*PAIRS, strict=True), []
    for text, response in PAIRS:
        ids = tokenizer.encode(response, add_special_tokens=False)
        logits = model(torch.tensor([tokenizer.encode(text)]), decoder_input_ids=torch.tensor([[1, *ids[:-1]]])).logits
        by_token.append(logits[0, range(len(ids)), ids] - logits[0].mean(1))
    for method in EXACT:
        explanations = attriflow.explain(lm, texts, response=responses, method=method)
        assert_exact(explanations, [terms.sum() for terms in by_token])
    (whole,) = attriflow.explain(lm, texts[:1], response=responses[0], split="token", options={"recompute": True})
    assert_exact(whole.parts, by_token[0])


@pytest.mark.parametrize("family", ["t5", "bart", "pegasus"])
def test_a_decoders_biases_belong_to_no_word_of_the_input(family):
    """The decoder's positions are those of the response, however many tokens the input has."""
    model = network(transformers.AutoModelForSeq2SeqLM, family)
    for name, parameter in model.get_encoder().named_parameters():
        parameter *= not (name.endswith(".bias") or "embed_positions" in name)
    for name, parameter in model.named_parameters():
        parameter *= not name.endswith("encoder_attn.v_proj.bias")
    lm = attriflow.load_model(model, tokenizer=tiny.tokenizer())
    for text in ("great", "the phone was"):
        for response in (" poor", " really poor camera"):
            (explanation,) = attriflow.explain(lm, [text], response=response)
            np.testing.assert_allclose(explanation.details["bias"], 0, atol=1e-12)
            assert abs(explanation.rest) > 1e-3


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "electra", "deberta-v2"])
def test_an_extracted_answer(family):
    model = network(transformers.AutoModelForQuestionAnswering, family)
    tokenizer = tiny.pair_tokenizer(has_segments=family in ("bert", "electra"))
    reader = attriflow.load_model(model, tokenizer=tokenizer)
    rows = [{"question": question, "context": f"{context} phone"} for question, context in PAIRS]
    for method in EXACT:
        explanations, expected = attriflow.explain(reader, rows, method=method), []
        for row, explanation in zip(rows, explanations, strict=True):
            tokens = tokenizer(row["question"], row["context"], return_tensors="pt")
            outputs, (start, end) = model(**tokens), explanation.details["in_context"]
            context = [at for at, text in enumerate(tokens.sequence_ids()) if text == 1]
            first, last = (tokens.char_to_token(place, sequence_index=1) for place in (start, end - 1))
            ends = ((outputs.start_logits[0], first), (outputs.end_logits[0], last))
            expected.append(sum(logits[at] - logits[context].mean() for logits, at in ends))
        assert_exact(explanations, expected)


POOLED = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "max": lambda states: states.amax(0),
    "lasttoken": lambda states: states[-1],
}


@pytest.mark.parametrize(
    ("family", "mode"), [*(("bert", mode) for mode in POOLED), ("mpnet", "mean"), ("roberta", "cls"), ("t5", "mean")]
)
def test_the_cosine_of_two_embeddings(family, mode):
    model = network(transformers.AutoModelForTextEncoding if family == "t5" else transformers.AutoModel, family)
    tokenizer = tiny.tokenizer("<s> $A </s>", pad="<pad>")
    after = tiny.like_trained(torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Tanh())).requires_grad_(False)
    encoder = SentenceEncoder(model, tokenizer, Pooling([mode], after))

    def embedding(text):
        return after(POOLED[mode](model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0]))

    expected = [functional.cosine_similarity(*map(embedding, pair), dim=0) for pair in PAIRS]
    for method in EXACT:
        assert_exact(attriflow.explain(encoder, PAIRS, method=method), expected)


def test_each_text_of_a_cosine_keeps_its_own_scores_and_biases():
    """Without special tokens, nothing is left for `rest`. Each factor of the product then has half of the cosine."""
    encoder = SentenceEncoder(network(transformers.AutoModel, "bert"), tiny.tokenizer(pad="<pad>"), Pooling(["mean"]))
    for explanation in attriflow.explain(encoder, PAIRS):
        is_first = np.array(explanation.fields) == explanation.fields[0]
        halves = [explanation.scores[is_first].sum(), explanation.scores[~is_first].sum()]
        np.testing.assert_allclose(halves, explanation.output / 2, atol=1e-10)
