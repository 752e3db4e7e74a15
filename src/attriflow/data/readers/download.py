"""Downloading one file from a URL."""

import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path

from attriflow.errors import AttriflowError, first_line

_FETCH_ELSEWHERE = "Check the network, or fetch it elsewhere and set 'path'."


def download_file(url: str, path: Path, remedy: str = _FETCH_ELSEWHERE) -> None:
    """Save the content of `url` at `path`. On failure no file is left, and the error ends with the advice `remedy`."""
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as stream:
            shutil.copyfileobj(response, stream)
            announced = response.headers.get("Content-Length")
        if announced and int(announced) != path.stat().st_size:
            raise OSError("the connection ended early")
    except (OSError, HTTPException, ValueError) as error:
        path.unlink(missing_ok=True)
        raise AttriflowError(f"Cannot download {url} ({first_line(error)}). {remedy}") from None
