"""Four photos that ship with scikit-image (CC0 and public domain), with model-labelled ImageNet classes."""

from importlib.resources import files
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.records import Corpus, Record

# ImageNet has no rocket and no astronaut, so those two get the nearest class.
_PHOTOS = {
    "chelsea.png": (281, "tabby cat"),
    "coffee.png": (967, "espresso"),
    "rocket.jpg": (657, "missile"),
    "astronaut.png": (518, "crash helmet"),
}


def read(path: Path, settings: Dataset) -> Corpus:
    names = dict(_PHOTOS.values())
    records = [
        Record(Path(file).stem, label, image=(files("skimage") / "data" / file).read_bytes(), split="test")
        for file, (label, _) in _PHOTOS.items()
    ]
    labels = [names.get(index, str(index)) for index in range(1000)]
    return Corpus(records, labels, facts={"labels_are_indices": True})
