"""The notice at the top of a report's pages while they are out of date.

It is written into the pages themselves, so that it stays with a page that is copied or sent. It does not count as
damage to them, so a report is current again as soon as the change that outdated it is undone.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from attriflow.files import atomic_path

_BODY = b"<body>"
# The notice brings its own style, since it also goes into the pages of earlier releases.
_BODY_WITH_NOTICE = _BODY + (
    b'<p role="alert" style="max-width:none;padding:.7rem 1rem;border:3px solid #a32015;background:#fbe3df">'
    b"<b>This page is out of date.</b> The study has changed since it was written, and the later run has not finished. "
    b"Run the study to its end, and reload the page.</p>"
)


def set_notice(files: Iterable[Path], is_out_of_date: bool) -> None:
    """Put the notice into those of `files` that are HTML pages, or take it out of them."""
    for file in files:
        if file.suffix != ".html" or not file.is_file():
            continue
        page = file.read_bytes()
        wanted = _without_notice(page)
        if is_out_of_date:
            wanted = wanted.replace(_BODY, _BODY_WITH_NOTICE, 1)
        if wanted != page:
            with atomic_path(file) as scratch:
                scratch.write_bytes(wanted)


def differs_only_by_notice(file: Path, sha256: str) -> bool:
    """Whether a file is an HTML page that would have this hash without the notice."""
    return file.suffix == ".html" and hashlib.sha256(_without_notice(file.read_bytes())).hexdigest() == sha256


def _without_notice(page: bytes) -> bytes:
    return page.replace(_BODY_WITH_NOTICE, _BODY, 1)
