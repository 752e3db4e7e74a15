"""Reading a picture as a viewer shows it: upright, in 8-bit RGB, and with white behind its transparent parts.

A grey picture of more than 8 bits is scaled down. The value that counts as white depends on its format:

- 16-bit PNG or TIFF: 65,535.
- PGM: What the file states.
- 32-bit whole numbers: 255, or 65,535 if a value is larger.
- Floating point: 1, or 255 if a value is larger.

Such a picture is refused if a value lies outside its scale, or if its brightest is under a sixteenth of white. Scale it
yourself, and save it with 8 bits.
"""

import io
import os
import warnings

import numpy as np
from PIL import Image, ImageOps

from attriflow import limits
from attriflow.errors import AttriflowError, first_line

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_DARKEST_PICTURE = 16
"""A grey picture of more than 8 bits is refused if its brightest pixel, scaled to 0 to 255, is below this.

Such a picture was meant for another scale, as 12-bit values in a 16-bit file are. An all-black picture passes.
"""


def load_picture(source: object, place: str) -> Image.Image:
    """An upright RGB picture from a path, bytes or a PIL image. Transparent parts show white.

    `place` names the picture in error messages, unless it is given as a path.
    """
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
        upright = ImageOps.exif_transpose(picture)
        if picture.mode.startswith(("I", "F")):
            upright = _in_8_bits(np.asarray(upright), _possible_whites(picture), place)
        return _as_rgb(upright)
    except Image.DecompressionBombError:
        raise AttriflowError(too_large) from None
    except FileNotFoundError:
        raise AttriflowError(f"{place} does not exist. Check the path.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise AttriflowError(f"{place} is not a whole, readable image ({first_line(error)}). Replace it.") from None


def _possible_whites(picture: Image.Image) -> tuple[int, ...]:
    """The values that may stand for white in a grey picture of more than 8 bits, smallest first."""
    if picture.mode == "F":
        return (1, 255)
    # PIL widens a 16-bit PGM to 32 bits. Other files of 32 bits do not say what white is.
    return (65535,) if picture.mode.startswith("I;16") or picture.format == "PPM" else (255, 65535)


def _in_8_bits(greys: np.ndarray, whites: tuple[int, ...], place: str) -> Image.Image:
    """An 8-bit picture of the grey values, scaled so that white is the first of `whites` that no pixel exceeds.

    PIL would clip the values at 255 instead. Raises an error that begins with `place` if they fit no such scale.
    """
    darkest, brightest = greys.min(), greys.max()
    white = next((white for white in whites if brightest <= white), None)
    if white is None or darkest < 0 or 0 < brightest < white / 255 * _DARKEST_PICTURE:
        scales = " or ".join(f"0 to {white}" for white in whites)
        raise AttriflowError(
            f"{place} has greys from {darkest:g} to {brightest:g}, which make no picture on a scale of {scales}. "
            "Scale it as your model's training pictures were, and save it with 8 bits."
        )
    return Image.fromarray((np.rint(greys * (255 / white)) if white <= 255 else greys // 257).astype(np.uint8))


def _as_rgb(picture: Image.Image) -> Image.Image:
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")).convert("RGB")
