"""One photo of every tenth ImageNet class, from the GitHub repository EliSchwartz/imagenet-sample-images."""

from pathlib import Path

from attriflow.data import pinned
from attriflow.data.config import Dataset
from attriflow.data.readers.textfile import find_file
from attriflow.data.records import Corpus, Record
from attriflow.errors import AttriflowError

_CLASSES = 1000
_STEP = 10


def read(path: Path, settings: Dataset) -> Corpus:
    """Read the 100 photos as test examples.

    A file's name begins with its class's WordNet id, by which ImageNet orders its classes. So the order of the pinned
    files gives their labels.
    """
    if not path.is_dir():
        raise AttriflowError(f"{path} is not a folder. Point 'path' at the folder of the photos.")
    corpus = Corpus([], [str(index) for index in range(_CLASSES)], facts={"labels_are_indices": True})
    for label, file in zip(range(0, _CLASSES, _STEP), pinned.list_files(settings.source), strict=True):
        corpus.labels[label] = Path(file.name).stem.partition("_")[2]
        corpus.records.append(Record(file.name, label, image=find_file(path, file.name), split="test"))
    return corpus
