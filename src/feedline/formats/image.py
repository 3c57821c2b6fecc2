"""Image files to arrays, through Pillow."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, brief
from feedline.core.limits import DECODED_VALUES
from feedline.core.optional import require

FOR_OTHER_DEPTH = "Read 16-bit grey with Image(channels=1, dtype='uint16'), and 8-bit images without those."
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Named, because Pillow would otherwise hand a PostScript file to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")


def decode_image(content: bytes, size: tuple[int, int] | None, channels: int, dtype: str) -> Array:
    pillow, operations = require("PIL.Image", "image"), require("PIL.ImageOps", "image")
    try:
        if content.startswith(b"\x89PNG"):  # Loading alone skips its checksums.
            pillow.open(io.BytesIO(content), formats=_FORMATS).verify()
        image = pillow.open(io.BytesIO(content), formats=_FORMATS)
        image.decodermaxblock = len(content)  # So that it takes the GIL once, and not for each 64 kB.
        DECODED_VALUES.check(image.width * image.height * channels, "the image has")
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:  # A camera's MPO adds only previews.
            raise DataError(
                f"expected one picture, found {image.n_frames}", remedy="Decode it in a function of your own."
            )
        image.load()
        operations.exif_transpose(image, in_place=True)
        image = _converted(image, channels, dtype)
        if size is not None and image.size != size[::-1]:
            image = image.resize(size[::-1], pillow.Resampling.BILINEAR)
    except DataError:
        raise
    except pillow.UnidentifiedImageError:
        raise DataError(f"expected an image, found a file that starts with {brief(content[:12])}") from None
    except Exception as error:  # Each of Pillow's decoders has its own way to fail.
        raise DataError(f"cannot decode the image ({error})") from None
    return np.asarray(image, dtype).reshape(image.height, image.width, channels)


def _converted(image: Any, channels: int, dtype: str) -> Any:
    is_deep = image.mode.startswith(("I", "F"))
    if not is_deep and dtype == "uint8":
        is_transparent_palette = image.mode == "P" and "transparency" in image.info
        image = image.convert("RGBA") if is_transparent_palette else image
        return image if image.mode == MODES[channels] else image.convert(MODES[channels])
    values = np.asarray(image)
    if dtype == "uint16" and is_deep and np.array_equal(values, values.astype(np.uint16)):
        return image.convert("I")
    raise DataError(f"expected {dtype} pixels, found Pillow's mode {image.mode}", remedy=FOR_OTHER_DEPTH)
