"""Explanations as HTML: for a page, a notebook and a study's report."""

import base64
import hashlib
import io
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from attriflow.views import card, colours, layout
from attriflow.views.explained import Explained


@cache
def templates() -> Environment:
    """The Jinja environment for the package's HTML templates, with the functions that those call."""
    environment = Environment(
        loader=PackageLoader("attriflow"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.globals |= {
        "Card": card.Card,
        "numbers_of": card.output_summary,
        "fields_of": layout.fields_of,
        "around_explained": layout.around_explained,
        "response_pieces": layout.response_pieces,
        "on_one_scale": colours.on_one_scale,
        "heat_map": heat_map,
        "photo": photo,
    }
    return environment


def page_html(model: str, explanations: Iterable[Explained]) -> Iterator[str]:
    """Yield, piece by piece, a self-contained web page of these explanations.

    The page's content security policy lets our script run, and no other.
    """
    digest = base64.b64encode(hashlib.sha256(_script().encode()).digest()).decode()
    page = templates().get_template("explanations.html")
    return page.generate(model=model, explanations=explanations, script=_script(), script_hash=digest)


def notebook_html(explanation: Explained) -> str:
    """The HTML with which a notebook displays one explanation."""
    return templates().get_template("notebook.html").render(explanation=explanation, script=_script())


def _script() -> str:
    return (files("attriflow") / "templates" / "card.js").read_text(encoding="utf-8")


def data_uri(content: bytes, kind: str = "png") -> str:
    """Encode an image file's bytes as a URI for an `<img>`. `kind` is the image's format, such as `png`."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def photo(explanation: Explained) -> str | None:
    """The explained picture as a data URI, or None if the explanation has no picture."""
    return None if explanation.picture is None else _jpeg(explanation.picture)


def heat_map(explanation: Explained) -> str:
    """An image's attribution map in colour, as a JPEG data URI."""
    return _jpeg(colours.heat_pixels(explanation))


def _jpeg(pixels: np.ndarray) -> str:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return data_uri(buffer.getvalue(), "jpeg")
