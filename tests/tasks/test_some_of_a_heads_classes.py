"""Picture folders may name only some of a pretrained model's classes."""

import numpy as np
import pytest
import tiny
import transformers

from attriflow import AttriflowError
from attriflow.tasks.classify_image import TASK
from attriflow.tasks.protocol import LoadOptions, StudyModel

NAMES = ["tench, Tinca tinca", "crane", "water ouzel, dipper", "crane", "brambling", "black swan"]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], id2label=dict(enumerate(NAMES)))
    transformers.ResNetForImageClassification(config).save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)

    def load_with(labels):
        stored = StudyModel(
            name="model",
            find_base=lambda: folder,
            download=folder,
            trained=None,
            checkpoint=None,
            options=LoadOptions(labels=labels, device="cpu"),
            labels_are_indices=False,
            hook=None,
            is_trained_next=False,
        )
        return TASK.load_for_study(stored)

    return load_with


@pytest.mark.parametrize(
    ("labels", "order"),
    [(["brambling", "Tench", "water_ouzel"], [4, 0, 2, 1, 3, 5]), (["0", "3", "5"], [0, 3, 5, 1, 2, 4])],
)
def test_each_label_gets_the_logit_of_its_class(load, labels, order):
    model, pictures = load(labels), [tiny.picture(0)]
    assert model.labels == [NAMES[index] for index in order]
    np.testing.assert_allclose(model.logits(pictures), load(NAMES).logits(pictures)[:, order])


@pytest.mark.parametrize("labels", [["tench", "cat"], ["tench", "crane"], ["0", "1"], ["1", "2", "3"], ["0", "6"]])
def test_labels_that_may_mean_other_classes_are_refused(load, labels):
    with pytest.raises(AttriflowError, match="has 6 classes and the data has"):
        load(labels)
