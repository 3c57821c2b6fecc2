"""The features that Hugging Face's `datasets` writes into an Arrow schema's metadata, read without that library."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from feedline.core.lazy import pa
from feedline.formats.tables.arrow import is_list

Feature = Mapping[str, Any]

_LISTS = ("Sequence", "List", "LargeList")


def class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """Those of each `ClassLabel`, by column. Metadata that is malformed, or no longer fits its column, gives none."""
    return {
        name: tuple(names)
        for name, stored, feature in leaf_features(schema)
        if feature.get("_type") == "ClassLabel" and pa.types.is_integer(stored)
        if isinstance(names := feature.get("names"), list) and names and all(isinstance(each, str) for each in names)
    }


def leaf_features(schema: Any) -> Iterator[tuple[str, Any, Feature]]:
    """The name, Arrow type and JSON of each feature that is not a list or a dict. Dots join the fields of structs."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError, RecursionError):
        return iter(())
    return _leaves(pa.struct(schema), features, ())


def _leaves(stored: Any, feature: Any, route: tuple[str, ...]) -> Iterator[tuple[str, Any, Feature]]:
    """Lists are passed over on both sides, since a `Sequence` of a dict is stored as a struct of lists."""
    while is_list(stored):
        stored = stored.value_type
    feature = _item(feature)
    if not isinstance(feature, dict):
        return
    if isinstance(feature.get("_type"), str):  # Otherwise that is the name of a field.
        yield ".".join(route), stored, feature
    elif pa.types.is_struct(stored):
        for field in stored:
            yield from _leaves(field.type, feature.get(field.name), (*route, field.name))


def _item(feature: Any) -> Any:
    while True:
        if isinstance(feature, list) and len(feature) == 1:
            feature = feature[0]
        elif isinstance(feature, dict) and feature.get("_type") in _LISTS:
            feature = feature.get("feature")
        else:
            return feature
