"""An argument of a wrong type is refused by name."""

import pytest
import tiny
import torch

import attriflow
from attriflow import AttriflowError


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("method", ["omenn", "occlusion"]),
        ("method", None),
        ("options", ["steps"]),
        ("seed", [0, 1]),
        ("unit", ["word"]),
        ("fields", 3),
        ("fields", [["text"]]),
        ("split", ["word"]),
        ("max_new_tokens", None),
        ("batch_size", "8"),
        ("span", torch.tensor([0.5])),
    ],
)
def test_explain_refuses(models, name, value):
    model = attriflow.load_language_model(tiny.text_folder(models, "gpt2"), device="cpu")
    with pytest.raises(AttriflowError, match=name):
        attriflow.explain(model, ["great"], response=" poor", **{name: value})


@pytest.mark.parametrize("loader", ["load_model", "load_text_classifier", "load_image_classifier"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("labels", 2),
        ("labels", {0: "negative", 1: "positive"}),
        ("labels", {"negative", "positive"}),
        ("adapter", ["first", "second"]),
        ("device", ["cpu"]),
        ("trust_remote_code", "false"),
    ],
)
def test_the_loaders_refuse(models, loader, name, value):
    with pytest.raises(AttriflowError, match=f"'{name}' must be"):
        getattr(attriflow, loader)(tiny.text_folder(models, "bert"), **{name: value})
