"""The human-rated Amazon sentences and the lexicon in vaderSentiment's source archive (Hutto and Gilbert 2014)."""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.readers.textfile import find_file
from attriflow.data.records import Corpus, Record
from attriflow.errors import AttriflowError
from attriflow.files import sha256_file

VADER_REQUIREMENT = "vaderSentiment==3.3.2"
VADER_SHA256 = "5d7c06e027fc8b99238edb0d53d970cf97066ef97654009890b83703849632f9"
_ROOT = "vaderSentiment-3.3.2"
_WEAKEST_RATING = 0.5
"""Sentences whose rating is closer to zero than this count as neutral, and are left out."""


def download(folder: Path, settings: Dataset) -> None:
    download_vader(folder)


def read(path: Path, settings: Dataset) -> Corpus:
    nested = _read_member(_read_archive(path), f"{_ROOT}/additional_resources/hutto_ICWSM_2014.tar.gz")
    lines = _read_member(nested, "hutto_ICWSM_2014/amazonReviewSnippets_GroundTruth.txt").decode().strip().split("\r\n")
    records = []
    classes = settings.source_classes
    for line in lines:
        name, rating, text = line.split("\t", 2)
        if abs(float(rating)) >= _WEAKEST_RATING:
            records.append(Record(name, classes[float(rating) > 0], text.strip(), group=name.split("_")[0]))
    return Corpus(records, settings.labels or [], Counter({"rated near neutral": len(lines) - len(records)}))


def read_lexicon(path: Path) -> dict[str, float]:
    """Each word of VADER's lexicon with its rating, which is negative for a negative word."""
    lines = _read_member(_read_archive(path), f"{_ROOT}/vaderSentiment/vader_lexicon.txt").decode().splitlines()
    return {word: float(rating) for word, rating, *_ in (line.split("\t") for line in lines if line)}


def _read_archive(path: Path) -> bytes:
    archive = find_file(path, "vader*.tar.gz") if path.is_dir() else path
    _verify_checksum(archive, VADER_SHA256)
    return archive.read_bytes()


def _read_member(archive: bytes, name: str) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        stream = tar.extractfile(name)
        assert stream is not None
        return stream.read()


def download_vader(folder: Path) -> None:
    """Fetch vaderSentiment's source archive into `folder` with pip, so that the user's package index and proxy
    apply."""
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


def _verify_checksum(path: Path, expected: str) -> None:
    if (checksum := sha256_file(path)) != expected:
        raise AttriflowError(
            f"{path} has the checksum {checksum[:12]}, not {expected[:12]}: it is damaged or another version. "
            "Delete it and download it again."
        )
