"""Explanations as HTML: for a page, a notebook and a study's report."""

import base64
import hashlib
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from attriflow.views import card, colours, layout
from attriflow.views.explained import Explained
from attriflow.views.heat_maps import HeatMap, resized, shown_size


@cache
def templates() -> Environment:
    """The Jinja environment for the package's HTML templates, with the functions that those call."""
    environment = Environment(
        loader=PackageLoader("attriflow"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    functions: dict[str, object] = {
        "Card": card.Card,
        "numbers_of": card.output_summary,
        "fields_of": layout.fields_of,
        "around_explained": layout.around_explained,
        "response_pieces": layout.response_pieces,
        "on_one_scale": colours.on_one_scale,
        "palette": colours.palette,
        "region_map": region_map,
        "pixel_map": pixel_map,
        "photo": photo,
    }
    environment.globals |= functions
    return environment


def page_html(model: str, explanations: Iterable[Explained]) -> Iterator[str]:
    """Yield, piece by piece, a self-contained web page of these explanations."""
    page = templates().get_template("explanations.html")
    return page.generate(model=model, explanations=explanations, script=Script.of("card.js"))


def notebook_html(explanation: Explained) -> str:
    """The HTML with which a notebook displays one explanation."""
    return templates().get_template("notebook.html").render(explanation=explanation, script=Script.of("card.js"))


@dataclass(frozen=True)
class Script:
    """A page's JavaScript, with the hash by which its content security policy lets that script run, and no other."""

    code: str
    sha256: str

    @classmethod
    def of(cls, *names: str) -> "Script":
        """Join the files of these names in the package's `templates/`."""
        code = "".join((files("attriflow") / "templates" / name).read_text(encoding="utf-8") for name in names)
        return cls(code, base64.b64encode(hashlib.sha256(code.encode()).digest()).decode())


@dataclass(frozen=True)
class DrawnMap:
    """A heat map and its colour bar, as data URIs for a page."""

    uri: str
    bar_uri: str
    bar_labels: list[str]
    """The scores at the start, the middle and the end of the colour bar."""


def data_uri(content: bytes, kind: str = "png") -> str:
    """Encode an image file's bytes as a URI for an `<img>`. `kind` is the image's format, such as `png`."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def photo(explanation: Explained) -> str | None:
    """The explained picture as a data URI, at the size at which pages show it. None if the explanation has none."""
    picture = explanation.picture
    return None if picture is None else _image_uri(resized(picture, shown_size(picture.shape)), "jpeg")


def region_map(explanation: Explained) -> DrawnMap:
    """A picture's scores, summed over regions and drawn over the picture."""
    heat_map = HeatMap.of_regions(explanation.scores, explanation.signed)
    return _drawn(heat_map, shown_size(explanation.scores.shape), explanation.picture)


def pixel_map(explanation: Explained) -> DrawnMap:
    """A picture's scores, drawn pixel by pixel over the picture."""
    height, width = explanation.scores.shape
    return _drawn(HeatMap.of_pixels(explanation.scores, explanation.signed), (height, width), explanation.picture)


def _drawn(heat_map: HeatMap, size: tuple[int, int], picture: np.ndarray | None) -> DrawnMap:
    # By default a JPEG gives four pixels one hue, which would mix orange and blue neighbours into grey.
    uri = _image_uri(heat_map.drawn(size, picture), "jpeg", subsampling=0, quality=85)
    return DrawnMap(uri, _image_uri(heat_map.bar(), "png"), heat_map.bar_labels)


def _image_uri(pixels: np.ndarray, kind: str, **options: int) -> str:
    from PIL import Image

    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return data_uri(buffer.getvalue(), kind)
