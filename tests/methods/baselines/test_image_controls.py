"""The controls for pictures, and that a map which ignores the model does not beat them."""

import numpy as np
import pytest
import tiny
import torch
from planted import table
from scipy import ndimage
from torch import nn
from torchvision.transforms.functional import to_tensor

import attriflow
from attriflow import Explanation
from attriflow.analysis.verdicts import against_controls
from attriflow.data.records import Record
from attriflow.methods.examples import ImageExample
from attriflow.methods.registry import CONTROLS, METHODS
from attriflow.methods.running import run_method
from attriflow.metrics import patch_deletion
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import Evaluation
from attriflow.models.running.image_classifier import ImageClassifier, Preprocessing

SIDE = 48
IMAGE_CONTROLS = ["random", "centre_control", "edge_control"]


class Redness(nn.Module):
    """Class 1 grows with the picture's red. Green does not count."""

    def __init__(self, weight=0.05):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight))

    def forward(self, pixels):
        red = self.weight * pixels[:, 0].sum((1, 2))
        return torch.stack([0 * red, red], 1)


def example_of(pixels, **settings):
    clf = ImageClassifier(Redness(**settings), Preprocessing(to_tensor), "ab")
    return ImageExample(clf, torch.as_tensor(pixels).float(), 1)


def control(name, example):
    return run_method(METHODS.get(name), [example], {}, 0)[0].scores


@pytest.mark.parametrize("shape", [(9, 9), (5, 21), (1, 7)])
def test_the_centre_control_peaks_in_the_middle_and_falls_to_every_side(shape):
    scores = control("centre_control", example_of(np.ones((3, *shape))))
    assert np.unravel_index(scores.argmax(), shape) == (shape[0] // 2, shape[1] // 2)
    assert (scores == scores[::-1, ::-1]).all() and (np.diff(scores[:, : shape[1] // 2 + 1]) > 0).all()


def test_the_edge_control_marks_a_border_between_colours_of_one_brightness_whatever_the_model():
    pixels = np.zeros((3, 16, 20))
    pixels[0, :, :10] = pixels[1, :, 10:] = 1
    scores = control("edge_control", example_of(pixels))
    assert scores[:, 9:11].min() > 10 * np.delete(scores, [9, 10], axis=1).max()
    assert (scores == control("edge_control", example_of(pixels, weight=-3.0))).all()


def photo(rng):
    """A red square near the middle, which decides the class, and a green one anywhere."""
    pixels = rng.uniform(0, 0.002, (3, SIDE, SIDE))
    places = (rng.normal(SIDE / 2 - 4, 5, 2).clip(0, SIDE - 8), rng.uniform(0, SIDE - 8, 2))
    for channel, (top, left) in enumerate(np.round(places).astype(int)):
        pixels[channel, top : top + 8, left : left + 8] = 1
    return example_of(pixels)


def test_blobs_and_edge_detectors_beat_only_the_random_control_and_the_true_map_beats_all():
    down, across = (np.mgrid[:SIDE, :SIDE] + 0.5) / SIDE - 0.5
    rng, rows = np.random.default_rng(0), []
    blobs = {
        "narrow": np.exp(-(down**2 + across**2) / 0.02),
        "off_centre": -np.hypot(down - 0.05, across + 0.03),
        "disc": np.hypot(down, across) < 0.3,
        "box": 1 - np.maximum(abs(down), abs(across)),
    }
    for number in range(40):
        example = photo(rng)
        grey = example.pixels.mean(0).numpy()
        maps = {name: control(name, example) for name in IMAGE_CONTROLS} | {"true": example.pixels[0].numpy()}
        maps |= {name: 1.0 + blob for name, blob in blobs.items()}
        maps |= {
            "sobel": np.hypot(ndimage.sobel(grey, 0), ndimage.sobel(grey, 1)),
            "laplace": abs(ndimage.laplace(grey)),
        }
        explanations = {(name, "main"): Explanation(name, False, None, None, m, 1, 0.0) for name, m in maps.items()}
        case, context = Case(Record(str(number), 1), 1, explanations, example=example), Context(None, Evaluation(), 0)
        results = patch_deletion.evaluate([case], context, patch=4, fractions=[0.05, 0.1, 0.25])
        rows.append({key[0]: values["patch_deletion"] for _, key, values in results})
    values = table({name: [[row[name] for row in rows]] for name in rows[0]})

    def winners(controls):
        verdicts = against_controls([values], controls)
        return set(verdicts["method"][verdicts["verdict"].str.startswith("beats")])

    assert winners(["random"]) >= {*blobs, "sobel", "laplace"} and winners(CONTROLS) == {"true"}


def test_a_text_model_refuses_them(load):
    with pytest.raises(attriflow.AttriflowError, match="image models only"):
        attriflow.explain(load(), tiny.TEXTS[:1], method="edge_control")
