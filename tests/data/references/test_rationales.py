import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from attriflow import AttriflowError
from attriflow.data.config import Reference
from attriflow.data.readers.rankings import read_rankings
from attriflow.data.records import Record
from attriflow.data.references import gpt, rationales

RECORDS = [Record(name, 1, f"A Great, {name} phone!") for name in ("fine", "limited", "refused", "cut")]


def completion(content, finish="stop", refusal=None):
    return {
        "choices": [{"finish_reason": finish, "message": {"role": "assistant", "content": content, "refusal": refusal}}]
    }


def test_batch_output_in_any_order_with_fences_and_failures(tmp_path):
    replies = {
        "b": completion('Here:\n```json\n{"words": ["x", "y"]}\n```'),
        "a": completion('[{"word": "z"}]'),
        "c": completion('{"words": ["x', "length"),
        "d": completion("I would rather chat."),
    }
    lines = [{"custom_id": name, "response": {"status_code": 200, "body": body}} for name, body in replies.items()]
    lines += [
        {"custom_id": "e", "response": None, "error": {"code": "x"}},
        {"custom_id": "f", "response": {"status_code": 500}},
    ]
    (tmp_path / "out.jsonl").write_text("\n".join(map(json.dumps, lines)))
    found = read_rankings(tmp_path / "out.jsonl")
    assert found.words == {"a": ["z"], "b": ["x", "y"]}
    assert found.failures == {"cut off": 1, "unreadable reply": 1, "request failed": 2}


@pytest.mark.parametrize("content", ['id,words\na,"x, y"', "id,words\na,\"['x', 'y']\"", "id,rank,word\na,10,y\na,2,x"])
def test_rankings_in_tables(tmp_path, content):
    (tmp_path / "r.csv").write_text(content)
    assert read_rankings(tmp_path / "r.csv").words == {"a": ["x", "y"]}


def test_alignment_counts_what_does_not_fit():
    found = rationales.align({"fine": ["GREAT", "superb", "great.", "fine phone"], "cut": [], "other": ["x"]}, RECORDS)
    assert found.rationales["fine"].ranked == ["great", "fine", "phone"]
    assert found.counts == {
        "invented_words": 1,
        "duplicate_words": 1,
        "missing_examples": 2,
        "empty_rationales": 1,
        "unused_ids": 1,
    }


def test_lexicon_and_naive_bayes_references():
    record = Record("a", 0, "bad, good and Awful")
    assert rationales.from_lexicon({"bad": -1, "awful": -3, "good": 2}, [record]).rationales["a"].ranked == [
        "awful",
        "bad",
    ]
    weights = rationales.from_naive_bayes([Record("t", 1, "good good")], [record], 2).rationales["a"].weights
    assert weights["good"] == pytest.approx([math.log(20 / 22), math.log(22 / 20)])


@pytest.fixture
def endpoint():
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][1]["content"]
            status, body = 200, completion('{"words": ["great"]}')
            if self.headers["Authorization"] != "Bearer secret-key":
                status, body = 401, {"error": {"message": f"Wrong key {self.headers['Authorization']}"}}
            elif "limited" in text and text not in [seen for seen, _ in requests]:
                status, body = 429, {"error": {"message": "Slow down"}}
            elif "refused" in text or "cut" in text:
                body = completion(None, refusal="No.") if "refused" in text else completion('{"wo', "length")
            requests.append((text, time.monotonic()))
            self.send_response(status)
            self.send_header("Retry-After", "1")
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield (
            Reference(kind="gpt", endpoint=f"http://127.0.0.1:{server.server_port}/v1", requests_per_minute=6000),
            requests,
        )
        server.shutdown()


def test_an_endpoint_is_paid_once_and_its_key_is_never_recorded(endpoint, tmp_path, monkeypatch):
    settings, requests = endpoint

    def ask():
        return gpt.ask(RECORDS, ["no", "yes"], settings, tmp_path, lambda *_: None)

    monkeypatch.setenv("OPENAI_API_KEY", "mistyped-key")
    with pytest.raises(AttriflowError, match=r"401.*OPENAI_API_KEY") as caught:
        ask()
    assert "mistyped" not in str(caught.value)
    monkeypatch.setenv("OPENAI_API_KEY", "secret-key")
    found = ask()
    assert found.words == {"fine": ["great"], "limited": ["great"]} and found.failures == {"refused": 1, "cut off": 1}
    assert len(requests) == 6 and requests[3][1] - requests[2][1] >= 0.9
    monkeypatch.delenv("OPENAI_API_KEY")
    assert ask() == found and len(requests) == 6
    assert not any("secret" in path.read_text() for path in tmp_path.iterdir())


def test_the_batch_request_file_is_not_mistaken_for_its_output(tmp_path):
    (tmp_path / "r.jsonl").write_text(requests := gpt.batch_requests(RECORDS, ["no", "yes"], Reference(kind="gpt")))
    assert [json.loads(line)["custom_id"] for line in requests.splitlines()] == [record.id for record in RECORDS]
    with pytest.raises(AttriflowError, match="request file"):
        read_rankings(tmp_path / "r.jsonl")
