"""What training knew about a head is known after loading, and class names decide over positions."""

import copy
from pathlib import Path

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers

import attriflow
from attriflow import AttriflowError
from attriflow.declarations.task import CLASSIFY, CLASSIFY_IMAGE
from attriflow.models.config import Finetune
from attriflow.models.inputs.class_names import class_order
from attriflow.models.loading.adapters import read_card
from attriflow.stages.download_model import _copy_adapter
from attriflow.tasks.protocol import LoadOptions, StudyModel, task_for

MULTI_LABEL = "multi_label_classification"
TOKENIZER = tiny.family_tokenizer("bert")


def logits_of(network):
    with torch.no_grad():
        return np.array([network.eval()(**TOKENIZER(text, return_tensors="pt")).logits[0] for text in tiny.TEXTS])


def outputs_for_class_1(clf):
    return [explanation.scores.sum() + explanation.rest for explanation in attriflow.explain(clf, tiny.TEXTS, target=1)]


def adapted(base, **head):
    kind = transformers.AutoModelForSequenceClassification
    network = kind.from_pretrained(base, ignore_mismatched_sizes=True, **head)
    return with_moved_adapter(network, peft.LoraConfig(task_type="SEQ_CLS"))


def with_moved_adapter(network, config):
    torch.manual_seed(0)
    network = peft.get_peft_model(network, config)
    for weight in network.parameters():
        weight.data += 0.2 * weight.requires_grad * torch.randn_like(weight)
    return network.eval()


def in_a_study(kind, base, labels, *, download=Path("absent"), trained=None, is_trained_next=False):
    stored = StudyModel(
        name=str(base),
        find_base=lambda: base,
        download=download,
        trained=trained,
        checkpoint=None,
        options=LoadOptions(labels=labels, device="cpu"),
        labels_are_indices=False,
        hook=None,
        is_trained_next=is_trained_next,
    )
    return task_for(kind).load_for_study(stored)


@pytest.mark.parametrize(("classes", "problem"), [(5, MULTI_LABEL), (1, "regression")])
def test_an_adapters_new_head_has_a_margin_whatever_the_base_was_for(tmp_path, classes, problem):
    base = tiny.saved(tmp_path / "base", tiny.text_model("bert", classes=classes, problem_type=problem), TOKENIZER)
    (network := adapted(base, num_labels=2)).save_pretrained(tmp_path / "adapter")
    clf = attriflow.load_model(tmp_path / "adapter", device="cpu")
    np.testing.assert_allclose(outputs_for_class_1(clf), np.diff(logits_of(network))[:, 0], atol=1e-4)


@pytest.mark.parametrize("method", ["lora", "whole"])
@pytest.mark.parametrize("base_names", [["toxic", "spam"], ["POSITIVE", "NEGATIVE"]])
def test_what_we_trained_loads_back_with_its_margin_and_its_names(tmp_path, method, base_names):
    network = tiny.text_model("bert", problem_type=MULTI_LABEL, id2label=dict(enumerate(base_names)))
    base, task, how = tiny.saved(tmp_path / "base", network, TOKENIZER), task_for(CLASSIFY), Finetune(method=method)
    clf = in_a_study(CLASSIFY, base, tiny.LABELS, is_trained_next=True)
    records = [type("Record", (), {"content": text, "label": at % 2}) for at, text in enumerate(tiny.TEXTS)]
    task.train(clf, records, how, 0, tmp_path / "checkpoint", lambda done, total: None)
    task.save(clf, how, {"base": str(base), "revision": None}, tmp_path, tmp_path)
    expected, folder = clf.logits(tiny.TEXTS), tmp_path / ("adapter" if method == "lora" else "whole")
    reloaded = in_a_study(CLASSIFY, base, tiny.LABELS, trained=tmp_path)
    np.testing.assert_allclose(outputs_for_class_1(reloaded), np.diff(expected)[:, 0], atol=1e-4)
    for labels in (None, tiny.LABELS, tiny.LABELS[::-1]):
        loaded = attriflow.load_model(folder, labels=labels, device="cpu")
        columns = [loaded.labels.index(label) for label in tiny.LABELS]
        np.testing.assert_allclose(loaded.logits(tiny.TEXTS)[:, columns], expected, atol=1e-5)


@pytest.mark.parametrize("beside", ["config", "merged model", "config of the base"])
def test_an_adapter_with_more_files_beside_it_is_still_an_adapter(tmp_path, beside):
    base, folder = tiny.saved(tmp_path / "base", tiny.text_model("bert"), TOKENIZER), tmp_path / "adapter"
    names = ["spam", "toxic", "rude"]
    network = adapted(base, id2label=dict(enumerate(names)), problem_type=MULTI_LABEL)
    network.save_pretrained(folder)
    expected = logits_of(network)
    if beside == "merged model":
        copy.deepcopy(network).merge_and_unload().save_pretrained(folder)
    else:
        (network.config if beside == "config" else transformers.AutoConfig.from_pretrained(base)).save_pretrained(
            folder
        )
    (tmp_path / "download").mkdir()
    _copy_adapter(folder, tmp_path / "download" / "adapter")
    for clf in (
        attriflow.load_model(folder, device="cpu"),
        attriflow.load_model(base, adapter=folder, device="cpu"),
        attriflow.load_model(folder, adapter=folder, device="cpu"),
        in_a_study(CLASSIFY, base, None, download=tmp_path / "download"),
    ):
        np.testing.assert_allclose(clf.logits(tiny.TEXTS), expected, atol=1e-4)
        if beside != "config of the base":
            assert clf.labels == names
            np.testing.assert_allclose(outputs_for_class_1(clf), expected[:, 1], atol=1e-4)


def test_an_adapter_in_its_base_models_own_folder_is_added_once(tmp_path):
    base = tiny.saved(tmp_path, tiny.text_model("bert"), TOKENIZER)
    (network := adapted(base)).save_pretrained(base)
    clf = attriflow.load_model(base, device="cpu")
    np.testing.assert_allclose(clf.logits(tiny.TEXTS), logits_of(network), atol=1e-4)


def test_a_damaged_config_beside_an_adapter_is_named(tmp_path, models):
    adapted(tiny.text_folder(models, "bert")).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"id2label": ["a"]}')
    with pytest.raises(AttriflowError, match=r"config\.json.*id2label"):
        attriflow.load_model(tmp_path)


def test_a_sentence_encoders_adapter_brings_its_pooling(tmp_path, models):
    base = tiny.task_folder(models, "similarity")
    config = peft.LoraConfig(task_type="FEATURE_EXTRACTION", init_lora_weights=False)
    network = peft.get_peft_model(transformers.AutoModel.from_pretrained(base), config).eval()
    network.save_pretrained(tmp_path / "adapter")
    _copy_adapter(tiny.with_pooling(tmp_path / "adapter", "cls_token"), tmp_path / "copy")
    pair, tokenizer = tiny.TEXTS[:2], tiny.pair_tokenizer()
    first, second = (network(**tokenizer(text, return_tensors="pt")).last_hidden_state[:, 0] for text in pair)
    (explanation,) = attriflow.explain(attriflow.load_model(tmp_path / "copy", device="cpu"), [pair], method="random")
    assert explanation.output == pytest.approx(torch.cosine_similarity(first, second).item(), abs=1e-5)


def test_an_image_models_adapter_gives_pefts_logits(tmp_path, models):
    base, folder, picture = tiny.image_folder(models, "vit"), tmp_path / "adapter", tiny.picture(0)
    kind = transformers.AutoModelForImageClassification
    network = kind.from_pretrained(base, id2label={0: "cat", 1: "dog"}, ignore_mismatched_sizes=True)
    config = peft.LoraConfig(target_modules="all-linear", modules_to_save=["classifier"])
    (network := with_moved_adapter(network, config)).save_pretrained(folder)
    network.config.save_pretrained(folder)
    assert read_card(folder)["base"] == str(base)
    pixels = transformers.AutoImageProcessor.from_pretrained(base)(picture, return_tensors="pt")
    for clf in (attriflow.load_model(folder), in_a_study(CLASSIFY_IMAGE, base, ["cat", "dog"], download=tmp_path)):
        np.testing.assert_allclose(clf.logits([picture]), network(**pixels).logits.detach(), atol=1e-4)
        assert clf.labels == ["cat", "dog"]


@pytest.mark.parametrize(
    ("names", "labels", "order"),
    [
        ("CONTRADICTION neutral entailment", "entailment neutral contradiction", [2, 1, 0]),
        ("b c a", "a b c", [2, 0, 1]),
        ("POSITIVE NEGATIVE", "neg pos", [1, 0]),
        ("not_hate hate", "Hate Not_hate", [1, 0]),
        ("1 -1", "-1 1", [1, 0]),
        ("a A", "A a", [1, 0]),
        ("0 1 10 2", "0 1 2 10", [0, 1, 3, 2]),
        ("LABEL_0 LABEL_1", "positive negative", [0, 1]),
        ("0 1 2", "1 2 3", [0, 1, 2]),
        ("negative neutral positive", "bad neutral good", [0, 1, 2]),
        ("crane hen crane", "crane hen crane", [0, 1, 2]),
    ],
)
def test_names_decide_where_both_sides_have_them(names, labels, order):
    assert class_order(names.split(), labels.split(), "model") == order


def test_a_name_at_another_position_is_a_conflict():
    with pytest.raises(AttriflowError, match="Its classes are negative, neutral, positive"):
        class_order(["negative", "neutral", "positive"], ["positive", "mixed", "bad"], "model")


def test_a_text_classifier_follows_the_names_from_a_folder_from_memory_and_in_a_study(tmp_path):
    network = tiny.text_model("bert", classes=3, id2label=dict(enumerate("bca")))
    expected, folder = logits_of(network)[:, [2, 0, 1]], tiny.saved(tmp_path, network, TOKENIZER)
    for clf in (
        attriflow.load_model(folder, labels=list("abc"), device="cpu"),
        attriflow.load_model(network, labels=list("abc"), tokenizer=TOKENIZER),
        in_a_study(CLASSIFY, folder, list("abc")),
    ):
        np.testing.assert_allclose(clf.logits(tiny.TEXTS), expected, atol=1e-5)
        np.testing.assert_allclose(outputs_for_class_1(clf), expected @ [-0.5, 1, -0.5], atol=1e-4)


def test_an_image_classifier_follows_the_names(tmp_path, models):
    base, picture = tiny.image_folder(models, "vit"), tiny.picture(0)
    network = transformers.AutoModelForImageClassification.from_pretrained(base, id2label=dict(enumerate("bca")))
    processor = transformers.AutoImageProcessor.from_pretrained(base)
    expected = network(**processor(picture, return_tensors="pt")).logits.detach()[:, [2, 0, 1]]
    folder = tiny.saved(tmp_path, network, processor)
    for clf in (attriflow.load_model(folder, labels=list("abc")), in_a_study(CLASSIFY_IMAGE, folder, list("abc"))):
        np.testing.assert_allclose(clf.logits([picture]), expected, atol=1e-5)
        (explanation,) = attriflow.explain(clf, [picture], target="a")
        assert explanation.scores.sum() + explanation.rest == pytest.approx(expected[0, 0].item(), abs=1e-4)
    with pytest.raises(AttriflowError, match="at another position"):
        in_a_study(CLASSIFY_IMAGE, folder, list("axy"))
