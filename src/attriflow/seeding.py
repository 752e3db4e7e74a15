"""Seeds derived from coordinates, so that no result depends on order or neighbours."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from attriflow.files import sha256_json


def derive_seed(*coordinates: object) -> int:
    return int(sha256_json(coordinates)[:15], 16)


def derive_rng(*coordinates: object) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*coordinates))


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
