"""The features that Hugging Face's `datasets` writes into an Arrow schema's metadata, read without that library."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from feedline.core.lazy import pa
from feedline.core.schema import ColumnType
from feedline.formats.tables.arrow import arrow_type, is_list, leaf_type, untyped_rank

_LISTS = ("Sequence", "List", "LargeList")


class Leaf(NamedTuple):
    """A column of a schema: a field that is no struct, however deep in structs and lists it lies.

    Attributes:
        route: Its names from the top down.
        stored: Its Arrow type within the lists on that route, and without extension types.
        feature: The JSON of the feature that it is, or is a field of. Empty if there is none.
    """

    route: tuple[str, ...]
    stored: Any
    feature: Mapping[str, Any]

    @property
    def name(self) -> str:
        return ".".join(self.route)

    @property
    def spec(self) -> ColumnType:
        """An unsupported type is listed as bytes. Arrow stores `Array2D` and the like as lists of any length."""
        spec = arrow_type(self.stored) or ColumnType("bytes", (None,) * (untyped_rank(self.stored) or 0))
        shape = self.feature.get("shape")
        if not isinstance(shape, list) or len(shape) > spec.rank:
            return spec
        sizes = [size if type(size) is int and size >= 0 else None for size in shape]
        return replace(spec, shape=(*spec.shape[: spec.rank - len(sizes)], *sizes))


def class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """Those of each `ClassLabel`, by column. Metadata that is malformed, or no longer fits its column, gives none."""
    return {
        leaf.name: tuple(names)
        for leaf in leaves_in(schema)
        if leaf.feature.get("_type") == "ClassLabel" and pa.types.is_integer(leaf_type(leaf.stored))
        if isinstance(names := leaf.feature.get("names"), list) and names
        if all(isinstance(name, str) for name in names)
    }


def leaves_in(schema: Any) -> list[Leaf]:
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError, RecursionError):
        features = None
    return list(_leaves(pa.struct(schema), features, ()))


def _leaves(stored: Any, feature: Any, route: tuple[str, ...]) -> Iterator[Leaf]:
    """The features' lists are passed over, since a `Sequence` of a dict is stored as a struct of lists."""
    stored = stored.storage_type if isinstance(stored, pa.BaseExtensionType) else stored
    feature = _item(feature)
    is_whole = isinstance(feature.get("_type"), str)  # Otherwise that is the name of a field.
    if is_list(stored):
        for leaf in _leaves(stored.value_type, feature, route):
            yield leaf._replace(stored=pa.list_(leaf.stored, getattr(stored, "list_size", -1)))
    elif pa.types.is_struct(stored):
        for field in stored:
            yield from _leaves(field.type, feature if is_whole else feature.get(field.name), (*route, field.name))
    else:
        yield Leaf(route, stored, feature if is_whole else {})


def _item(feature: Any) -> dict[str, Any]:
    while True:
        if isinstance(feature, list) and len(feature) == 1:
            feature = feature[0]
        elif isinstance(feature, dict) and feature.get("_type") in _LISTS:
            feature = feature.get("feature")
        else:
            return feature if isinstance(feature, dict) else {}
