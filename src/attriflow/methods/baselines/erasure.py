"""Erasure (Yin and Neubig 2022): the fall in p(token) - p(foil) when the attention mask hides a word's tokens.

The foil, if there is one, is the token that the generated one is contrasted with. The other tokens keep their
positions. For a response of several tokens we add up the falls, which is our own choice.
"""

from dataclasses import replace

import numpy as np

from attriflow.methods.examples import TextExample
from attriflow.models.running.language_model import LanguageModel


def explain(clf: LanguageModel, example: TextExample, *, rng: object) -> np.ndarray:
    unit_positions = (example.token_positions[example.word_of_token == unit] for unit in range(len(example.words)))
    erased = [replace(example.encoded, masked=tuple(positions.tolist())) for positions in unit_positions]
    differences = example.explained_in(clf.probability_leads([example.encoded, *erased], example.batch_size))
    return differences[0] - differences[1:]
