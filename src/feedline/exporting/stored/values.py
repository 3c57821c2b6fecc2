"""Python's and NumPy's values as strict JSON, and back, each with its exact type.

What JSON has is written as it is. Anything else is an object with one key, which says what it is. Only exact types are
taken: a subclass would come back as something else.
"""

from __future__ import annotations

import base64
import contextlib
import datetime
import io
import json
import math
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline.core.dtypes import Array, object_array
from feedline.core.errors import PlanError, brief
from feedline.core.schema import ColumnType, Schema
from feedline.engine.step import Asset
from feedline.exporting.stored.assets import read_asset, route_of

Json = Any

_MOST_INLINE = 256  # Items of a list or an array. More go into an asset, so that the steps can be read at a glance.
_SURROGATE = re.compile("[\ud800-\udfff]")
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_NUMPY_CLASSES = {f"numpy.{np.dtype(code).name}": np.dtype(code).type for code in "?bBhHiIlLefdFD"}
_CLASSES: dict[str, type] = {cls.__name__: cls for cls in (bool, int, float, complex, str, bytes)} | _NUMPY_CLASSES


class UnstorableError(Exception):
    """Says what was found, and what to do. Whoever knows where it was adds that."""


class _Form(NamedTuple):
    """Of a type that is made of a few plain values."""

    cls: type
    parts: Callable[[Any], Any]
    make: Callable[[Any], Any]


def _iso_text(value: Any) -> str:
    if not isinstance(getattr(value, "tzinfo", None), datetime.timezone | None):
        raise UnstorableError(f"{value} has a time zone with rules. Give it in UTC.")
    return str(value.isoformat())


def _compiled(parts: list[Any]) -> Any:
    try:
        return re.compile(*parts)
    except re.error as error:
        raise ValueError(error) from None


def _dtype_text(dtype: np.dtype[Any]) -> str:
    for text in (dtype.name, dtype.str):
        with contextlib.suppress(TypeError):
            if np.dtype(text) == dtype:
                return text
    raise UnstorableError(f"the dtype {dtype} has no stored form. Use arrays of numbers, times, str or bytes.")


_FORMS = {
    "float": _Form(float, str, float),
    "text": _Form(str, lambda text: list(map(ord, text)), lambda codes: "".join(map(chr, codes))),
    "bytes": _Form(bytes, lambda data: base64.b64encode(data).decode(), lambda s: base64.b64decode(s, validate=True)),
    "complex": _Form(complex, lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    "range": _Form(range, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    "slice": _Form(slice, lambda span: [span.start, span.stop, span.step], lambda parts: slice(*parts)),
    "pattern": _Form(re.Pattern, lambda regex: [regex.pattern, regex.flags], _compiled),
    "date": _Form(datetime.date, _iso_text, datetime.date.fromisoformat),
    "time": _Form(datetime.time, _iso_text, datetime.time.fromisoformat),
    "datetime": _Form(datetime.datetime, _iso_text, datetime.datetime.fromisoformat),
    "timedelta": _Form(
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
}
_TAGS = {form.cls: tag for tag, form in _FORMS.items()}


def json_bytes(document: Json) -> bytes:
    return json.dumps(document, ensure_ascii=False, allow_nan=False).encode()


def expected(cls: Any, value: Any) -> Any:
    """Like all faults in what is read, this one is a ValueError. Whoever knows the file makes it a DataError."""
    if not isinstance(value, cls):
        raise ValueError(f"expected {getattr(cls, '__name__', cls)}, found {brief(value)}")
    return value


class ValueWriter:
    """`assets` collects the files that the JSON refers to, by their routes."""

    def __init__(self) -> None:
        self.assets: dict[str, bytes] = {}

    def value(self, value: Any) -> Json:
        cls = type(value)
        if value is None or cls in (bool, int):
            return value
        if (cls is float and math.isfinite(value)) or (cls is str and not _SURROGATE.search(value)):
            return value
        if cls in _TAGS:
            return {_TAGS[cls]: self.value(_FORMS[_TAGS[cls]].parts(value))}
        if cls in (list, dict, *_COLLECTIONS.values()):
            return self._outside_if_long(self._collection(value), len(value))
        if cls in (np.ndarray, np.memmap):
            return {"array": self._array(value)}
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.asarray(value))}
        return self._other(value)

    def _other(self, value: Any) -> Json:
        if isinstance(value, ColumnType):
            return {"type": self.type(value)}
        if isinstance(value, Schema):
            return {"schema": self.schema(value)}
        if isinstance(value, np.dtype):
            return {"dtype": _dtype_text(value)}
        if isinstance(value, Asset | Path):
            return {"file": self._asset(value if isinstance(value, Asset) else _copy_of(value))}
        for name in (name for name, cls in _CLASSES.items() if cls is value):
            return {"class": name}
        if callable(value):
            name = getattr(value, "__name__", type(value).__name__)
            raise UnstorableError(f"{name} is code. Do its work in a subclass of feedline.Step, or use serve=.")
        raise UnstorableError(
            f"a value of the type {type(value).__name__} has no stored form. "
            "Use numbers, text, arrays, steps, or lists and dicts of those."
        )

    def type(self, spec: ColumnType) -> Json:
        """In the notation, unless the default is too long for that, or would not come back as it is."""
        with contextlib.suppress(PlanError):
            if repr(ColumnType.parse(str(spec)).default) == repr(spec.default):
                return str(spec)
        return {"type": str(replace(spec, default=None)), "default": self.value(spec.default)}

    def schema(self, types: Any) -> Json:
        return {name: self.type(spec) for name, spec in types.items()}

    def _collection(self, value: Any) -> Json:
        if isinstance(value, dict):
            pairs = [[self.value(key), self.value(item)] for key, item in value.items()]
            return {"dict": dict(pairs) if all(isinstance(key, str) for key, _ in pairs) else pairs}
        items = list(map(self.value, value))
        if isinstance(value, set | frozenset):
            items.sort(key=json_bytes)  # So that equal steps are written alike.
        return items if isinstance(value, list) else {type(value).__name__: items}

    def _outside_if_long(self, written: Json, count: int) -> Json:
        return written if count <= _MOST_INLINE else {"json": self._asset(Asset("values.json", json_bytes(written)))}

    def _array(self, array: Array) -> Json:
        head = {"dtype": _dtype_text(array.dtype), "shape": list(array.shape)}
        is_long = array.size > _MOST_INLINE or array.dtype.char in "gG"  # Python has no long double.
        if is_long and not array.dtype.hasobject:
            np.save(content := io.BytesIO(), array, allow_pickle=False)
            return head | {"npy": self._asset(Asset("array.npy", content.getvalue()))}
        return head | {"values": self.value(array.astype(_inline_dtype(array.dtype)).ravel().tolist())}

    def _asset(self, asset: Asset) -> str:
        self.assets[route := route_of(asset)] = asset.content
        return route


def _inline_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Times are written as counts of their unit, since Python's own cannot hold them all."""
    return np.dtype(np.int64) if dtype.kind in "mM" else dtype


def _copy_of(path: Path) -> Asset:
    if not path.is_file():
        raise UnstorableError(
            f"a Path is copied into the export, but {str(path)!r} is no file. Give a str, to have the server open it."
        )
    return Asset(path.name, path.read_bytes())


class ValueReader:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def value(self, written: Json) -> Any:
        if isinstance(written, list):
            return list(map(self.value, written))
        if not isinstance(written, dict):
            return written
        if len(written) != 1:
            raise ValueError(f"expected an object with one key, found {brief(written)}")
        ((tag, content),) = written.items()
        if tag in _FORMS:
            return _FORMS[tag].make(self.value(content))
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.value(expected(list, content)))
        if (read := self._readers().get(tag)) is None:
            raise ValueError(f"there is no kind of value {brief(tag)}")
        return read(content)

    def _readers(self) -> dict[str, Callable[[Json], Any]]:
        return {
            "dict": self._dict,
            "array": self._array,
            "scalar": lambda content: self._array(content)[()],
            "dtype": lambda text: np.dtype(expected(str, text)),
            "class": _CLASSES.__getitem__,
            "type": self.type,
            "schema": self.schema,
            "file": self._file,
            "json": lambda route: self.value(json.loads(read_asset(self._folder, route))),
        }

    def type(self, written: Json) -> ColumnType:
        if isinstance(written, dict):
            return replace(self.type(written["type"]), default=self.value(written["default"]))
        return ColumnType.parse(expected(str, written))

    def schema(self, written: Json) -> Schema:
        return Schema({name: self.type(spec) for name, spec in expected(dict, written).items()})

    def _dict(self, content: Json) -> dict[Any, Any]:
        pairs = content.items() if isinstance(content, dict) else content
        return {self.value(key): self.value(item) for key, item in pairs}

    def _array(self, content: Json) -> Any:
        dtype = np.dtype(expected(str, content["dtype"]))
        if "npy" in content:
            flat = np.load(io.BytesIO(read_asset(self._folder, content["npy"])), allow_pickle=False)
        else:
            items = expected(list, self.value(content["values"]))
            flat = object_array(items) if dtype.hasobject else np.array(items, _inline_dtype(dtype)).astype(dtype)
        return flat.reshape(content["shape"])

    def _file(self, route: str) -> Path | str:
        read_asset(self._folder, route)
        path = os.path.join(self._folder, route)
        return Path(path).absolute() if os.path.isfile(path) else path
