"""A reply's ranking is its answer, and never its draft."""

import json

import mocks
import pytest

from attriflow import AttriflowError
from attriflow.data.config import Reference
from attriflow.data.readers.rankings import Rankings, read_rankings
from attriflow.data.records import Record
from attriflow.data.references import gpt
from attriflow.data.text.answers import holds_answer

ANSWER, DRAFT = '{"words": ["awful", "slow"]}', '{"words": ["phone"]}'


def chat(content):
    return {"choices": [{"finish_reason": "stop", "message": {"content": content, "reasoning_content": DRAFT}}]}


def response(*texts, **fields):
    messages = [{"type": "message", "content": [{"type": "output_text", "text": text}]} for text in texts]
    reasoning = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": DRAFT}]}
    return {"object": "response", "status": "completed", "output": [reasoning, *messages]} | fields


def batch_file(path, *bodies):
    lines = [{"custom_id": f"r{n}", "response": {"status_code": 200, "body": body}} for n, body in enumerate(bodies)]
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


@pytest.mark.parametrize("form", [chat, response])
@pytest.mark.parametrize(
    "content",
    [
        f"<think>\nPerhaps {DRAFT}. No.\n</think>\n\n{ANSWER}",
        f"Perhaps {DRAFT}.\n</think>\n{ANSWER}",
        f"[THINK]{DRAFT}[/THINK]{ANSWER}<reasoning>Not {DRAFT}</reasoning>",
        f"<|channel|>analysis<|message|>{DRAFT}<|end|><|start|>assistant<|channel|>final<|message|>{ANSWER}",
        f"Draft: {DRAFT}\n**Final answer:** {ANSWER}",
        f"Here they are, as in [1] and {{text}}:\n```json\n{ANSWER}\n```\nI hope that this helps.",
        f"{ANSWER}\n1. **awful** is the strongest\n2. slow comes next",
        'The words are ["awful", "slow"].',
        '{"top_words": ["awful", "slow"]}',
        f'You ask for {{"words": ["..."]}}. {ANSWER} Again: {ANSWER}',
        '{"considered": ["phone"], "words": ["awful", "slow"]}',
        'As [1] says:\n["awful", "slow"]',
    ],
)
def test_the_answer_is_told_from_what_surrounds_it(tmp_path, form, content):
    assert read_rankings(batch_file(tmp_path / "a.jsonl", form(content))).words == {"r0": ["awful", "slow"]}


@pytest.mark.parametrize(
    "body",
    [response(DRAFT, ANSWER), chat([{"type": "thinking", "thinking": DRAFT}, {"type": "text", "text": ANSWER}])],
)
def test_commentary_and_typed_reasoning_are_set_aside(tmp_path, body):
    assert read_rankings(batch_file(tmp_path / "a.jsonl", body)).words == {"r0": ["awful", "slow"]}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (chat(f"<think>Perhaps {DRAFT}"), "unreadable reply"),
        (chat(f"<think>{DRAFT}</think>I cannot say."), "unreadable reply"),
        (chat('{"considered": ["phone"], "words": ["aw'), "unreadable reply"),
        (chat(None), "unreadable reply"),
        (chat(f"{DRAFT} or {ANSWER}"), "unreadable reply"),
        *(
            (chat(content), "unreadable reply")
            for content in (
                f'Draft: {DRAFT}\nCorrected: ["awful","slow"]',
                f"Draft: {DRAFT}\nCorrected: awful, slow",
                f"{DRAFT}\nMy final answer is awful and slow.",
                f'{ANSWER}\nOr ["phone"].',
                'I would not include ["phone"].\n1. awful\n2. slow',
                '["phone"]\n- awful\n- slow',
                'I left ["phone"] out, and chose awful and slow.',
                'Irrelevant: ["phone"]',
                '{"irrelevant":["phone"],"important":"awful, slow"}',
                '{"irrelevant_words":["phone"]}',
            )
        ),
        (response(), "unreadable reply"),
        (response(DRAFT, status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "cut off"),
        (response(status="failed"), "request failed"),
        (response(output=[{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]), "refused"),
    ],
)
def test_a_reply_without_one_answer_is_counted(tmp_path, body, reason):
    rankings = read_rankings(batch_file(tmp_path / "a.jsonl", body, chat("[]"), chat('{"words": []}')))
    assert rankings == Rankings({"r1": [], "r2": []}, {reason: 1})


def test_a_file_without_any_ranking_names_the_reasons_and_not_the_ids(tmp_path):
    with pytest.raises(AttriflowError, match=r"a.jsonl: no reply gives a ranking \(2 unreadable reply\)"):
        read_rankings(batch_file(tmp_path / "a.jsonl", chat("Hello."), {"data": []}))


def test_an_endpoints_draft_is_set_aside_too(tmp_path, monkeypatch):
    class Endpoint:
        def answer(self, *_):
            return 200, chat(f"<think>{DRAFT}</think>{ANSWER}"), {}

    monkeypatch.setenv("OPENAI_API_KEY", "key")
    with mocks.serving(Endpoint()) as endpoint:
        settings = Reference(kind="gpt", endpoint=f"{endpoint.url}/v1")
        rankings = gpt.ask([Record("r", 0, "awful slow phone")], ["no", "yes"], settings, tmp_path, lambda *_: None)
    assert rankings.words == {"r": ["awful", "slow"]}


def test_a_gold_answer_within_reasoning_does_not_make_a_response_right():
    assert not holds_answer("<think>Paris? No.</think> Rome.", "Paris")
    assert not holds_answer("<think>Paris? Or", "Paris")
    assert holds_answer("The answer is A? No.</think>\n\nB", "B")
