"""Opening text files as people save them."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile, islice, product
from pathlib import Path
from typing import Any, TextIO

import chardet
from chardet import DetectionDict

from attriflow import limits
from attriflow.errors import AttriflowError, AttriflowWarning

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "mac-roman", "koi8-r"),
    *("cp932", "euc_jis_2004", "cp949", "gb18030", "big5hkscs"),
)
"""What spreadsheets and editors save. With all that it knows, chardet misreads short Western files far more often."""
_BLOCK_BYTES, _SAMPLE_BLOCKS = 4096, 256
_LEAST_CONFIDENCE = 0.05
"""Below this, chardet has found no language in a file. A few sentences usually give it 0.1 or more."""
_UTF_8_BY_CHANCE = 0.1
"""The share of a legacy file's lines beyond ASCII that may be valid UTF-8, as short Chinese ones can be."""


def require_file(path: Path, limit: int = limits.FILE_BYTES) -> None:
    if not path.is_file():
        raise AttriflowError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if (size := path.stat().st_size) > limit:
        raise AttriflowError(f"{path} holds {size:,} bytes, and the limit is {limit:,}. Use a part of it.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a text file in the encoding that chardet finds, with line ends left as they are."""
    require_file(path)
    encoding = _encoding(path)
    try:
        with path.open(encoding=encoding, newline="") as stream:
            yield stream
    except UnicodeDecodeError:
        raise _undecodable(path, encoding) from None


def read_text(path: Path) -> str:
    with open_text(path) as stream:
        return stream.read()


def read_json_file(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise AttriflowError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct the file.") from None


def json_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file, with its place."""
    with open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            place = f"{path}, line {number}"
            if not line.strip("\x1a \t\r\n"):
                continue
            try:
                record = json.loads(line)
            except json.JSONDecodeError as error:
                raise AttriflowError(f"{place}: not valid JSON ({error.msg}). Write one object a line.") from None
            if not isinstance(record, dict):
                raise AttriflowError(f"{place}: expected an object in braces. Write one object a line.")
            yield place, record


def _encoding(path: Path) -> str:
    with path.open("rb") as stream:
        blocks: Iterator[bytes] = iter(lambda: stream.read(_BLOCK_BYTES), b"")
        # Plain ASCII says nothing, and a large file may have its first accent far down.
        telling = dropwhile(lambda block: block.isascii() and 0 not in block, blocks)
        sample = b"".join(islice(telling, _SAMPLE_BLOCKS))
    best, *others = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    if (encoding := best["encoding"]) is None:
        raise AttriflowError(f"{path} is not a text file. Save it as UTF-8 text, or give it its proper ending.")
    if not encoding.startswith("utf"):
        _name_doubts(path, sample, best, others)
    return encoding


def _name_doubts(path: Path, sample: bytes, best: DetectionDict, others: list[DetectionDict]) -> None:
    """A legacy encoding decodes almost any bytes, so a wrong guess would garble the texts without a word."""
    lines = [line for line in sample.splitlines() if not line.isascii()]
    if sum("\ufffd" not in line.decode(errors="replace") for line in lines) > _UTF_8_BY_CHANCE * len(lines):
        raise _undecodable(path, "utf-8")
    is_blind = best["confidence"] < _LEAST_CONFIDENCE
    encoding = str(best["encoding"])
    rivals = [str(other["encoding"]) for other in others if is_blind or other["confidence"] >= best["confidence"]]
    for rival, word in product(rivals, b" ".join(lines).split()):
        if (reading := word.decode(encoding, "replace")) != (rival_reading := word.decode(rival, "replace")):
            doubt = (
                f"{path} does not show its encoding: {encoding} gives {reading[:40]!r} where {rival} gives "
                f"{rival_reading[:40]!r}. Save it as UTF-8."
            )
            if is_blind:
                raise AttriflowError(doubt)
            # Rivals tie on English with a few accents. Refusing that would refuse much of what Excel saves.
            warnings.warn(f"{doubt} Until then it is read as {encoding}.", AttriflowWarning, stacklevel=2)
            return


def _undecodable(path: Path, encoding: str) -> AttriflowError:
    with path.open(encoding=encoding, errors="replace") as stream:
        line = next(number for number, text in enumerate(stream, 1) if "\ufffd" in text)
    return AttriflowError(f"{path}, line {line}: the file mixes encodings or is damaged. Save it again as UTF-8.")
