"""The command line: one file a command."""

import os
import sys
import warnings
from typing import Any

import typer

from feedline.cli.convert import convert
from feedline.cli.data.printing import say_error
from feedline.cli.head import head
from feedline.cli.inspect import inspect
from feedline.cli.predict import predict
from feedline.cli.serve import serve
from feedline.cli.verify import verify
from feedline.core.errors import DataError, PlanError

_BAD_DATA, _BAD_USAGE = 1, 2


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Turns files into tensors, for training and for serving.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (inspect, head, verify, convert, predict, serve):
        app.command()(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Its errors reach the user as messages of ours.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    shown = set[str]()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            say_error(message, "feedline: warning: ")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            make_app()(arguments, prog_name="feedline")
    except (DataError, OSError, MemoryError, PlanError, ModuleNotFoundError) as error:
        say_error(error if str(error) else "out of memory", "feedline: ")
        sys.exit(_BAD_USAGE if isinstance(error, PlanError | ModuleNotFoundError) else _BAD_DATA)
