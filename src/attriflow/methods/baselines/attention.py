"""Raw attention from the positions at which the output is read, averaged over heads. It is the same for every class.

Read against `hila-chefer/Transformer-Explainability`'s `ExplanationGenerator.py` for BERT. That baseline reads the last
layer. We take the mean of all, unless `layer` names one.
"""

import numpy as np

from attriflow.methods.baselines.attention_maps import layers_from, readout_scores
from attriflow.methods.examples import Model, TextExample


def explain(clf: Model, example: TextExample, *, rng: object, layer: int | None) -> np.ndarray:
    inside = example.inside()
    layers = inside.attention if layer is None else layers_from(layer, inside.attention)[:1]
    return readout_scores(layers.mean((0, 1)), inside, example)
