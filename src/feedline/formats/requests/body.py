"""Parses a request's JSON, without copying or scanning its base64 more than once."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core import _native
from feedline.core.columns import Strings, offsets_of
from feedline.core.errors import DataError, brief, map_rows
from feedline.formats.base64 import decode_base64
from feedline.formats.json_nesting import check_nesting

Body = bytes | bytearray | str | Mapping[str, Any]


class Encoded(NamedTuple):
    """A b64 object: one of those that were decoded with the body; or its text, if that is not plain base64."""

    decoded: Strings | None
    number: int
    text: str = ""

    def __repr__(self) -> str:
        return "a b64 object"


def decode_all(items: Sequence[Encoded]) -> Strings:
    """The results lie back to back, from the start of their data."""
    source = items[0].decoded if items else None
    if source is not None and [item[:2] for item in items] == [(source, n) for n in range(len(source))]:
        return source

    def decoded(item: Encoded) -> memoryview:
        return (
            decode_base64(Strings.of([item.text.encode()])).view(0)
            if item.decoded is None
            else item.decoded.view(item.number)
        )

    return Strings.of(map_rows(decoded, items)).take(np.arange(len(items)))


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
        # The parser would crawl through the base64, so each object first gives way to one with an unguessable key.
        skeleton, data, sizes = _native.extract_base64(_utf8(body), key := os.urandom(8).hex())
        check_nesting(skeleton, "the request", flat_objects=len(sizes))
        bounds = offsets_of(sizes)
        decoded = Strings(data, bounds[:-1], bounds[1:])

        def make(pairs: list[tuple[str, Any]]) -> Any:
            if len(made := dict(pairs)) < len(pairs):
                raise ValueError("a key appears twice")
            if key in made:
                return Encoded(decoded, made[key])
            is_text = len(made) == 1 and isinstance(made.get("b64"), str)
            return Encoded(None, 0, made["b64"].encode().decode()) if is_text else made

        try:
            return json.loads(skeleton.decode(), object_pairs_hook=make)
        except json.JSONDecodeError:
            json.loads(_utf8(body))  # It fails too, and says where in the real text.
            raise
    except DataError:
        raise
    except json.JSONDecodeError as error:
        where = f"{error.msg}, in line {error.lineno} before {brief(error.doc[error.pos :], 20)}"
        raise DataError(f"cannot read the request as JSON ({where})") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise DataError(f"cannot read the request as JSON ({error})") from None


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
