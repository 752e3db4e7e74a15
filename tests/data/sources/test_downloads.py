import json
import os
import subprocess
import sys

import mocks
import papers
import pytest

from attriflow.data.config import SPLITS, Dataset
from attriflow.data.sources import funnybirds, hub
from attriflow.data.splits import draw_split

DOWNLOAD = """
import json, sys
from pathlib import Path
from attriflow.data.config import Dataset
from attriflow.data.sources import hub
for folder, settings, splits in json.loads(sys.argv[1]):
    hub.download(Path(folder), Dataset(**settings), splits)
"""
LABELLED = {"source": "hub", "labels": ["negative", "positive"]}
CASES = {
    "ILSVRC/imagenet-1k": ({"source": "image_hub"}, None, ["test"], {"validation"}),
    "org/tested": (LABELLED, ("train", "validation", "test"), ["test"], {"test"}),
    "org/calibrated": (LABELLED, ("train", "validation", "test"), ["validation", "test"], {"validation", "test"}),
    "org/no-validation": (LABELLED, ("train", "test"), ["validation", "test"], {"train", "test"}),
    "org/no-test": (LABELLED, ("train", "validation"), ["test"], {"validation"}),
    "org/only-train": (LABELLED, ("train",), ["test"], {"train"}),
    "org/trained": (LABELLED, ("train", "test", "unsupervised"), SPLITS, {"train", "test"}),
}
"""Settings, the Hub's splits, the splits that a study uses, and those that it must fetch."""


@pytest.fixture(scope="module")
def downloaded(tmp_path_factory):
    root = tmp_path_factory.mktemp("hub")
    originals = {
        name: papers.hub_texts(root / name, "text", (3, 9), splits) if splits else papers.imagenet(root / name)
        for name, (_, splits, *_) in CASES.items()
    }
    work = [(str(root / f"{name}-copy"), case[0] | {"id": name}, case[2]) for name, case in CASES.items()]
    with mocks.serving(mocks.Hub({f"datasets/{name}": folder for name, folder in originals.items()})) as server:
        environment = os.environ | server.environment(root / "cache")
        subprocess.run([sys.executable, "-c", DOWNLOAD, json.dumps(work)], env=environment, check=True)
    return root, [path for verb, path in server.requests if verb == "GET" and path.endswith(".parquet")]


@pytest.mark.parametrize("name", CASES)
def test_only_the_splits_in_use_are_fetched_and_they_give_the_same_examples(downloaded, name):
    (root, fetched), (settings, _, used, expected) = downloaded, CASES[name]
    assert {path.rpartition("/")[2].partition("-")[0] for path in fetched if f"/{name}/" in path} == expected
    assert {path.name for path in (root / f"{name}-copy").iterdir() if path.is_dir()} == expected
    assert not list((root / "cache").rglob("*.arrow"))
    settings = Dataset(**settings, id=name)
    for split in used:
        part, whole = (
            draw_split(hub.read(root / path, settings), settings, split, splits_used=used)[0]
            for path in (f"{name}-copy", name)
        )
        assert [(r.id, r.label, r.text) for r in part] == [(r.id, r.label, r.text) for r in whole]


def test_funnybirds_training_pictures_are_unpacked_only_for_training(tmp_path, monkeypatch):
    papers.funnybirds_archive(tmp_path)
    monkeypatch.setattr(funnybirds, "URL", tmp_path.as_uri())
    for name, splits in (("scored", ["test"]), ("trained", SPLITS)):
        (tmp_path / name).mkdir()
        funnybirds.download(tmp_path / name, Dataset(source="funnybirds"), splits)
        assert (tmp_path / name / "FunnyBirds/train").exists() == (name == "trained")
    assert len(funnybirds.read(tmp_path / "scored", Dataset(source="funnybirds")).records) == 6
