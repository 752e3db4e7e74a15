"""Reading a picture as a person sees it."""

import io
import os
import warnings
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from attriflow import limits
from attriflow.errors import AttriflowError, first_line

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")


def load_picture(source: Any, place: str) -> Image.Image:
    """An upright RGB picture from a path, bytes or a PIL image. Transparent parts show white."""
    if isinstance(source, str | os.PathLike):
        place = str(source)
    elif isinstance(source, bytes):
        source = io.BytesIO(source)
    elif not isinstance(source, Image.Image):
        raise AttriflowError(f"{place}: expected an image path or a PIL image, not {type(source).__name__}.")
    too_large = f"{place} has more than {limits.IMAGE_PIXELS:,} pixels, which is the limit. Scale it down."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            picture = source if isinstance(source, Image.Image) else Image.open(source)
        if picture.width * picture.height > limits.IMAGE_PIXELS:
            raise AttriflowError(too_large)
        return _as_rgb(ImageOps.exif_transpose(picture))
    except Image.DecompressionBombError:
        raise AttriflowError(too_large) from None
    except FileNotFoundError:
        raise AttriflowError(f"{place} does not exist. Check the path.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise AttriflowError(f"{place} is not a whole, readable image ({first_line(error)}). Replace it.") from None


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I;16"):
        # PIL would clip 16-bit greys at 255 instead of scaling them.
        picture = Image.fromarray((np.asarray(picture) // 257).astype(np.uint8))
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")
