"""FunnyBirds in its official layout, whole or in part.

Test pictures with interventions are scored. Models are fine-tuned whole, with the multi-target loss, on unnormalised
pixels.
"""

import io
import re
import zipfile
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from attriflow.data.config import SPLITS, Dataset
from attriflow.data.readers.download import download_file
from attriflow.data.readers.textfile import read_json_file
from attriflow.data.records import Corpus, Record, find_file
from attriflow.data.sources.birds import PARTS, Classes, Sample
from attriflow.errors import AttriflowError, first_line

URL = "https://download.visinf.tu-darmstadt.de/data/funnybirds"
_TRAINING = re.compile(r"(^|/)(train/|train_part_map/|dataset_train\.json)")


def download(folder: Path, settings: Dataset, splits: Collection[str] = SPLITS) -> None:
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
    return find_file(path, "classes.json", "FunnyBirds/classes.json").parent


def read_classes(root: Path) -> Classes:
    entries = sorted(read_json_file(root / "classes.json"), key=lambda entry: entry["class_idx"])
    return Classes([entry["parts"] for entry in entries])


def without_alpha(path: Path) -> bytes:
    """The picture as the official loader sees it: alpha is dropped, not blended."""
    buffer = io.BytesIO()
    try:
        with Image.open(path) as picture:
            picture.convert("RGB").save(buffer, "PNG", compress_level=1)
    except (OSError, SyntaxError) as error:
        raise AttriflowError(f"{path} is missing or damaged ({first_line(error)}). Download it again.") from None
    return buffer.getvalue()


def read(path: Path, settings: Dataset) -> Corpus:
    """Test pictures with interventions are the test split. Without a train split, the others stand in for it."""
    root = find_root(path)
    try:
        return _read(root)
    except (KeyError, TypeError, ValueError) as error:
        raise AttriflowError(f"{root} is not in FunnyBirds' format ({error!r}). Download it again.") from None


def _read(root: Path) -> Corpus:
    classes, variants = read_classes(root), read_json_file(root / "parts.json")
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
            name, image = f"{split}-{sample.number}", partial(without_alpha, file)
            corpus.records.append(Record(name, sample.label, None, image, "test" if scored else "train", extra=extra))
    if not any(record.split == "test" for record in corpus.records):
        raise AttriflowError(f"{root} has no test_interventions, which every protocol needs. Download them.")
    return corpus


def _present_parts(entry: dict[str, Any], variants: dict[str, list[dict[str, str]]]) -> dict[str, int]:
    return {
        part: variants[part].index({key: entry[f"{part}_{key}"] for key in variants[part][0]})
        for part in PARTS
        if entry[f"{part}_model"] != "placeholder"
    }
