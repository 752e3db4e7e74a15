"""Reading each example's ranked words from JSON Lines, tables and OpenAI Batch output.

A rank, score, position or offset that is NaN or infinite raises an error that names the file and line, here and in
every other form of rationale. So does a word without a rank, if other words of its text have one.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from attriflow.data.cells import cell_text, name_key
from attriflow.data.readers.completions import WORD_LISTS, UnusableReplyError, extract_word_list
from attriflow.data.readers.lists import parse_numbers, parse_word_list, require_finite
from attriflow.data.readers.tables import JSON_LINES, Row, read_rows
from attriflow.data.readers.textfile import json_lines
from attriflow.errors import AttriflowError


@dataclass
class Rankings:
    """The ranked words of each example, as a file or a language model gives them, before they are matched to the
    texts."""

    words: dict[str, list[str]] = field(default_factory=dict)
    """For each example's id, its words. They are listed best first, unless `scores` has that id."""
    failures: Counter[str] = field(default_factory=Counter)
    """How many of a language model's replies gave no ranking, by reason."""
    scores: dict[str, list[float]] = field(default_factory=dict)
    """For each example's id, the score of each of its `words`, if the file has scores. The words are then unordered."""

    def add(self, example_id: str, words: list[str], place: str) -> None:
        """Add one example's ranking. Raises if that id already has a different one."""
        if self.words.setdefault(example_id, words) != words:
            raise AttriflowError(f"{place}: the id '{example_id}' already has another ranking. Keep one of them.")

    def add_reply(self, example_id: str, reply: object, place: str) -> None:
        """Add the ranking in a language model's reply, or count why the reply gives none."""
        try:
            words = parse_word_list(extract_word_list(reply), place)
        except UnusableReplyError as reason:
            self.failures[str(reason)] += 1
        except AttriflowError:
            self.failures["unreadable reply"] += 1
        else:
            self.add(example_id, words, place)


def read_rankings(path: Path) -> Rankings:
    """Read a table with a list of words for each id, a table with one row for each word, or an OpenAI Batch output."""
    if path.suffix.lower() in JSON_LINES and "custom_id" in next(json_lines(path), ("", {}))[1]:
        return _batch_output(path)
    rankings = Rankings()
    words_with_ranks: dict[str, list[tuple[float, str]]] = {}
    has_ranks: dict[str, bool] = {}
    for row in read_rows(path, ["id"], [*WORD_LISTS, "word", "rank", "scores", "score"], (), WORD_LISTS):
        example_id = row.text("id").strip()
        if not example_id:
            raise AttriflowError(f"{row.place}: the id is empty. Fill it in or remove the row.")
        require_finite(row.cells.get("score"), "score", row.place)
        if "word" in row.cells and has_ranks.setdefault(example_id, "rank" in row.cells) != ("rank" in row.cells):
            raise AttriflowError(
                f"{row.place}: only some words of the id '{example_id}' have a rank. Give each word one."
            )
        if column := next((column for column in WORD_LISTS if column in row.cells), None):
            words = [*parse_word_list(row.cells[column], row.place), *row.overflow]
            rankings.add(example_id, words, row.place)
            if "scores" in row.cells:
                rankings.scores[example_id] = parse_numbers(row.cells["scores"], row.place)
                if len(rankings.scores[example_id]) != len(words):
                    raise AttriflowError(
                        f"{row.place}: there are {len(words)} words, but not as many scores. Give one for each."
                    )
        elif "word" in row.cells and "score" in row.cells and "rank" not in row.cells:
            rankings.words.setdefault(example_id, []).append(row.text("word"))
            rankings.scores.setdefault(example_id, []).append(_number_cell(row, "score"))
        elif "word" in row.cells:
            words_with_ranks.setdefault(example_id, []).append((_rank(row), row.text("word")))
        else:
            raise AttriflowError(f"{row.place}: there is no column 'words'. Give 'id' and 'words', best word first.")
    for example_id, entries in words_with_ranks.items():
        rankings.add(example_id, [word for _, word in sorted(entries, key=lambda entry: entry[0])], str(path))
    return rankings


def _number_cell(row: Row, column: str) -> float:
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


def _batch_output(path: Path) -> Rankings:
    """The rankings in the output file of an OpenAI batch."""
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
