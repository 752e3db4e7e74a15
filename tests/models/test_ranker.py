import random

import pytest
import tiny
import torch

from attriflow.data.text.words import STOP_WORDS, text_keys
from attriflow.models import ranker


@pytest.fixture(scope="module", params=["llama", "phi3"])
def judge(request):
    return ranker.Ranker(tiny.text_model(request.param, max_position_embeddings=1024), tiny.family_tokenizer("llama"))


def test_only_distinct_words_of_the_text_are_ranked(judge):
    rng = random.Random(0)
    words = [*tiny.FILLER, "Great!", "greatest", "1,000", "1", "好吃", "</s>", "...", "don't", "{text}"]
    for _ in range(15):
        text = " ".join(rng.choices(words, k=rng.randint(1, 12)))
        found = judge.rank(text, "positive", tiny.LABELS, 4)
        allowed = {key for key in text_keys(text) if key not in STOP_WORDS and key != "..."}
        assert set(found) <= allowed and len(set(found)) == len(found) <= 4 and bool(found) == bool(allowed)


def test_the_ranking_is_the_greedy_one_of_plain_forward_passes(judge, monkeypatch):
    prompts, words = [], ["lovely", "camera", "poor", "battery", "screen"]
    monkeypatch.setattr(judge, "_end_ids", [0])
    start = ranker._Answer.__init__
    monkeypatch.setattr(ranker._Answer, "__init__", lambda *a: (prompts.append(list(a[2])), start(*a))[1])
    found = judge.rank(" ".join(words), "positive", tiny.LABELS, 20)
    ids, expected = prompts[0], []
    (comma,), left = judge.tokenizer.encode(",")[1:], {w: judge.tokenizer.encode(f" {w}")[1] for w in words}

    def logits():
        return judge.model(torch.tensor([ids])).logits[0, -1]

    while left:
        expected.append(max(left, key=lambda word: logits()[left[word]]))
        ids.append(left.pop(expected[-1]))
        if logits()[0] > logits()[comma]:
            break
        ids.append(comma)
    assert found == expected


def test_a_planted_answer_is_followed_through_words_that_share_tokens(judge, monkeypatch):
    script = judge.tokenizer.encode(" greatest, poor, great.")[1:]
    added = []
    monkeypatch.setattr(ranker._Answer, "add", lambda self, token: added.append(token))
    monkeypatch.setattr(ranker._Answer, "log_probability", lambda self, tokens: float(script[len(added)] in tokens))
    assert judge.rank("Great, poor, the greatest phone", "positive", tiny.LABELS, 20) == ["greatest", "poor", "great"]


def test_the_list_is_written_after_the_reasoning_block_and_not_in_it():
    opens_reasoning = "{% for message in messages %}{{ message.content }}{% endfor %}{{ ' Assistant: <think>\\n' }}"
    tokenizer = tiny.tokenizer(chat=opens_reasoning)
    judge = ranker.Ranker(tiny.text_model("llama", max_position_embeddings=1024), tokenizer)
    prompt = judge.prompt("great phone", "positive", tiny.LABELS, 4)
    assert tokenizer.decode(prompt.ids).endswith("<think>\n\n</think>\n\n")
