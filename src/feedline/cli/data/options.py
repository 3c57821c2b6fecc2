"""The arguments that say what to read."""

from typing import Annotated, Any

import typer

from feedline.core import notation
from feedline.core.errors import PlanError, brief

Paths = Annotated[list[str], typer.Argument(help="Files, folders or globs, all of one kind.", show_default=False)]
Schema = Annotated[str | None, typer.Option(help="Types, like 'label: int64; x: float32[?]'.")]
Layout = Annotated[str | None, typer.Option(help="The fields of a binary file, like 'n: int32; x: float32[n]'.")]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="NAME=VALUE", help="An argument for the reader, like encoding=cp1252."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def keywords(options: list[str] | None) -> dict[str, Any]:
    found = {}
    for option in options or ():
        name, sign, text = option.partition("=")
        if not sign or not name.isidentifier():
            raise PlanError(f"--option takes NAME=VALUE, like delimiter=';', not {brief(option)}.")
        try:
            found[name] = notation.literal(text)
        except PlanError:
            found[name] = "\t" if text == r"\t" else text
    return found
