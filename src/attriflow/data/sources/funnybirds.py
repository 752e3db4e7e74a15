"""FunnyBirds (Hesse et al. 2023): rendered birds whose class is decided by five parts, in the official layout.

The folder may hold the whole data set or a part of it. The test pictures that come with interventions, which are the
same scene with parts or objects removed, are the ones explained. Models are fine-tuned whole, with the multi-target
loss, on unnormalised pixels.
"""

import io
import re
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from PIL import Image

from attriflow.data.config import SPLITS, Dataset
from attriflow.data.readers.download import download_file
from attriflow.data.readers.textfile import find_file, read_json_file
from attriflow.data.records import Corpus, Record
from attriflow.errors import AttriflowError, first_line

URL = "https://download.visinf.tu-darmstadt.de/data/funnybirds"
_TRAINING = re.compile(r"(^|/)(train/|train_part_map/|dataset_train\.json)")
PARTS = ("beak", "eye", "foot", "tail", "wing")
PART_COLOURS = {
    "beak": [(255, 255, 0)],
    "eye": [(255, 255, 253), (255, 255, 254)],
    "foot": [(255, 0, 1), (255, 0, 2)],
    "tail": [(0, 0, 255)],
    "wing": [(0, 255, 1), (0, 255, 2)],
}
"""The RGB colours that each part has in a picture's part map."""


@dataclass(frozen=True)
class Classes:
    """The definitions of the bird classes. Each body part, such as the beak, comes in several numbered variants, and a
    class is one choice of variant for each part."""

    variants: list[dict[str, int]]
    """For each class, which shape and colour each body part has, by number, as in `{"beak": 2, "eye": 0, ...}`."""

    def matching(self, parts: dict[str, int]) -> list[int]:
        """The classes whose birds have all these body parts. `parts` gives the number of each part's shape and
        colour."""
        return [index for index, class_parts in enumerate(self.variants) if parts.items() <= class_parts.items()]

    def shared(self, first: int, second: int) -> set[str]:
        """The body parts, such as `beak`, that look the same in the two classes."""
        return {part for part in PARTS if self.variants[first][part] == self.variants[second][part]}

    def sufficient_sets(self, label: int) -> list[set[str]]:
        """The minimal sets of body parts that are enough to tell the class `label` from all others."""
        sufficient: list[set[str]] = []
        for size in range(1, len(PARTS) + 1):
            for parts in combinations(PARTS, size):
                unique = self.matching({part: self.variants[label][part] for part in parts}) == [label]
                if unique and not any(smaller <= set(parts) for smaller in sufficient):
                    sufficient.append(set(parts))
        return sufficient

    def rivals(self, label: int) -> tuple[list[int], bool]:
        """Two classes that each share exactly two body parts with class `label`, and whether those are disjoint.

        This is the first pair whose shared parts are disjoint, or else the last pair, as in the official code. The list
        is empty if there are no two such classes.
        """
        near = [index for index in range(len(self.variants)) if len(self.shared(label, index)) == 2]
        for first, second in combinations(near, 2):
            if not self.shared(label, first) & self.shared(label, second):
                return [first, second], True
        return (near[-2:] if len(near) > 1 else []), False


@dataclass(frozen=True)
class Sample:
    """The paths of one test picture's files."""

    root: Path
    label: int
    number: str

    @property
    def part_map(self) -> Path:
        """The path of the segmentation map, in which each body part has its colour from `PART_COLOURS`."""
        return self.root / "test_part_map" / str(self.label) / f"{self.number}.png"

    @property
    def interventions(self) -> Path:
        """The folder of the same scene's pictures with parts or background objects removed."""
        return self.root / "test_interventions" / str(self.label) / self.number

    def keeping(self, parts: Collection[str]) -> Path:
        """The picture of the bird with only these parts on its body."""
        return self.interventions / f"body_{'_'.join(sorted(parts))}.png"

    def without_object(self, index: int) -> Path:
        """The picture of the scene without the background object of this index."""
        return self.interventions / "background_interventions" / f"{index}.png"


def download(folder: Path, settings: Dataset, splits: Collection[str] = SPLITS) -> None:
    """Fetch and unpack the official archive. The training pictures are unpacked only if `splits` need them."""
    archive = folder / "FunnyBirds.zip"
    download_file(f"{URL}/FunnyBirds.zip", archive)
    try:
        with zipfile.ZipFile(archive) as opened:
            trains = bool({"train", "validation"} & set(splits))
            opened.extractall(folder, [name for name in opened.namelist() if trains or not _TRAINING.search(name)])
    except zipfile.BadZipFile:
        raise AttriflowError(f"{URL}/FunnyBirds.zip arrived damaged. Run the study again.") from None
    archive.unlink()


def find_root(path: Path) -> Path:
    """The folder that holds `classes.json`: `path` itself, or its subfolder `FunnyBirds`."""
    return find_file(path, "classes.json", "FunnyBirds/classes.json").parent


def read_classes(root: Path) -> Classes:
    entries = sorted(read_json_file(root / "classes.json"), key=lambda entry: entry["class_idx"])
    return Classes([entry["parts"] for entry in entries])


def without_alpha(path: Path) -> bytes:
    """The picture as PNG bytes, as the official loader sees it: its alpha channel is dropped, not blended."""
    buffer = io.BytesIO()
    try:
        with Image.open(path) as picture:
            picture.convert("RGB").save(buffer, "PNG", compress_level=1)
    except (OSError, SyntaxError) as error:
        raise AttriflowError(f"{path} is missing or damaged ({first_line(error)}). Download it again.") from None
    return buffer.getvalue()


def read(path: Path, settings: Dataset) -> Corpus:
    """Read the FunnyBirds pictures.

    The test split is the test pictures that have interventions: copies with parts or objects removed. If the folder has
    no training split, the other test pictures are used for training.
    """
    root = find_root(path)
    try:
        return _read(root)
    except (KeyError, TypeError, ValueError) as error:
        raise AttriflowError(f"{root} is not in FunnyBirds' format ({error!r}). Download it again.") from None


def _read(root: Path) -> Corpus:
    classes = read_classes(root)
    variants = read_json_file(root / "parts.json")
    has_train = (root / "dataset_train.json").exists()
    corpus = Corpus([], [str(index) for index in range(len(classes.variants))])
    for split in ("train", "test") if has_train else ("test",):
        for position, entry in enumerate(read_json_file(root / f"dataset_{split}.json")):
            sample = Sample(root, entry["class_idx"], f"{position:06d}")
            file = root / split / str(sample.label) / f"{sample.number}.png"
            scored = split == "test" and sample.interventions.is_dir()
            if not file.exists() or (split == "test" and has_train and not scored):
                corpus.left_out["no interventions" if file.exists() else "picture absent"] += 1
                continue
            extra: dict[str, Any] = {"valid_classes": classes.matching(_present_parts(entry, variants))}
            if scored:
                extra["objects"] = len([shape for shape in entry["bg_objects"].split(",") if shape])
                extra["targets"] = [sample.label, *classes.rivals(sample.label)[0]]
            name = f"{split}-{sample.number}"
            image = partial(without_alpha, file)
            corpus.records.append(Record(name, sample.label, None, image, "test" if scored else "train", extra=extra))
    if not any(record.split == "test" for record in corpus.records):
        raise AttriflowError(f"{root} has no test_interventions, which every protocol needs. Download them.")
    return corpus


def _present_parts(entry: dict[str, Any], variants: dict[str, list[dict[str, str]]]) -> dict[str, int]:
    """For each body part that this picture's bird has, the index of its shape and colour in the list
    `variants[part]`."""
    return {
        part: variants[part].index({key: entry[f"{part}_{key}"] for key in variants[part][0]})
        for part in PARTS
        if entry[f"{part}_model"] != "placeholder"
    }
