"""Reading ranked words from JSON Lines, tables and OpenAI Batch output."""

import ast
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attriflow.data.tables import JSON_LINES, Row, cell_text, name_key, read_rows
from attriflow.data.textfile import json_lines
from attriflow.errors import AttriflowError

_WORD_LISTS = ("words", "ranked_words", "ranking", "rationale")


@dataclass
class Rankings:
    words: dict[str, list[str]] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    """Replies that gave no ranking, by reason."""

    def add(self, name: str, words: list[str], place: str) -> None:
        if self.words.setdefault(name, words) != words:
            raise AttriflowError(f"{place}: the id '{name}' already has another ranking. Keep one of them.")

    def add_reply(self, name: str, completion: Any, place: str) -> None:
        words, failure = _reply_words(completion)
        if failure:
            self.failures[failure] += 1
        else:
            self.add(name, words, place)


def read_rankings(path: Path) -> Rankings:
    if path.suffix.lower() in JSON_LINES and "custom_id" in next(json_lines(path), ("", {}))[1]:
        return _batch_output(path)
    rankings = Rankings()
    ranked: dict[str, list[tuple[float, str]]] = {}
    for row in read_rows(path, ["id"], [*_WORD_LISTS, "word", "rank"]):
        name = row.text("id").strip()
        if not name:
            raise AttriflowError(f"{row.place}: the id is empty. Fill it in or remove the row.")
        if column := next((column for column in _WORD_LISTS if column in row.cells), None):
            rankings.add(name, parse_word_list(row.cells[column], row.place), row.place)
        elif "word" in row.cells:
            ranked.setdefault(name, []).append((_rank(row), row.text("word")))
        else:
            raise AttriflowError(f"{row.place}: there is no column 'words'. Give 'id' and 'words', best word first.")
    for name, entries in ranked.items():
        rankings.add(name, [word for _, word in sorted(entries, key=lambda entry: entry[0])], str(path))
    return rankings


def _rank(row: Row) -> float:
    try:
        return float(name_key(row.cells.get("rank", 0)))
    except ValueError:
        raise AttriflowError(f"{row.place}: the rank '{row.text('rank')}' is not a number. Correct it.") from None


def parse_word_list(value: Any, place: str) -> list[str]:
    """A list, a list written out in brackets, or words with commas, semicolons, bars or spaces between them."""
    if isinstance(value, str) and value.strip().startswith("["):
        try:
            value = json.loads(value)
        except ValueError:
            try:
                value = ast.literal_eval(value.strip())  # pandas writes lists with single quotes.
            except (ValueError, SyntaxError):
                raise AttriflowError(f'{place}: the list of words is broken. Write it as ["best", "next"].') from None
    if not isinstance(value, list | dict):
        return [word for word in re.split(r"[\s;|]+|,(?!\d)|(?<!\d),", cell_text(value)) if word]
    words = [item.get("word") if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict) or not all(isinstance(word, str | int | float) for word in words):
        raise AttriflowError(f'{place}: expected a list of words. Write it as ["best", "next"].')
    return [cell_text(word) for word in words]


def _batch_output(path: Path) -> Rankings:
    rankings = Rankings()
    for place, line in json_lines(path):
        if "body" in line and "response" not in line:
            raise AttriflowError(f"{place}: this is a Batch request file. Name the output file that the batch returns.")
        response = line.get("response")
        if line.get("error") or not isinstance(response, dict) or response.get("status_code", 200) != 200:
            rankings.failures["request failed"] += 1
        else:
            rankings.add_reply(cell_text(line.get("custom_id")), response.get("body"), place)
    return rankings


def _reply_words(completion: Any) -> tuple[list[str], str | None]:
    try:
        choice = completion["choices"][0]
        if choice["message"].get("refusal") or choice.get("finish_reason") == "content_filter":
            return [], "refused"
        if choice.get("finish_reason") == "length":
            return [], "cut off"
        content = choice["message"]["content"]
        # The JSON may sit in a code fence, or between sentences.
        value, _ = json.JSONDecoder().raw_decode(content, min(content.index(c) for c in "[{" if c in content))
        if isinstance(value, dict):
            (value,) = (item for item in value.values() if isinstance(item, list))
        return parse_word_list(value, "reply"), None
    except (LookupError, TypeError, ValueError, AttributeError, AttriflowError):
        return [], "unreadable reply"
