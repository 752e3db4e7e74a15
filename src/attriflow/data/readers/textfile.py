"""Finding and opening a user's text files, in whichever encoding they were saved."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile, islice, product
from pathlib import Path
from typing import Any, TextIO

import chardet

from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.limits import TABLE_BYTES, require_file

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "mac-roman", "koi8-r"),
    *("cp932", "euc_jis_2004", "cp949", "gb18030", "big5hkscs"),
)
"""The encodings that chardet may choose from: those that spreadsheets and editors save in.

If it may choose from all the encodings that it knows, it misreads short Western files far more often.
"""
_BLOCK_BYTES = 4096
_SAMPLE_BLOCKS = 256
# chardet's best guess replaces the default, Windows-1252, if it passes all three of these thresholds.
_CLEAR_CONFIDENCE = 0.05
_CLEAR_LEAD = 1.5  # As a multiple of chardet's confidence in Windows-1252.
_CLEAR_LETTERS = 4  # Different bytes beyond ASCII in the sample.
_UTF_8_BY_CHANCE = 0.1
"""The largest share of a file's non-ASCII lines that may be valid UTF-8 by chance, if the file is in another encoding.

Short Chinese lines can be. A file with a larger share mixes encodings, and is refused.
"""


def find_file(folder: Path, *patterns: str) -> Path:
    """The first file in `folder` that matches a glob pattern. The patterns are tried in order. Raises if none does."""
    for pattern in patterns:
        if matches := sorted(folder.glob(pattern)):
            return matches[0]
    raise AttriflowError(f"{folder} holds no {patterns[0]}. Point 'path' at the folder that does.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a text file in the encoding that chardet is sure of, or else as Windows-1252. Line ends stay as they are."""
    require_file(path)
    encoding = _encoding(path)
    try:
        with path.open(encoding=encoding, newline="") as stream:
            yield stream
    except UnicodeDecodeError:
        raise _undecodable(path, encoding) from None


def read_text(path: Path) -> str:
    """The whole content of a text file, in the encoding that `open_text` detects."""
    require_file(path, TABLE_BYTES)
    with open_text(path) as stream:
        return stream.read()


def read_json_file(path: Path) -> Any:
    """The value in a user's JSON file, in any encoding. A syntax error is reported with its line."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise AttriflowError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Correct the file.") from None


def json_lines(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield ("file, line N", object) for each object of a JSON Lines file. The first item is for error messages."""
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
    """Detect a text file's encoding, and warn if another that is as likely would read some word differently."""
    with path.open("rb") as stream:
        blocks: Iterator[bytes] = iter(lambda: stream.read(_BLOCK_BYTES), b"")
        # Plain ASCII says nothing, and a large file may have its first accent far down.
        from_first_non_ascii = dropwhile(lambda block: block.isascii() and 0 not in block, blocks)
        sample = b"".join(islice(from_first_non_ascii, _SAMPLE_BLOCKS))
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    if (best := guesses[0]["encoding"]) is None:
        raise AttriflowError(f"{path} is not a text file. Save it as UTF-8 text, or give it its proper ending.")
    if best.startswith("utf"):
        return best
    lines = [line for line in sample.splitlines() if not line.isascii()]
    if sum("\ufffd" not in line.decode(errors="replace") for line in lines) > _UTF_8_BY_CHANCE * len(lines):
        raise _undecodable(path, "utf-8")
    confidence = {"cp1252": 0.0} | {str(guess["encoding"]): guess["confidence"] for guess in guesses}
    has_lead = confidence[best] > max(_CLEAR_CONFIDENCE, _CLEAR_LEAD * confidence["cp1252"])
    is_clear = has_lead and sum(byte > 127 for byte in set(sample)) >= _CLEAR_LETTERS
    encoding = best if is_clear or "\ufffd" in sample.decode("cp1252", "replace") else "cp1252"
    rivals = [rival for rival in confidence if confidence[rival] >= confidence[encoding]]
    for rival, word in product(rivals, b" ".join(lines).split()):
        reading = word.decode(encoding, "replace")
        rival_reading = word.decode(rival, "replace")
        if reading != rival_reading:
            doubt = f"{encoding} gives {reading[:40]!r} where {rival} gives {rival_reading[:40]!r}"
            warnings.warn(f"{path}: {doubt}. The first is used. Save it as UTF-8.", AttriflowWarning, stacklevel=2)
            break
    return encoding


def _undecodable(path: Path, encoding: str) -> AttriflowError:
    """The error for a file that cannot be read in `encoding`, which names the first line at fault."""
    with path.open(encoding=encoding, errors="replace") as stream:
        line = next(number for number, text in enumerate(stream, 1) if "\ufffd" in text)
    return AttriflowError(f"{path}, line {line}: the file mixes encodings or is damaged. Save it again as UTF-8.")
