"""NumPy's .npy and .npz. Arrays of objects are pickles, and are never loaded."""

from __future__ import annotations

import io
import math
import tokenize
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError, brief, plural
from feedline.storage.compression import zip_members


def read_npy(content: bytes, wanted: Callable[[str], bool]) -> Array | dict[str, Array]:
    """An archive, or an array with named fields, gives a dict of those that are wanted."""
    if content[:2] != b"PK":
        array = _array(content)
        return (
            array
            if array.dtype.names is None
            else {name: _plain(array[name]) for name in array.dtype.names if wanted(name)}
        )
    arrays = {}
    for member, data in zip_members(content).items():
        if wanted(name := member.removesuffix(".npy")):
            try:
                arrays[name] = _array(data)
            except DataError as error:
                raise DataError(error.fact, field=name, remedy=error.remedy) from None
    return arrays


def _array(content: bytes) -> Array:
    stream = io.BytesIO(content)
    try:
        numpy_format: Any = np.lib.format
        is_first_version = numpy_format.read_magic(stream) == (1, 0)
        read = numpy_format.read_array_header_1_0 if is_first_version else numpy_format.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
        if content[6] == 3 and dtype.names:  # That version's header is UTF-8, but was read as Latin-1.
            dtype.names = [name.encode("latin1").decode() for name in dtype.names]
        if dtype.hasobject:
            remedy = "Save it with a numeric dtype. In an archive, name the other arrays with name= or schema=."
            raise DataError("found an array of Python objects, which could run code when loaded", remedy=remedy)
        needed, present = math.prod(shape) * dtype.itemsize, len(content) - stream.tell()
        if needed != present:
            raise DataError(f"expected {plural(needed, 'byte')} for {dtype}{list(shape)}, found {present:,}")
        return _plain(np.ndarray(shape, dtype, content, stream.tell(), order="F" if fortran_order else "C"))
    except DataError:
        raise
    except (ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError):
        raise DataError(f"expected a .npy or .npz file, found one that starts with {brief(content[:24])}") from None


def _plain(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), order="C")
