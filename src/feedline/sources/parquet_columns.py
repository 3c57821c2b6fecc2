"""The columns of some Parquet files, and the types that cover them in all."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from feedline.core.errors import DataError
from feedline.core.lazy import pa
from feedline.core.schema import (
    ColumnType,
    Schema,
    declaration,
    widest,
    with_default,
)
from feedline.formats.tables.arrow import (
    arrow_type,
    needs_converting,
    untyped_rank,
)
from feedline.storage.files import File


class _Leaf(NamedTuple):
    """A column of one file.

    Attributes:
        route: Its names from the top of the file down through structs.
        is_blank: Whether it holds just nulls or empty lists, under a type that need not be the column's.
        is_converted: Whether it holds times or decimals.
    """

    route: tuple[str, ...]
    spec: ColumnType
    is_blank: bool
    is_converted: bool


_Leaves = dict[str, _Leaf]


def is_text(leaf: _Leaf | None) -> bool:
    return leaf is not None and leaf.spec.dtype == "text" and not leaf.is_blank


def was_bytes(name: str, leaves: Sequence[_Leaves]) -> bool:
    having = [own[name] for own in leaves if name in own]
    return next((leaf.is_converted for leaf in having if not leaf.is_blank), True)


def find_columns(
    files: Sequence[File], footers: Sequence[Any], declared: Schema
) -> tuple[list[_Leaves], dict[str, ColumnType]]:
    """Those of each file, and their types in all files."""
    leaves = [{".".join(leaf.route): leaf for leaf in _leaves(each.schema.to_arrow_schema(), ())} for each in footers]
    everywhere = {name: leaf for own in leaves for name, leaf in own.items()}
    structs = {leaf.route[:depth] for leaf in everywhere.values() for depth in range(1, len(leaf.route))}
    types = {}
    for name, leaf in everywhere.items():
        having = [number for number, own in enumerate(leaves) if name in own]
        if leaf.route in structs or len({leaves[number][name].spec for number in having}) > 1:
            # A writer that sees no value guesses the type: pandas takes float64.
            for number in (number for number in having if _has_no_values(footers[number], name)):
                leaves[number][name] = leaves[number][name]._replace(is_blank=True)
        typed = [number for number in having if not leaves[number][name].is_blank]
        if typed and all(leaves[n][name].is_converted for n in typed):
            _widen_decimals(name, [leaves[n] for n in typed])
        if _clash_unread([leaves[n][name] for n in typed]):
            types[name] = ColumnType("bytes")
        elif typed:
            types[name] = _common_type(name, [(files[n], leaves[n][name].spec) for n in typed], name in declared)
        elif leaf.route not in structs:
            is_path = name.endswith(".path") and partner(name) in everywhere
            types[name] = ColumnType("text") if is_path else leaves[having[0]][name].spec
    _check_related(files, leaves, {name: spec for name, spec in types.items() if name not in declared})
    return leaves, types


def _clash_unread(leaves: Sequence[_Leaf]) -> bool:
    """Whether types differ that release 0.1.0 listed alike as bytes. A program that leaves them out must still run."""
    were_bytes = all(leaf.is_converted or leaf.spec == ColumnType("bytes") for leaf in leaves)
    return were_bytes and any(widest(leaves[0].spec, leaf.spec) is None for leaf in leaves)


def _widen_decimals(name: str, leaves: Sequence[_Leaves]) -> None:
    """A writer may fit the scale to each file's values, so that only some have a fraction."""
    if {own[name].spec.dtype for own in leaves} == {"int64", "float64"}:
        for own in leaves:
            own[name] = own[name]._replace(spec=replace(own[name].spec, dtype="float64"))


def partner(name: str) -> str | None:
    """Hugging Face stores a file as a struct of `bytes` and `path`, and needs only one of them."""
    struct, _, field = name.rpartition(".")
    return {"bytes": f"{struct}.path", "path": f"{struct}.bytes"}.get(field) if struct else None


def _common_type(name: str, found: list[tuple[File, ColumnType]], is_declared: bool) -> ColumnType:
    first, known = found[0]
    for file, spec in found[1:]:
        if not (wider := widest(known, spec)) and not is_declared:
            fact = f"expected {known}, as in {first.name}, found {spec}"
            remedy = "Declare one type with schema=, or read the files apart."
            raise DataError(fact, place=file.name, field=name, remedy=remedy)
        known = wider or known
    return known


def _check_related(files: Sequence[File], leaves: list[_Leaves], types: dict[str, ColumnType]) -> None:
    """If no file has all the columns, no row can be read: they are other tables, or a column was renamed."""
    fullest = max(range(len(files)), key=lambda number: len(types.keys() & leaves[number].keys()))
    for name in (name for name in types if name not in leaves[fullest]):
        other = next(file for file, own in zip(files, leaves, strict=True) if name in own)
        example = declaration(name, with_default(types[name]))
        raise DataError(
            f"expected {types[name]}, as in {other.name}, found no such column, and no file has all the columns",
            place=files[fullest].name,
            field=name,
            remedy=f"Read the files apart, or declare a default for what some of them lack: schema={example!r}.",
        )


def stored_parts(group: Any, name: str) -> Iterator[Any]:
    """What a row group's footer says of a column, or of all the columns in a struct."""
    parts = map(group.column, range(group.num_columns))
    return (part for part in parts if f"{part.path_in_schema}.".startswith(f"{name}."))


def _has_no_values(footer: Any, name: str) -> bool:
    """Parquet counts an empty list among the nulls."""
    groups = map(footer.row_group, range(footer.num_row_groups))
    parts = (part for group in groups for part in stored_parts(group, name) if part.num_values)
    return all(part.statistics is not None and part.statistics.null_count == part.num_values for part in parts)


def _leaves(fields: Any, above: tuple[str, ...]) -> Iterator[_Leaf]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*above, field.name))
        elif not field.name.startswith("__index_level_"):  # pandas's unnamed index.
            yield _Leaf((*above, field.name), *_listed_as(field.type))


@functools.lru_cache(maxsize=256)
def _listed_as(stored: Any) -> tuple[ColumnType, bool, bool]:
    """A column of an unsupported type is listed as bytes, and fails if it is read."""
    rank = untyped_rank(stored)
    return arrow_type(stored) or ColumnType("bytes", (None,) * (rank or 0)), rank is not None, needs_converting(stored)
