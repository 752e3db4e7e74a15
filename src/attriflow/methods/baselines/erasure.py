"""Erasure (Yin and Neubig 2022): the fall in p(token) - p(foil) when a unit's attention mask is 0.

The other tokens keep their positions. That a longer response's tokens add up is our own choice.
"""

from dataclasses import replace

import numpy as np

from attriflow.methods.examples import TextExample
from attriflow.models.running.language_model import LanguageModel


def explain(clf: LanguageModel, example: TextExample, *, rng: object) -> np.ndarray:
    positions = (example.token_positions[example.word_of_token == unit] for unit in range(len(example.words)))
    erased = [replace(example.encoded, masked=tuple(own.tolist())) for own in positions]
    leads = example.explained_in(clf.probability_leads([example.encoded, *erased], example.batch_size))
    return leads[0] - leads[1:]
