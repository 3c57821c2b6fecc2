"""The command line: one file a command."""

import os
import sys

import typer

from feedline.cli.predict import predict
from feedline.cli.serve import serve
from feedline.core.errors import DataError, PlanError


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # Its errors reach the user as messages of ours.
    app = typer.Typer(
        help="Turns files into tensors, for training and for serving.", no_args_is_help=True, add_completion=False
    )
    for command in (predict, serve):
        app.command()(command)
    try:
        app(prog_name="feedline")
    except (DataError, PlanError, ModuleNotFoundError) as error:
        sys.exit(f"feedline: {error}")
