from functools import cache

import pytest

from attriflow.data.config import Dataset


@pytest.fixture(scope="session")
def real_corpus(real_data):
    """Read a real data set with its source's defaults, once for all tests. They must not change the corpus."""

    @cache
    def read(source, name):
        dataset = Dataset(source=source, path=str(real_data / name))
        return dataset.origin.load().read(real_data / name, dataset)

    return read
