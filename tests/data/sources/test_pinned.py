"""Pinned downloads, from a mirror on loopback."""

import hashlib
import json
import shutil
from dataclasses import replace

import mocks
import pytest

from attriflow import AttriflowError
from attriflow.commands import check
from attriflow.data import pinned
from attriflow.data.config import SPLITS, Dataset, without_ignored_keys
from attriflow.data.registry import SOURCES
from attriflow.data.splits import draw_split

CONTENT = b'[{"a": 1},{"a": 2},{"a": 3}]'
FILE = pinned.PinnedFile("x", "org/repo", "c" * 40, "data/a (1).json", hashlib.sha256(CONTENT).hexdigest(), "")


@pytest.fixture
def mirror(monkeypatch):
    with mocks.serving(mocks.Mirror({FILE: CONTENT})) as service:
        monkeypatch.setenv(pinned.MIRROR, service.url + "/")
        yield service


def fetch(monkeypatch, folder, file=FILE):
    monkeypatch.setattr(pinned, "list_files", lambda source: [file])
    pinned.download("x", folder)
    return pinned.path_to_read("x", folder)


def test_a_file_comes_from_the_mirror_at_its_commit(mirror, monkeypatch, tmp_path):
    assert fetch(monkeypatch, tmp_path).read_bytes() == CONTENT
    assert mirror.requests == [("GET", f"/org/repo/{'c' * 40}/data/a (1).json")]


def test_a_folder_can_be_the_mirror(monkeypatch, tmp_path):
    (copy := tmp_path / "my mirror" / FILE.repository / FILE.commit / FILE.path).parent.mkdir(parents=True)
    copy.write_bytes(CONTENT)
    monkeypatch.setenv(pinned.MIRROR, str(tmp_path / "my mirror"))
    assert fetch(monkeypatch, tmp_path).read_bytes() == CONTENT


@pytest.mark.parametrize("first_rows", ["", "2"])
@pytest.mark.parametrize("content", [CONTENT.replace(b"1", b"4"), b"<html>Sign in</html>", b"{}", b"\xff", b""])
def test_a_wrong_checksum_is_refused_and_nothing_is_kept(mirror, monkeypatch, tmp_path, content, first_rows):
    mirror.files[FILE] = content
    with pytest.raises(AttriflowError, match=r"checksum .* was not kept.*'path'"):
        fetch(monkeypatch, tmp_path, replace(FILE, first_rows=first_rows))
    assert not list(tmp_path.iterdir())


def test_a_failed_download_says_how_to_give_a_local_copy(mirror, monkeypatch, tmp_path):
    with pytest.raises(AttriflowError, match=r"404.*Check the mirror.*'path' to a copy of https://raw.*/absent"):
        fetch(monkeypatch, tmp_path, replace(FILE, path="absent"))
    assert not list(tmp_path.iterdir())


def test_a_mistyped_mirror_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv(pinned.MIRROR, str(tmp_path / "absent"))
    with pytest.raises(AttriflowError, match="absent', which is no folder"):
        fetch(monkeypatch, tmp_path)


def test_the_first_rows_of_a_list_can_be_pinned(mirror, monkeypatch, tmp_path):
    kept = b'[{"a": 1}, {"a": 2}]'
    file = replace(FILE, first_rows="2", sha256=hashlib.sha256(kept).hexdigest())
    assert fetch(monkeypatch, tmp_path, file).read_bytes() == kept


def test_each_pinned_source_has_its_files_and_no_two_share_a_name():
    for source in SOURCES.values():
        files = pinned.list_files(source.name)
        assert bool(files) == (source.download == "pinned") and len({file.name for file in files}) == len(files)
        assert all((len(file.commit), len(file.sha256)) == (40, 64) for file in files)


def drawn(path, corpus=None, **settings):
    settings = Dataset(**settings, path=str(path))
    corpus = corpus or settings.origin.load().read(path, settings)
    splits = SPLITS if settings.is_one_text else ["test"]
    return [
        (record.id, corpus.labels[record.label], record.text or record.image.read_bytes(), record.extra)
        for split in splits
        for record in draw_split(corpus, settings, split, splits_used=splits)[0]
    ]


@pytest.mark.parametrize(
    ("source", "copy", "as_before"),
    [
        ("yelp_hat", "yelp_hat", {}),
        ("xquad", "published/xquad/xquad.en.json", {"source": "squad"}),
        ("esnli", "published/litex/annotations_esnli.jsonl", {}),
        ("hotpotqa_sample", "hotpotqa/dev_distractor_50.json", {}),
        ("imagenet_sample", "published/photos", {"source": "image_folder"}),
    ],
)
def test_a_download_gives_the_examples_of_a_local_copy(
    real_data, real_corpus, mirror, tmp_path, source, copy, as_before
):
    local = real_data / copy
    for file in pinned.list_files(source):
        mirror.files[file] = (local / file.name if local.is_dir() else local).read_bytes()
    pinned.download(source, tmp_path)
    examples = drawn(pinned.path_to_read(source, tmp_path), source=source)
    local_source = as_before.get("source", source)
    assert len(examples) >= 50 and examples == drawn(local, real_corpus(local_source, copy), source=local_source)


def test_hatexplains_small_subset_is_the_same_from_the_whole_and_from_a_divided_copy(real_data, real_corpus, tmp_path):
    local = real_data / "hatexplain"
    divided = json.loads((local / "post_id_divisions.json").read_text())
    whole = {"train": ["absent"] * 15383, "val": divided["train"] + divided["val"], "test": divided["test"]}
    (tmp_path / "post_id_divisions.json").write_text(json.dumps(whole))
    shutil.copy(local / "dataset.json", tmp_path)
    expected = drawn(local, real_corpus("hatexplain", "hatexplain"), source="hatexplain")
    assert all(drawn(path, source="hatexplain", subset="small") == expected for path in (tmp_path, local))


@pytest.mark.parametrize("source", ["xquad", "blimp", "hatexplain", "yelp_hat"])
def test_a_subset_that_would_be_passed_over_is_refused(source):
    with pytest.raises(ValueError, match="subset"):
        Dataset(source=source, subset="de")


@pytest.mark.parametrize("kept", [{"source": "yelp_hat"}, {"source": "hatexplain", "subset": "small"}])
@pytest.mark.parametrize("key", ["id", "revision"])
def test_a_key_that_was_ignored_is_refused_in_a_new_config_and_dropped_from_a_stored_one(kept, key):
    with pytest.raises(ValueError, match=f"fixed files.*'{key}'"):
        Dataset(**kept, **{key: "x"})
    on_hub = {"source": "hub", key: "x"}
    stored = {"name": "s", "datasets": {"pinned": kept | {key: "x"}, "hub": on_hub}}
    assert without_ignored_keys(stored) == {"name": "s", "datasets": {"pinned": kept, "hub": on_hub}}


def test_a_sources_own_columns_stay_beside_the_users():
    assert Dataset(source="esnli", columns={"group": "premise"}).columns.label == "gold_label"


def test_check_names_the_file_that_a_local_copy_lacks_without_its_tokenizer(tmp_path):
    dataset = Dataset(source="blimp", path=str(tmp_path))
    for file in pinned.list_files("blimp"):
        assert file.name in check._unreadable(dataset)
        (tmp_path / file.name).touch()
    assert check._unreadable(dataset) is None
