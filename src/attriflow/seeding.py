"""Random seeds that are hashed from their purpose, such as a method and an example.

No result then depends on what was computed before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from attriflow.files import sha256_json


def derive_seed(*coordinates: object) -> int:
    """A seed that depends only on `coordinates`, such as the study's seed, a method's name and an example."""
    return int(sha256_json(coordinates)[:15], 16)


def derive_rng(*coordinates: object) -> np.random.Generator:
    """A NumPy generator whose seed is a hash of `coordinates`, such as the study's seed and a method's name."""
    return np.random.default_rng(derive_seed(*coordinates))


def repeat_names(repeats: int) -> list[str]:
    """The names under which a method's repeats with other random draws are stored: `repeat-2`, `repeat-3` and so on.

    The first of the `repeats` is called `main`, and is not in the list.
    """
    return [f"repeat-{number}" for number in range(2, repeats + 1)]


def seed_of_draw(seed: int, variant: str, repeats: int) -> int:
    """The seed for running a method under the name `variant`, such as `main`, `repeat-2` or another set of options.

    Each repeat gets a seed of its own. All other variants share `seed` with `main`, so that only their options differ.
    """
    return derive_seed(seed, variant) if variant in repeat_names(repeats) else seed


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators that Captum, Quantus and dropout draw from, and restore them afterwards."""
    import torch

    state = np.random.get_state()
    with torch.random.fork_rng(devices=range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        torch.manual_seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            np.random.set_state(state)
