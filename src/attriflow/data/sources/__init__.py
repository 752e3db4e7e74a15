"""One module for each kind of data source.

Each has `read(path, settings)`, and `download(folder, settings)` if it can be fetched.
"""

from importlib import import_module
from types import ModuleType

_SHARED_MODULES = {
    "vader_amazon": "vader",
    "amazon_polarity": "hub",
    "imdb": "hub",
    "image_hub": "hub",
    "skimage": "photos",
}
FAKEDDIT_REMEDY = (
    "Fakeddit has no direct download. Get its TSV files from the link in the README of "
    "github.com/entitize/Fakeddit, and set 'path' to their folder."
)


def source_module(source: str) -> ModuleType:
    return import_module(f"{__name__}.{_SHARED_MODULES.get(source, source)}")
