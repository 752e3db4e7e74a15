"""Opening text files as people save them."""

import codecs
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from attriflow import limits
from attriflow.errors import AttriflowError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def require_file(path: Path, limit: int = limits.FILE_BYTES) -> None:
    if not path.is_file():
        raise AttriflowError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    if (size := path.stat().st_size) > limit:
        raise AttriflowError(f"{path} holds {size:,} bytes, and the limit is {limit:,}. Use a part of it.")


def open_text(path: Path) -> TextIO:
    """Open UTF-8, UTF-16, UTF-32 or Windows-1252 text, with line ends left as they are."""
    require_file(path)
    return path.open(encoding=_encoding(path), newline="")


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
        head = stream.read(4096)
    marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if marked is None and head.count(0) > len(head) / 5:
        marked = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    elif marked is None and 0 in head:
        raise AttriflowError(f"{path} is not a text file. Save it as UTF-8 text, or give it its proper ending.")
    line, saw_multibyte = _first_undecodable_line(path, marked or "utf-8")
    if line is None:
        return marked or "utf-8"
    # Valid multi-byte UTF-8 before the fault means a damaged or mixed file, which Windows-1252 would garble.
    if marked is None and not saw_multibyte and _first_undecodable_line(path, "cp1252")[0] is None:
        return "cp1252"
    raise AttriflowError(f"{path}, line {line}: the file mixes encodings or is damaged. Save it again as UTF-8.")


def _first_undecodable_line(path: Path, encoding: str) -> tuple[int | None, bool]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line, saw_multibyte = 1, False
    with path.open("rb") as stream:
        while True:
            block = stream.read(2**20)
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                before = error.object[: error.start]
                return line + before.count(b"\n"), saw_multibyte or not before.isascii()
            if not block:
                return None, saw_multibyte
            line += text.count("\n")
            saw_multibyte = saw_multibyte or not text.isascii()
