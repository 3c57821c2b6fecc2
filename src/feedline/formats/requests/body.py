"""Parses a request's JSON, without copying or scanning its base64 more than once."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core.columns import Strings
from feedline.core.errors import DataError, brief
from feedline.formats.base64 import decode_base64
from feedline.formats.json_nesting import check_nesting

Body = bytes | bytearray | str | Mapping[str, Any]

_OPENING = re.compile(rb'\{\s*"b64"\s*:\s*"')


class Encoded(NamedTuple):
    """The text of a b64 object: a span of the body, or of bytes of its own."""

    data: bytes
    start: int
    end: int

    def __repr__(self) -> str:
        return "a b64 object"


def decode_all(items: Sequence[Encoded]) -> Strings:
    if any(item.data is not items[0].data for item in items) or not items:
        return decode_base64(Strings.of([item.data[item.start : item.end] for item in items]))
    starts, ends = np.array([[item.start for item in items], [item.end for item in items]], np.int64)
    return decode_base64(Strings(np.frombuffer(items[0].data, np.uint8), starts, ends))


@dataclass(frozen=True)
class Request:
    """`content` is the list of instances, or for a columnar request the value of `inputs`."""

    content: Any
    is_columnar: bool
    signature_name: str | None


def parse_request(body: Body) -> Request:
    message = parse_json(body)
    if not isinstance(message, dict) or ("instances" in message) == ("inputs" in message):
        raise DataError("expected a JSON object with either 'instances' or 'inputs'")
    if "instances" in message and not (isinstance(message["instances"], list) and message["instances"]):
        raise DataError(f"expected 'instances' to be a list of one or more, found {brief(message['instances'])}")
    return Request(message.get("instances", message.get("inputs")), "inputs" in message, signature_name(message))


def signature_name(message: dict[str, Any]) -> str | None:
    name = message.get("signature_name")
    if name is not None and not isinstance(name, str):
        raise DataError(f"expected 'signature_name' to be a string, found {brief(name)}")
    return name or None


def parse_json(body: Body) -> Any:
    """Each b64 object becomes an `Encoded`. NaN and Infinity are read, as TF Serving reads them."""
    try:
        data = _utf8(body)
        skeleton, spans = _without_base64(data)
        check_nesting(skeleton, "the request")

        def make(pairs: list[tuple[str, Any]]) -> Any:
            if len(pairs) == 1 and pairs[0][0] == "b64" and isinstance(text := pairs[0][1], str):
                return spans[text] if text in spans else Encoded(own := text.encode(), 0, len(own))
            if len(made := dict(pairs)) < len(pairs):
                raise ValueError("a key appears twice")
            return {
                key: _text_of(spans[value]) if isinstance(value, str) and value in spans else value
                for key, value in made.items()
            }

        return json.loads(skeleton.decode(), object_pairs_hook=make)
    except DataError:
        raise
    except json.JSONDecodeError as error:
        where = f"{error.msg}, in line {error.lineno} before {brief(error.doc[error.pos :], 20)}"
        raise DataError(f"cannot read the request as JSON ({where})") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise DataError(f"cannot read the request as JSON ({error})") from None


def _text_of(span: Encoded) -> str:
    return span.data[span.start : span.end].decode()


def _utf8(body: Body) -> bytes:
    if isinstance(body, Mapping):
        return json.dumps(body, default=_plain).encode()
    if not isinstance(body, str | bytes | bytearray | memoryview):
        raise DataError(
            f"expected a body, as a dict or as JSON text, found {type(body).__name__}",
            remedy="Instances go in one, like {'instances': [...]}.",
        )
    data = body.encode() if isinstance(body, str) else body if isinstance(body, bytes) else bytes(memoryview(body))
    encoding = json.detect_encoding(data[:4])
    return data if encoding == "utf-8" else data.decode(encoding).encode()


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"found {type(value).__name__}; encode_request makes a body from such values")
    return value.tolist()


def _without_base64(data: bytes) -> tuple[bytes, dict[str, Encoded]]:
    """Puts a short, unguessable name in place of each long text, which the JSON parser would crawl through."""
    parts, spans, at, secret = [], dict[str, Encoded](), 0, os.urandom(8).hex()
    position = 0
    while opening := _OPENING.search(data, position):
        start = opening.end()
        position = end = data.find(b'"', start)
        if end < 0:
            break
        if data.find(b"\\", start, end) < 0:  # Escapes are left to the parser.
            name = f"{secret}{len(spans)}"
            parts += [data[at:start], name.encode()]
            spans[name], at = Encoded(data, start, end), end
    return b"".join([*parts, data[at:]]), spans
