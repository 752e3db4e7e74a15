"""Where both the data and the config name the classes, the names decide."""

import io
from contextlib import suppress
from importlib.metadata import distribution
from itertools import permutations

import datasets
import pytest
import tiny

from attriflow import AttriflowError
from attriflow.data.classes import match_classes
from attriflow.data.config import Dataset
from attriflow.data.registry import SOURCES
from attriflow.models.inputs.class_names import class_order

NLI = ["entailment", "neutral", "contradiction"]


def labels_read(path, **settings):
    dataset = Dataset(path=str(path), **settings)
    corpus = dataset.origin.load().read(path, dataset)
    return [corpus.labels[record.label] for record in corpus.records]


@pytest.fixture(params=["table", "hub", "image_hub"])
def read_classes(request, tmp_path):
    """The label that each of the data's classes is read as."""

    def read(names, **settings):
        tiny.picture(0).save(picture := io.BytesIO(), "PNG")
        columns = {"text": names, "image": [{"bytes": picture.getvalue()}] * len(names), "label": range(len(names))}
        kinds = {"text": datasets.Value("string"), "image": datasets.Image(), "label": datasets.ClassLabel(names=names)}
        rows = datasets.Dataset.from_dict(
            {key: list(cells) for key, cells in columns.items()}, datasets.Features(kinds)
        )
        if request.param == "table":
            rows.to_parquet(path := tmp_path / "data.parquet")
        else:
            datasets.DatasetDict(test=rows).save_to_disk(path := tmp_path / "hub")
        return labels_read(path, source=request.param, **settings)

    return read


@pytest.mark.parametrize(
    ("names", "settings", "expected"),
    [
        (NLI, {"labels": ["Contradiction", "Entailment", "Neutral"]}, ["Entailment", "Neutral", "Contradiction"]),
        (NLI[::2], {"labels": NLI[::-1]}, NLI[::2]),
        (["pos", "neg"], {"labels": ["negative", "positive"]}, ["positive", "negative"]),
        (["neg", "pos"], {"labels": ["bad", "good"]}, ["bad", "good"]),
        (["neg", "pos"], {"labels": ["1", "0"]}, ["0", "1"]),
        (["1", "2", "3"], {"labels": ["3", "2", "1"]}, ["1", "2", "3"]),
        (["neg", "pos"], {"labels": ["good", "bad"], "label_values": ["pos", "neg"]}, ["bad", "good"]),
        (["neg", "pos"], {"labels": ["good", "bad"], "label_values": ["1", "0"]}, ["bad", "good"]),
    ],
)
def test_a_class_label_is_read_by_its_name(read_classes, names, settings, expected):
    assert read_classes(names, **settings) == expected


@pytest.mark.parametrize(
    "settings", [{"labels": ["neutral", "yes", "no"]}, {"labels": NLI[::-1], "label_values": ["0", "1", "2"]}]
)
def test_a_conflict_is_refused(read_classes, settings):
    with pytest.raises(AttriflowError, match="entailment, neutral, contradiction"):
        read_classes(NLI, **settings)


def test_imagenets_short_names_fit_its_long_ones():
    folder = distribution("timm").locate_file("timm/data/_info")  # Importing timm would take seconds.
    lemmas = dict(line.split("\t") for line in (folder / "imagenet_synset_to_lemma.txt").read_text().splitlines())
    descriptions = [lemmas[synset] for synset in (folder / "imagenet_synsets.txt").read_text().split()]
    short = [description.split(",")[0] for description in descriptions]
    assert match_classes(short, descriptions) == match_classes(descriptions, short) == list(range(1000))


def test_numbered_folders_are_ordered_by_their_value(tmp_path):
    for number in range(12):
        (tmp_path / str(number)).mkdir()
        tiny.picture(number).save(tmp_path / str(number) / "a.png")
    corpus = SOURCES["image_folder"].load().read(tmp_path, Dataset(source="image_folder", path=str(tmp_path)))
    assert {record.id: record.label for record in corpus.records} == {f"{number}/a.png": number for number in range(12)}


def test_a_listed_pictures_name_decides_over_its_number(tmp_path):
    tiny.picture(0).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("file,class_index,name\na.png,0,dog\n")
    assert labels_read(tmp_path, source="image_folder", labels=["cat", "dog"]) == ["dog"]


@pytest.mark.parametrize("source", ["hatexplain", "yelp_hat", "fakeddit"])
def test_a_named_sources_labels_may_come_in_any_order(real_data, real_corpus, source):
    turned = list(SOURCES[source].labels[::-1])
    corpus = real_corpus(source, source)
    expected = [corpus.labels[record.label] for record in corpus.records]
    assert labels_read(real_data / source, source=source, labels=turned) == expected


def test_labels_that_contradict_a_named_source_are_refused():
    with pytest.raises(ValueError, match="classes are fake, true"):
        Dataset(source="fakeddit", labels=["real", "fake"])
    with pytest.raises(ValueError, match="the negative one first"):
        Dataset(source="vader_amazon", labels=["positive", "negative"], references={"words": {"kind": "lexicon"}})


def test_each_source_with_marks_has_them_as_its_reference():
    for source in (source for source in SOURCES.values() if source.has_marks):
        assert [reference.kind for reference in Dataset(source=source.name).references.values()] == ["marked"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("NEGATIVE,POSITIVE", "negative review,positive review"),
        ("NEGATIVE,POSITIVE", "negative_sentiment,positive_sentiment"),
        ("NEGATIVE,POSITIVE", "NegativeReview,PositiveReview"),
        ("negative,neutral,positive", "negativo,neutro,positivo"),
        ("negative,positive", "négatif,positif"),
        ("neg,pos", "negative review,positive review"),
        ("negative review,positive review", "negative sentiment,positive sentiment"),
        ("negative,positive", "isnegative,ispositive"),
        ("负面,正面", "负面评价,正面评价"),
        ("male,female", "male face,female face"),
        ("Real,Fake", "real news,fake news"),
        ("nothate,hate", "not hate,hate"),
        ("not hate,hate", "no hate speech,hate speech"),
        ("non-toxic,toxic", "not toxic comment,toxic comment"),
        ("safe,unsafe", "safe text,not safe"),
        ("harmless,harmful", "harmless reply,harmful reply"),
        ("very negative,negative,positive", "very negative film,negative film,positive film"),
        ("1 star,2 stars,3 stars", "1,2,3"),
    ],
)
def test_labels_that_resemble_the_names_match_in_every_order(names, labels):
    names, labels = names.split(","), labels.split(",")
    for order in permutations(labels):
        assert [order[place] for place in match_classes(names, order)] == labels
        assert [order[place] for place in match_classes(names[::-1], order)] == labels[::-1]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("Real,Fake", "true story,fake news"),
        ("neutral,toxic", "non-toxic,abusive"),
        ("normal,hate", "not hate,hate speech"),
        ("negative,positive", "bad,positivo"),
        ("hate speech,offensive language", "hateful post,offensive post"),
    ],
)
def test_a_partial_resemblance_never_swaps_classes(names, labels):
    names, labels = names.split(","), labels.split(",")
    assert match_classes(names, labels) == [0, 1]
    with suppress(ValueError):
        assert match_classes(names, labels[::-1]) == [1, 0]


def test_a_class_label_is_matched_within_a_longer_label(read_classes):
    labels = ["positive review", "negative review"]
    assert read_classes(["negative", "positive"], labels=labels) == labels[::-1]


def test_placeholders_match_only_themselves():
    assert class_order(["LABEL_0", "LABEL_1"], ["label_1", "label_0"], "model") == [1, 0]
    assert class_order(["LABEL_0", "LABEL_1"], ["1 star", "2 stars"], "model") == [0, 1]
    assert class_order(["1 star", "2 stars", "3 stars"], ["0", "1", "2"], "model") == [0, 1, 2]
