"""The human-rated Amazon sentences and the lexicon in vaderSentiment's source archive (Hutto and Gilbert 2014)."""

import io
import tarfile
from collections import Counter
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.readers.download import VADER_SHA256, download_vader, verify
from attriflow.data.records import Corpus, Record, find_file

_ROOT = "vaderSentiment-3.3.2"
_WEAKEST_RATING = 0.5


def download(folder: Path, settings: Dataset) -> None:
    download_vader(folder)


def read(path: Path, settings: Dataset) -> Corpus:
    nested = _member(_archive(path), f"{_ROOT}/additional_resources/hutto_ICWSM_2014.tar.gz")
    lines = _member(nested, "hutto_ICWSM_2014/amazonReviewSnippets_GroundTruth.txt").decode().strip().split("\r\n")
    records, classes = [], settings.source_classes
    for line in lines:
        name, rating, text = line.split("\t", 2)
        if abs(float(rating)) >= _WEAKEST_RATING:
            records.append(Record(name, classes[float(rating) > 0], text.strip(), group=name.split("_")[0]))
    return Corpus(records, settings.labels or [], Counter({"rated near neutral": len(lines) - len(records)}))


def read_lexicon(path: Path) -> dict[str, float]:
    lines = _member(_archive(path), f"{_ROOT}/vaderSentiment/vader_lexicon.txt").decode().splitlines()
    return {word: float(rating) for word, rating, *_ in (line.split("\t") for line in lines if line)}


def _archive(path: Path) -> bytes:
    archive = find_file(path, "vader*.tar.gz") if path.is_dir() else path
    verify(archive, VADER_SHA256)
    return archive.read_bytes()


def _member(archive: bytes, name: str) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        stream = tar.extractfile(name)
        assert stream is not None
        return stream.read()
