"""feedline predict"""

import json
import os
import sys
from typing import Annotated

import typer

from feedline.cli.data import options
from feedline.core.errors import DataError, PlanError
from feedline.formats.requests import parse_json
from feedline.formats.text import decode_text
from feedline.serving.predictor import Predictor
from feedline.storage.files import File


def predict(
    model_dir: Annotated[str, typer.Option(help="An export or any SavedModel, or the folder above its versions.")],
    json_request: Annotated[str | None, typer.Option(help="A file with a whole request body.")] = None,
    json_instances: Annotated[str | None, typer.Option(help="A file with one JSON instance on each line.")] = None,
    text_instances: Annotated[str | None, typer.Option(help="A file with one string on each line.")] = None,
    signature_name: Annotated[str | None, typer.Option(help="By default the request's, or serving_default.")] = None,
    allow_step: Annotated[
        list[str] | None, typer.Option(metavar="MODULE.CLASS", help="A step of your own that the export may import.")
    ] = None,
    storage_options: options.StorageOptions = None,
) -> None:
    """Print a model's response to a request. A file named - is standard input."""
    with options.storage(storage_options):
        given = [name for name in (json_request, json_instances, text_instances) if name is not None]
        if len(given) != 1:
            raise PlanError("Give one of --json-request, --json-instances and --text-instances.")
        name = "standard input" if given[0] == "-" else given[0]
        body = decode_text(name, sys.stdin.buffer.read() if given[0] == "-" else File.at(name).read())
        if json_request is None:
            body = _body_of_lines(name, body, are_json=json_instances is not None)
        _check_json(body, name)  # Before the slow import of a framework.
        if allow_step:
            sys.path.insert(0, os.getcwd())  # As `python -m` does.
        print(
            json.dumps(Predictor(model_dir, allow_steps=allow_step or ()).predict(body, signature_name=signature_name))
        )


def _body_of_lines(name: str, text: str, *, are_json: bool) -> str:
    lines = text.rstrip("\n").split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():  # Skipping it would shift the predictions against the lines.
            raise DataError("expected an instance, found a blank line", place=f"{name}, line {number}")
        if are_json:
            remedy = "Each line must be one whole instance. For a whole body, use --json-request."
            _check_json(line, f"{name}, line {number}", remedy)
    if are_json and len(lines) == 1 and isinstance(only := parse_json(text), dict) and "instances" in only:
        raise DataError("expected instances, found a whole body", place=name, remedy="Use --json-request.")
    return f'{{"instances": [{",".join(lines if are_json else map(json.dumps, lines))}]}}'


def _check_json(text: str, place: str, remedy: str | None = None) -> None:
    try:
        parse_json(text)
    except DataError as error:
        raise DataError(error.fact, place=place, remedy=remedy) from None
