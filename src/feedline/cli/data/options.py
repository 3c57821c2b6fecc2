"""The arguments that say what to read."""

import ast
import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from feedline.core.errors import PlanError, Report, brief
from feedline.core.schema import literal
from feedline.storage.store import Store

Paths = Annotated[list[str], typer.Argument(help="Files, folders or globs, all of one kind.", show_default=False)]
Schema = Annotated[str | None, typer.Option(help="Types, like 'label: int64; x: float32[?]'.")]
Layout = Annotated[str | None, typer.Option(help="The fields of a binary file, like 'n: int32; x: float32[n]'.")]
Select = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column to read. By default, all.")]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="NAME=VALUE", help="An argument for the reader, like encoding=cp1252."),
]
StorageOptions = Annotated[
    str | None, typer.Option(envvar="FEEDLINE_STORAGE_OPTIONS", metavar="JSON", help="fsspec's arguments, for URIs.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@dataclass(frozen=True)
class Request:
    paths: list[str]
    schema: str | None
    layout: str | None
    select: list[str] | None
    options: list[str] | None
    report: Report | None = None  # For lines and ends of files that cannot be read, which otherwise stop it.

    def keywords(self) -> dict[str, Any]:
        found: dict[str, Any] = {} if self.schema is None else {"schema": self.schema}
        for option in self.options or ():
            name, sign, text = option.partition("=")
            if not sign or not name.isidentifier():
                raise PlanError(f"--option takes NAME=VALUE, like delimiter=';', not {brief(option)}.")
            try:
                found[name] = _dict(text) if text.startswith("{") else literal(text)
            except PlanError:
                found[name] = "\t" if text == r"\t" else text
        return found


def _dict(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return text


def storage(text: str | None) -> AbstractContextManager[Any]:
    try:
        return Store.of(json.loads(text) if text else None).in_use()
    except json.JSONDecodeError as error:
        raise PlanError(f"--storage-options takes a JSON object ({error.msg}).") from None
