import io
from collections import Counter

import pytest
import tiny

from attriflow import AttriflowError
from attriflow.data.config import SPLITS, Dataset
from attriflow.data.plain import make_plain
from attriflow.data.readers.download import download_file
from attriflow.data.records import Corpus, Record
from attriflow.data.sources import planted_trigger
from attriflow.data.sources.vader import download_vader
from attriflow.data.splits import draw_split
from attriflow.data.stored_splits import load_split, save_split


def read(source, path, **settings):
    dataset = Dataset(source=source, path=str(path), **settings)
    return dataset.origin.load().read(path, dataset)


def corpus():
    return Corpus([Record(str(n), int(n % 3 == 0), f"text {n}", group=str(n // 5)) for n in range(600)], tiny.LABELS)


def test_splits_are_balanced_grouped_and_independent_of_each_others_size(tmp_path):
    settings = Dataset(source="vader_amazon", train=100, validation=20, test=20)
    drawn = {split: draw_split(corpus(), settings, split)[0] for split in SPLITS}
    groups = [{record.group for record in records} for records in drawn.values()]
    assert len(set.union(*groups)) == sum(map(len, groups))
    assert Counter(record.label for record in drawn["train"]) == {0: 50, 1: 50}
    assert draw_split(corpus(), settings.model_copy(update={"train": 10, "test": 30}), "test")[0][:20] == drawn["test"]
    save_split(drawn["test"], tmp_path)
    assert [(r.id, r.text) for r in load_split(tmp_path, 5, 99)] == [(r.id, r.text) for r in drawn["test"][5:]]


def test_the_planted_trigger_alone_decides_the_label():
    for record in planted_trigger.plant(corpus(), 0).records:
        words = record.text.split()
        assert words.pop(*record.extra["marked"]) in planted_trigger.TRIGGERS[record.label]
        assert words == ["text", record.id]


def test_failed_downloads_give_the_cause_and_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "vader.tar.gz").write_bytes(b"other")
    with pytest.raises(AttriflowError, match=r"vader\.tar\.gz has the checksum.*download it again"):
        read("vader_amazon", tmp_path)
    with pytest.raises(AttriflowError, match=r"Cannot download.*set 'path'"):
        download_file((tmp_path / "absent").as_uri(), tmp_path / "copy")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(AttriflowError, match=r"Cannot download vaderSentiment.*network"):
        download_vader(tmp_path / "download")


def test_the_original_files_of_amazon_polarity_and_imdb(tmp_path):
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text('"2","Title","Fine, ""really"""\n"1","Title","Bad"\n')
        (tmp_path / split / "pos").mkdir(parents=True)
        (tmp_path / split / "pos" / "1_9.txt").write_text("Good.<br />Yes")
    assert [(r.text, r.label) for r in read("amazon_polarity", tmp_path).records[:2]] == [
        ('Fine, "really"', 1),
        ("Bad", 0),
    ]
    assert [(r.text, r.label, r.split) for r in read("imdb", tmp_path).records] == [
        ("Good.\nYes", 1, s) for s in ("train", "test")
    ]


def test_images_from_class_folders_a_list_and_a_hub_layout(tmp_path):
    import datasets

    for name in ("cat", "dog"):
        (tmp_path / "tree" / name).mkdir(parents=True)
        tiny.picture(0).save(tmp_path / "tree" / name / "a.PNG")
    (tmp_path / "tree/cat/.ipynb_checkpoints").mkdir()
    tiny.picture(1).save(tmp_path / "tree/cat/.ipynb_checkpoints/a-checkpoint.png")
    found = read("image_folder", tmp_path / "tree")
    assert found.labels == ["cat", "dog"] and [r.label for r in found.records] == [0, 1]
    (tmp_path / "tree" / "labels.csv").write_text("File;class_index;name\ndog/a.PNG;2.0;dog\n")
    assert read("image_folder", tmp_path / "tree").labels == ["0", "1", "dog"]
    tiny.picture(0).save(content := io.BytesIO(), "PNG")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    rows = datasets.Dataset.from_dict({"image": [{"bytes": content.getvalue(), "path": None}], "label": [1]}, features)
    datasets.DatasetDict(validation=rows).save_to_disk(tmp_path / "hub")
    (record,) = read("image_hub", tmp_path / "hub").records
    assert (record.label, record.split, record.image()) == (1, "test", content.getvalue())


def test_real_hatexplain(real_corpus):
    corpus = real_corpus("hatexplain", "hatexplain")
    assert len(corpus.records) + corpus.left_out.total() == 3846
    assert not any(r.extra["marked"] for r in corpus.records if r.label == 0)
    assert sum(bool(r.extra["marked"]) for r in corpus.records) > 0.95 * sum(r.label for r in corpus.records)


def test_real_yelp_hat(real_corpus):
    corpus = real_corpus("yelp_hat", "yelp_hat")
    assert not corpus.left_out
    marked = Counter(r.text.split()[at].lower() for r in corpus.records if r.label for at in r.extra["marked"])
    assert marked.most_common(1)[0][0] == "great"


def test_real_fakeddit_and_funnybirds(real_data):
    found = read("fakeddit", real_data / "fakeddit")
    assert len(found.records) + found.left_out.total() == 3997
    birds = read("funnybirds", real_data / "FunnyBirds").records
    assert Counter(r.split for r in birds) == {"train": 469, "test": 31}
    assert all(r.extra["valid_classes"] == [r.label] for r in birds)


def test_length_buckets_and_scored_classes_get_equal_shares():
    records = [Record(str(n), n % 2, f"w{n} " * (1 + n % 25), split="test") for n in range(500)]

    def drawn(**changes):
        settings = Dataset(**{"source": "imdb", "test": 24, "length_buckets": {"edges": [3, 10, 20]}} | changes)
        chosen, _ = draw_split(Corpus(records, tiny.LABELS), settings, "test")
        assert all(3 <= len(record.text.split()) < 20 for record in chosen)
        return Counter((record.label, len(record.text.split()) >= 10) for record in chosen)

    assert drawn() == dict.fromkeys([(0, False), (1, False), (0, True), (1, True)], 6)
    assert drawn(scored_classes=["positive"], test=999) == {(1, False): 70, (1, True): 70}
    with pytest.raises(AttriflowError, match="lacks texts of length 30 to 39"):
        drawn(length_buckets={"edges": [3, 30, 40]})


def test_plain_text_keeps_marks_on_their_words():
    found = Corpus(
        [Record("a", 0, "<User> ... Don\u2019t buy: well-made?", extra={"marked": [1, 2, 4]}), Record("b", 0, "?!")], []
    )
    make_plain(found)
    assert [(r.text, r.extra["marked"]) for r in found.records] == [("user dont buy well made", [1, 3, 4])]
    assert found.left_out == {"only punctuation": 1}
