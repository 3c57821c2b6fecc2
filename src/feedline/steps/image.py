"""Decodes images."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, cast

import numpy as np

from feedline.core.columns import Column, Jagged, Strings, empty
from feedline.core.dtypes import NUMPY_DTYPES, Array
from feedline.core.errors import DataError, PlanError, brief, map_rows, whole_number
from feedline.core.optional import require
from feedline.core.public import public
from feedline.core.schema import ColumnType
from feedline.formats import jpeg
from feedline.formats.image import FOR_OTHER_DEPTH, MODES, Colour, decode_image
from feedline.steps.base import Decoder, one_of
from feedline.storage.compression import decompressed


@public
@dataclass(frozen=True)
class Image(Decoder):
    """Decodes JPEG, PNG, WebP, BMP, GIF, TIFF or PPM to `uint8[height, width, channels]`, upright as EXIF says.

    Args:
        size: (height, width) to resize to, bilinearly and with antialiasing.
        channels: 3 for RGB, 1 for grey or 4 for RGBA.
        dtype: "uint16" reads grey of up to 16 bits, as it is stored.
        background: What shows through transparent pixels: a grey level from 0 to 255, (red, green, blue), or a name
            like "white". With None, alpha is dropped, which warns if there are such pixels.
    """

    size: tuple[int, int] | None = None
    _: KW_ONLY
    channels: Literal[1, 3, 4] = 3
    dtype: Literal["uint8", "uint16"] = "uint8"
    background: int | Colour | str | None = None

    def __post_init__(self) -> None:
        require("PIL", "image")
        one_of(self.channels, "channels", tuple(MODES))
        if self.dtype != "uint8" and (self.dtype, self.channels) != ("uint16", 1):
            raise PlanError("dtype must be 'uint8', or 'uint16' with channels=1. For floats, add Normalize(0, 255).")
        if self.size is not None:
            if not isinstance(self.size, Sequence) or len(self.size) != 2:
                raise PlanError(f"size is (height, width), not {brief(self.size)}.")
            object.__setattr__(self, "size", tuple(whole_number(side, "A side", 1, 1 << 15) for side in self.size))
        if self.background is not None:
            if self.channels == 4 or self.dtype != "uint8":
                raise PlanError("background= takes the place of alpha, so it needs channels=1 or 3, and uint8.")
            object.__setattr__(self, "background", _colour(self.background))

    @property
    def _canvas(self) -> Colour | None:
        return cast("Colour | None", self.background)

    def _decoded_type(self) -> ColumnType:
        return ColumnType(self.dtype, (*(self.size or (None, None)), self.channels))

    def _check_file(self, path: str) -> None:
        try:
            self(path)
        except DataError as error:
            if error.remedy != FOR_OTHER_DEPTH:  # Such a file is sound.
                raise

    def _decode(self, contents: Strings) -> Column:
        files = list(map(contents.view, range(len(contents))))
        most = jpeg.most_plain_pixels() if self.size is None and self.channels == 3 else 0

        def look(file: memoryview) -> tuple[tuple[int, ...], Array | None]:
            """The shape; and the pixels, unless they can wait for their place in the column."""
            if shape := jpeg.plain_shape(file, most):
                return shape, None
            return (pixels := self._by_pillow(file)).shape, pixels

        looks = map_rows(look, files)
        shapes = np.array([shape for shape, _ in looks], np.int64).reshape(-1, 3)
        column = Jagged(empty([shapes.prod(axis=1).sum()], NUMPY_DTYPES[self.dtype]), shapes)
        places = column.rows()

        def fill(row: int) -> None:
            if (pixels := looks[row][1]) is not None:
                places[row][...] = pixels
            elif not jpeg.decode_plain(files[row], places[row]):
                places[row][...] = self._by_pillow(files[row])

        map_rows(fill, range(len(files)))
        return column

    def _by_pillow(self, file: memoryview) -> Array:
        return decode_image(decompressed(bytes(file)), self.size, self.channels, self.dtype, self._canvas)


def _colour(given: Any) -> tuple[int, ...]:
    levels = [given] * 3 if np.ndim(given) == 0 else given
    if isinstance(given, str):
        try:
            levels = require("PIL.ImageColor", "image").getrgb(given)
        except ValueError:
            levels = ()
    if len(levels) != 3:
        raise PlanError(f"background is a grey level, (red, green, blue) or a name like 'white', not {brief(given)}.")
    return tuple(whole_number(level, "A level of background", 0, 255) for level in levels)
