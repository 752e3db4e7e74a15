"""Fetching a source's files, verified."""

import shutil
import subprocess
import sys
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from attriflow.errors import AttriflowError, first_line
from attriflow.files import sha256_file

VADER_REQUIREMENT = "vaderSentiment==3.3.2"
VADER_SHA256 = "5d7c06e027fc8b99238edb0d53d970cf97066ef97654009890b83703849632f9"
_FETCH_ELSEWHERE = "Check the network, or fetch it elsewhere and set 'path'."


def verify(path: Path, expected: str) -> None:
    if (found := sha256_file(path)) != expected:
        raise AttriflowError(
            f"{path} has the checksum {found[:12]}, not {expected[:12]}: it is damaged or another version. "
            "Delete it and download it again."
        )


def download_vader(folder: Path) -> None:
    """Fetch the source archive by name, so that the user's own package index and proxy apply."""
    with tempfile.TemporaryDirectory() as scratch:
        requirements = Path(scratch, "requirements.txt")
        requirements.write_text(f"{VADER_REQUIREMENT} --hash=sha256:{VADER_SHA256}\n")
        options = ["--no-deps", "--no-binary", "vaderSentiment", "--require-hashes", "--retries", "1"]
        command = [sys.executable, "-m", "pip", "download", *options, "-r", str(requirements), "-d", str(folder)]
        result = subprocess.run(command, capture_output=True, text=True)
    if "DO NOT MATCH THE HASHES" in result.stderr:
        raise AttriflowError(
            f"The download of {VADER_REQUIREMENT} has the wrong checksum. Run `pip cache purge` and try again."
        )
    if result.returncode:
        cause = (result.stderr.strip().splitlines() or ["pip gave no reason"])[-1]
        raise AttriflowError(
            f"Cannot download {VADER_REQUIREMENT} ({cause}). Check the network, or fetch its source archive "
            "elsewhere and name it in 'path'."
        )


def download_file(url: str, path: Path, remedy: str = _FETCH_ELSEWHERE) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response, path.open("wb") as stream:
            shutil.copyfileobj(response, stream)
            announced = response.headers.get("Content-Length")
        if announced and int(announced) != path.stat().st_size:
            raise OSError("the connection ended early")
    except (OSError, HTTPException, ValueError) as error:
        path.unlink(missing_ok=True)
        raise AttriflowError(f"Cannot download {url} ({first_line(error)}). {remedy}") from None
