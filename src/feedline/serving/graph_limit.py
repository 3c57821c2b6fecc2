"""Holds a SavedModel to the limit on what a request decodes to. A graph cannot be stopped, so this comes first."""

from __future__ import annotations

import base64
import contextlib
import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import DataError
from feedline.core.limits import afford, bytes_left, request_budget, spend
from feedline.exporting.growth import EDGE, INSTANCE, PIXEL, RESIZED, RESIZING_BYTES, SAMPLE, TAP_BYTES, VALUE, Growth
from feedline.formats.samples import LARGEST_TERM, filter_bytes
from feedline.formats.stated_sizes import picture_size, wav_sizes
from feedline.formats.tensor_proto import message_fields
from feedline.serving.model import Spec
from feedline.steps.audio.resample import MOST_SERVED_GROWTH
from feedline.storage.compression import deflate_wrapper_of, inflate

_AT_ONCE = 10  # The instances that TensorFlow's loop may have under way.
_IMAGE_OPS = {"DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeGif", "DecodeBmp", "DecodeWebP", "DecodeImage"}
_SPECTRAL_OPS = {"RFFT", "AudioSpectrogram"}
_EXAMPLE_PATHS = (
    (1, 1, 2, 1, 1),
    (2, 1, 2, 1, 1, 1),
)  # The fields that lead to a string in a feature, or a feature list.


class GraphLimit:
    """For one signature.

    Args:
        scopes: The nodes of its graph, and those of each function that it calls.
        noted: The growth of each input, if its export tells.
    """

    def __init__(
        self, scopes: Sequence[Sequence[Any]], inputs: Mapping[str, Spec], noted: Mapping[str, Any] | None
    ) -> None:
        ops = {node.op for nodes in scopes for node in nodes}
        self._unwrappers = [unwrap for op, unwrap in _UNWRAPPERS.items() if any(re.match(op, each) for each in ops)]
        self._inflates = "DecodeCompressed" in ops
        if noted is not None:
            self._growths = {name: Growth(**own) for name, own in noted.items()}
        else:
            growth = _guessed(scopes, ops)
            self._growths = {
                name: growth
                for name, spec in inputs.items()
                if (
                    growth.kept or self._inflates
                    if spec.dtype == "bytes"
                    else growth.side and len(spec.shape or ()) > 3
                )
            }

    def spend_on_instances(self, instances: Sequence[Mapping[str, Array]]) -> None:
        for name in self._growths if request_budget() else ():
            self._spend(name, len(instances), (instance[name] for instance in instances))

    def spend_on_tensors(self, inputs: Mapping[str, Array]) -> None:
        for name in self._growths if request_budget() else ():
            tensor = np.atleast_1d(inputs[name])
            self._spend(name, len(tensor), (tensor[row, ...] for row in range(len(tensor))))

    def _spend(self, name: str, count: int, values: Iterable[Array]) -> None:
        growth, passing = self._growths[name], list[float]()
        is_fixed = growth.kept.keys() <= {INSTANCE} and not growth.passing and not self._inflates
        if is_fixed and (total := count * growth.kept.get(INSTANCE, 0)) <= bytes_left():
            return spend(total)  # As for the columns of a table, of which there are many.
        for number, value in enumerate(values):
            try:
                measures = self._measures(growth, value)
                spend(sum(size * measures[measure] for measure, size in growth.kept.items()))
                own = sum(size * measures[measure] for measure, size in growth.passing.items())
                afford(sum(passing := sorted([*passing, own])[-_AT_ONCE:]))
            except DataError as error:
                raise error._in_row(0).moved(field=name).at(f"instance {number}") from None

    def _measures(self, growth: Growth, value: Array) -> dict[str, float]:
        strings = list(value.flat) if value.dtype.hasobject else []
        measures = defaultdict[str, float](float, {INSTANCE: 1, VALUE: sum(map(len, strings)) or value.size})
        is_picture = growth.side and not strings and value.ndim >= 3
        pictures = [(math.prod(value.shape[:-3]), *value.shape[-3:-1])] if is_picture else []
        files = strings if self._inflates or PIXEL in growth.kept or SAMPLE in growth.kept else []
        for content in (each for file in files for each in _within(file, self._unwrappers)):
            if PIXEL in growth.kept and (size := picture_size(content)):
                pictures.append(size)
            if SAMPLE in growth.kept:
                measures[SAMPLE] += max((_samples(*each, growth.rate) for each in wav_sizes(content)), default=0)
        for frames, *sides in pictures:
            measures[PIXEL] += frames * math.prod(sides)
            measures[RESIZED] += frames * (growth.side or 0) ** 2 * max(sides) / max(min(sides), 1)
            measures[EDGE] += max(sides)
        return measures


def _samples(count: int, rate: int, to_rate: int | None) -> float:
    """The filter counts as samples too. A ratio that the graph refuses is left to it, which says why."""
    if to_rate is None or to_rate == rate:
        return count
    term = max(rate, to_rate) // math.gcd(rate, to_rate)
    if term > LARGEST_TERM or to_rate > MOST_SERVED_GROWTH * rate:
        return count
    return count * to_rate / rate + filter_bytes(term, term) / 4


def _within(content: bytes, unwrappers: Sequence[Callable[[bytes], Iterator[bytes]]]) -> Iterator[bytes]:
    """The string, and whatever the graph may take out of it, in any order of unwrapping."""
    yield content
    for unwrap in unwrappers:
        for inner in unwrap(content):
            yield from _within(inner, [other for other in unwrappers if other is not unwrap])


def _in_example(message: bytes) -> Iterator[bytes]:
    for path in _EXAMPLE_PATHS:
        yield from _nested(message, path)


def _nested(message: bytes, path: Sequence[int]) -> Iterator[bytes]:
    with contextlib.suppress(ValueError, IndexError, KeyError):
        for number, part in message_fields(message):
            if number == path[0] and isinstance(part, bytes):
                yield from _nested(part, path[1:]) if path[1:] else [part]


def _from_base64(text: bytes) -> Iterator[bytes]:
    with contextlib.suppress(ValueError):
        yield base64.urlsafe_b64decode(text + b"==")  # It takes either alphabet.


def _inflated(content: bytes) -> Iterator[bytes]:
    pieces = []
    if compression := deflate_wrapper_of(content):
        with contextlib.suppress(DataError):  # TensorFlow takes a stream that is cut short.
            for piece in inflate(io.BytesIO(content), compression):
                spend(len(piece))
                pieces.append(piece)
        spend(0)  # It may have been the limit.
        yield b"".join(pieces)


_UNWRAPPERS: dict[str, Callable[[bytes], Iterator[bytes]]] = {
    "Parse.*Example": _in_example,
    "DecodeBase64": _from_base64,
    "DecodeCompressed": _inflated,
}


def _guessed(scopes: Sequence[Sequence[Any]], ops: set[str]) -> Growth:
    """For another's model, or an export whose note does not tell. The latter has its rate and side in its graph."""
    growth = Growth()
    for nodes in scopes:
        _read_settings(nodes, growth)
    if growth.side or ops & _IMAGE_OPS:
        growth.kept |= {PIXEL: 3, RESIZED: 3}
        growth.passing |= {RESIZED: RESIZING_BYTES, EDGE: TAP_BYTES}
    if growth.rate or "DecodeWav" in ops or {"DecodeRaw", "RFFT"} <= ops:
        growth.kept[SAMPLE] = 4
        growth.passing[SAMPLE] = 16 * bool(ops & _SPECTRAL_OPS)  # As for the usual frames, which overlap threefold.
    return growth


def _read_settings(nodes: Sequence[Any], growth: Growth) -> None:
    """`Audio` checks that `rate * 24 >= sample_rate`, and `Resize` works out `size * side // min(size)`."""
    by_name = {node.name: node for node in nodes}

    def inputs(node: Any) -> list[Any]:
        return [by_name.get(name.partition(":")[0]) for name in node.input[:2]]

    def number(node: Any) -> int:
        return max(node.attr["value"].tensor.int64_val, default=0) if node and node.op == "Const" else 0

    for node in (node for node in nodes if node.op in ("GreaterEqual", "FloorDiv")):
        product, other = inputs(node)
        factor = number(inputs(product)[1]) if product and product.op == "Mul" else 0
        if node.op == "GreaterEqual" and factor == MOST_SERVED_GROWTH:
            growth.rate = max(growth.rate or 0, number(other)) or None
        elif node.op == "FloorDiv" and other and other.op == "Min":
            growth.side = max(growth.side or 0, factor) or None
