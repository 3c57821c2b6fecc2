"""The columns of some Parquet files, and the types that cover them in all."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from feedline.core.errors import DataError, brief, warn
from feedline.core.schema import ColumnType, Schema, declaration, widest, with_default
from feedline.engine.op import StoredClasses
from feedline.formats.tables.arrow import arrow_type, needs_converting, untyped_rank
from feedline.formats.tables.huggingface import class_names
from feedline.formats.tables.parquet import Field, Footer
from feedline.storage.files import File


class _Leaf(NamedTuple):
    """A column of one file.

    Attributes:
        route: That of the field which has its values.
        is_blank: Whether it holds just nulls or empty lists, under a type that need not be the column's.
        unread_as: The name under which release 0.1.0 listed it as bytes, if that could not read it.
    """

    route: tuple[str, ...]
    spec: ColumnType
    is_blank: bool
    unread_as: str | None


Leaves = dict[str, _Leaf]


def is_text(leaf: _Leaf | None) -> bool:
    return leaf is not None and leaf.spec.dtype == "text" and not leaf.is_blank


def unread_as(name: str, leaves: Sequence[Leaves]) -> str | None:
    having = [own[name] for own in leaves if name in own]
    return next((leaf.unread_as for leaf in having if not leaf.is_blank), having[0].unread_as or name)


def find_columns(footers: Sequence[Footer], declared: Schema) -> tuple[list[Leaves], dict[str, ColumnType]]:
    """Those of each file, and their types in all files."""
    files, leaves = [footer.file for footer in footers], _leaves(footers)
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
        if typed and all(leaves[n][name].unread_as for n in typed):
            _widen_decimals(name, [leaves[n] for n in typed])
        if _clash_unread([leaves[n][name] for n in typed]):
            types[name] = ColumnType("bytes")
        elif typed:
            types[name] = _common_type(name, [(files[n], leaves[n][name].spec) for n in typed], name in declared)
        elif leaf.route not in structs:
            is_path = name.endswith(".path") and partner(name) in everywhere
            types[name] = ColumnType("text") if is_path else leaves[having[0]][name].spec
    needed = (name for name in types if name not in declared and everywhere[name].unread_as in (None, name))
    _check_related(files, leaves, {name: types[name] for name in needed})
    # A program for release 0.1.0 may declare a list of structs, and leave it out.
    old_names = declared.keys() & {leaf.unread_as for leaf in everywhere.values()}
    return leaves, types | {name: declared[name] for name in declared if name in old_names and name not in types}


def _clash_unread(leaves: Sequence[_Leaf]) -> bool:
    """Whether types differ that release 0.1.0 listed alike as bytes. A program that leaves them out must still run."""
    were_bytes = all(leaf.unread_as or leaf.spec == ColumnType("bytes") for leaf in leaves)
    return were_bytes and any(widest(leaves[0].spec, leaf.spec) is None for leaf in leaves)


def _widen_decimals(name: str, leaves: Sequence[Leaves]) -> None:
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


def _check_related(files: Sequence[File], leaves: list[Leaves], types: dict[str, ColumnType]) -> None:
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


def _has_no_values(footer: Footer, name: str) -> bool:
    """Parquet counts an empty list among the nulls."""
    chunks = (chunk for chunk in footer.all_chunks(name) if chunk.num_values)
    return all(chunk.statistics is not None and chunk.statistics.null_count == chunk.num_values for chunk in chunks)


def find_classes(footers: Sequence[Footer], leaves: Sequence[Leaves], schema: Schema) -> dict[str, tuple[str, ...]]:
    """The class names that Hugging Face wrote into the files, for the columns on which all agree."""
    found = [class_names(footer.metadata.schema.to_arrow_schema()) for footer in footers]
    classes = dict[str, tuple[str, ...]]()
    for name in dict.fromkeys(name for own in found for name in own if name in schema):
        first = next(number for number, own in enumerate(found) if name in own)
        labels = found[first][name]
        odd = next((n for n, own in enumerate(found) if name in leaves[n] and own.get(name) != labels), None)
        if odd is not None:
            warn(
                f"The classes of {name!r} are {brief(list(labels))} in {footers[first].file.name}, but "
                f"{brief(list(found[odd][name])) if name in found[odd] else 'not named'} in {footers[odd].file.name}. "
                "A number may mean another class in each, so the dataset has no names for them. Read the files apart."
            )
        elif "int" in schema[name].dtype:
            classes[name] = StoredClasses(labels)
    return classes


def unstored(
    partitions: Mapping[str, Sequence[str | None]], footers: Sequence[Footer], leaves: Sequence[Leaves]
) -> dict[str, Sequence[str | None]]:
    """Some writers store a partition's column in its files too. That one is read, and must not belie its folder."""
    stored = [key for key in partitions if any(key in own for own in leaves)]
    for key in stored:
        for value, footer, own in zip(partitions[key], footers, leaves, strict=True):
            if fact := _clash(value, footer, key) if key in own else "other files store this column, but it does not":
                remedy = "Rename the folders, or leave out partitions=True."
                raise DataError(fact, place=footer.file.name, field=key, remedy=remedy)
    return {key: values for key, values in partitions.items() if key not in stored}


def _clash(value: str | None, footer: Footer, name: str) -> str | None:
    """As far as the statistics tell, and for the types that have only one spelling."""
    for statistics in (chunk.statistics for chunk in footer.all_chunks(name)):
        for bound in (statistics.min, statistics.max) if statistics is not None and statistics.has_min_max else ():
            is_number = type(bound) is int
            if is_number and value and re.fullmatch("-?[0-9]{1,20}", value) and int(value) == bound:
                continue
            if is_number or (isinstance(bound, str) and bound != (value or "")):
                expected = "no value" if value is None else repr(value)
                return f"expected {expected}, as its folder says, found {brief(bound)} stored in it"
    return None


def _leaves(footers: Sequence[Footer]) -> list[Leaves]:
    """Where all its lists of structs are empty, a file does not know their fields. Those lists stand for each."""
    found = [
        {name: _leaf(name, field) for name, field in footer.fields.items() if not _is_pandas_index(field)}
        for footer in footers
    ]
    inner: dict[str, dict[str, None]] = {}
    for name, leaf in (each for own in found for each in own.items()):
        if leaf.unread_as not in (None, name):
            inner.setdefault(leaf.unread_as, {})[name] = None

    def named(name: str, leaf: _Leaf) -> Leaves:
        return (
            dict.fromkeys(inner[name], leaf._replace(unread_as=name))
            if leaf.is_blank and name in inner
            else {name: leaf}
        )

    return [{name: leaf for each in own.items() for name, leaf in named(*each).items()} for own in found]


def _is_pandas_index(field: Field) -> bool:
    return field.route[-1].startswith("__index_level_")


def _leaf(name: str, field: Field) -> _Leaf:
    spec, is_blank, is_converted = _listed_as(field.stored)
    return _Leaf(field.route, spec, is_blank, field.within or (name if is_converted else None))


@functools.lru_cache(maxsize=256)
def _listed_as(stored: Any) -> tuple[ColumnType, bool, bool]:
    """A column of an unsupported type is listed as bytes, and fails if it is read."""
    rank = untyped_rank(stored)
    return arrow_type(stored) or ColumnType("bytes", (None,) * (rank or 0)), rank is not None, needs_converting(stored)
