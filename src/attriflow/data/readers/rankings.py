"""Reading ranked words from JSON Lines, tables and OpenAI Batch output.

A rank, score, position or offset that is NaN or infinite stops the job with the file and line, in rankings, marks and
the data's own rationale column alike. So does a word without a rank, where its text's other words have one.
"""

import ast
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from attriflow.data.readers.completions import WORD_LISTS, UnusableReplyError, ranked_in
from attriflow.data.readers.numbers import listed_numbers, parse_numbers, require_finite
from attriflow.data.readers.tables import JSON_LINES, Row, cell_text, name_key, read_rows
from attriflow.data.readers.textfile import json_lines
from attriflow.errors import AttriflowError

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


@dataclass
class Rankings:
    words: dict[str, list[str]] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    """Replies that gave no ranking, by reason."""
    scores: dict[str, list[float]] = field(default_factory=dict)
    """If the file has them, one for each of the words, which are then in no order."""

    def add(self, name: str, words: list[str], place: str) -> None:
        if self.words.setdefault(name, words) != words:
            raise AttriflowError(f"{place}: the id '{name}' already has another ranking. Keep one of them.")

    def add_reply(self, name: str, reply: object, place: str) -> None:
        try:
            words = parse_word_list(ranked_in(reply), place)
        except UnusableReplyError as reason:
            self.failures[str(reason)] += 1
        except AttriflowError:
            self.failures["unreadable reply"] += 1
        else:
            self.add(name, words, place)


def read_rankings(path: Path) -> Rankings:
    if path.suffix.lower() in JSON_LINES and "custom_id" in next(json_lines(path), ("", {}))[1]:
        return _batch_output(path)
    rankings = Rankings()
    ranked: dict[str, list[tuple[float, str]]] = {}
    has_ranks: dict[str, bool] = {}
    for row in read_rows(path, ["id"], [*WORD_LISTS, "word", "rank", "scores", "score"], (), WORD_LISTS):
        name = row.text("id").strip()
        if not name:
            raise AttriflowError(f"{row.place}: the id is empty. Fill it in or remove the row.")
        require_finite(row.cells.get("score"), "score", row.place)
        if "word" in row.cells and has_ranks.setdefault(name, "rank" in row.cells) != ("rank" in row.cells):
            raise AttriflowError(f"{row.place}: only some words of the id '{name}' have a rank. Give each word one.")
        if column := next((column for column in WORD_LISTS if column in row.cells), None):
            words = [*parse_word_list(row.cells[column], row.place), *row.overflow]
            rankings.add(name, words, row.place)
            if "scores" in row.cells:
                rankings.scores[name] = parse_numbers(row.cells["scores"], row.place)
                if len(rankings.scores[name]) != len(words):
                    raise AttriflowError(
                        f"{row.place}: there are {len(words)} words, but not as many scores. Give one for each."
                    )
        elif "word" in row.cells and "score" in row.cells and "rank" not in row.cells:
            rankings.words.setdefault(name, []).append(row.text("word"))
            rankings.scores.setdefault(name, []).append(_one_number(row, "score"))
        elif "word" in row.cells:
            ranked.setdefault(name, []).append((_rank(row), row.text("word")))
        else:
            raise AttriflowError(f"{row.place}: there is no column 'words'. Give 'id' and 'words', best word first.")
    for name, entries in ranked.items():
        rankings.add(name, [word for _, word in sorted(entries, key=lambda entry: entry[0])], str(path))
    return rankings


def _one_number(row: Row, column: str) -> float:
    try:
        return float(row.text(column).replace(",", "."))
    except ValueError:
        raise AttriflowError(f"{row.place}: the {column} '{row.text(column)}' is not a number. Correct it.") from None


def _rank(row: Row) -> float:
    rank = name_key(row.cells.get("rank", 0))
    require_finite(rank or row.cells["rank"], "rank", row.place)
    try:
        return float(rank)
    except ValueError:
        raise AttriflowError(f"{row.place}: the rank '{row.text('rank')}' is not a number. Correct it.") from None


def parse_word_list(value: object, place: str) -> list[str]:
    """A list, a list written out in brackets, or words with commas, semicolons, bars or spaces between them."""
    if isinstance(value, str) and value.strip().startswith("["):
        try:
            value = json.loads(value)
        except ValueError:
            value = _python_list(value.strip(), place)
    if not isinstance(value, list | dict):
        return [word for word in re.split(r"[\s;|]+|,(?!\d)|(?<!\d),", cell_text(value)) if word]
    words = [item.get("word") if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict) or not all(isinstance(word, str | int | float) for word in words):
        raise AttriflowError(f'{place}: expected a list of words. Write it as ["best", "next"].')
    for item in value:
        if isinstance(item, float):
            require_finite(item, "value", place)
        elif isinstance(item, dict):
            for key in ("rank", "score", "weight"):
                require_finite(item.get(key), key, place)
    return [cell_text(words[index]) for index in _best_first(value)]


def _best_first(items: list[object]) -> list[int]:
    """Words that carry a rank or a score may be listed in the text's order, so those numbers decide."""
    order = list(range(len(items)))
    for key in ("rank", "score", "weight"):
        cells = [listed_numbers(item.get(key)) if isinstance(item, dict) else None for item in items]
        numbers = [cell[0] for cell in cells if cell]
        if len(numbers) == len(items):
            is_by_size = key != "rank" and numbers == sorted(numbers, key=abs, reverse=True)
            return order if is_by_size else sorted(order, key=numbers.__getitem__, reverse=key != "rank")
    return order


def _python_list(text: str, place: str) -> object:
    """pandas writes a list with single quotes, and an array without commas, which Python would read as one word."""
    try:
        if not _QUOTED.sub("", text).strip("[], \n"):
            return [ast.literal_eval(word) for word in _QUOTED.findall(text)]
        return listed_numbers(text) or ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise AttriflowError(f'{place}: the list of words is broken. Write it as ["best", "next"].') from None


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
    if not rankings.words:
        reasons = ", ".join(f"{count} {reason}" for reason, count in rankings.failures.items())
        raise AttriflowError(
            f"{path}: no reply gives a ranking ({reasons}). "
            'Name the output of a Chat Completions or Responses batch that answers with {"words": ["best", "next"]}.'
        )
    return rankings
