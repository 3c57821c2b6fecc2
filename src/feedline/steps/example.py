"""Decodes serialized Examples."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from feedline.core.columns import Column, Strings
from feedline.core.public import public
from feedline.core.schema import Schema, SchemaLike
from feedline.formats.example.decode import check_storable, decode_examples, only
from feedline.steps.base import Decoder


@public
@dataclass(frozen=True, init=False)
class Example(Decoder):
    """Parses a serialized Example or SequenceExample into the schema's columns. Other features are left out."""

    schema: Schema

    def __init__(self, schema: SchemaLike) -> None:
        object.__setattr__(self, "schema", Schema(schema))
        check_storable(self.schema)

    def _decoded_type(self) -> Schema:
        return self.schema

    def _only(self, wanted: Set[str]) -> Example:
        return Example(only(self.schema, wanted))

    def _decode(self, contents: Strings) -> dict[str, Column]:
        return decode_examples(contents, self.schema)[0]
