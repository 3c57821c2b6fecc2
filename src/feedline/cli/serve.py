"""feedline serve"""

import logging
import os
from typing import Annotated

import typer

from feedline.cli.data.options import StorageOptions, storage
from feedline.core.errors import require
from feedline.formats.versions import is_model, is_version, local_copy, newest
from feedline.storage.store import is_uri


def serve(
    dir: Annotated[
        str, typer.Argument(envvar="AIP_STORAGE_URI", help="The folder above a model's versions, or one SavedModel.")
    ],
    name: Annotated[str | None, typer.Option(help="The model's name in the routes. By default, the folder's.")] = None,
    host: Annotated[str | None, typer.Option(help="By default 127.0.0.1, or 0.0.0.0 if AIP_HTTP_PORT is set.")] = None,
    port: Annotated[int, typer.Option(envvar="AIP_HTTP_PORT", min=0, max=65535, help="0 takes a free one.")] = 8501,
    max_body: Annotated[int, typer.Option(min=1, help="The most bytes in a body, also after inflating.")] = 16 << 20,
    max_queue: Annotated[int, typer.Option(min=1, help="The most requests in progress.")] = 128,
    max_batch: Annotated[int, typer.Option(min=1, help="No more requests join a batch of this many instances.")] = 64,
    timeout: Annotated[float, typer.Option(min=0.001, help="The most seconds for a request.")] = 30,
    storage_options: StorageOptions = None,
) -> None:
    """Serve a SavedModel over HTTP, with the routes of TF Serving, Cloud ML Engine and Vertex AI."""
    with storage(storage_options):
        version, name = newest(dir), name or _name_of(dir)
        copy = local_copy(*version) if is_uri(dir) else None
    for module, extra in (("starlette", "serve"), ("uvicorn", "serve"), ("tensorflow", "tensorflow")):
        require(module, extra)
    from feedline.serving import server

    server.log.addHandler(logging.StreamHandler())
    server.log.setLevel(logging.INFO)
    server.log.propagate = False
    routes = os.environ.get("AIP_HEALTH_ROUTE"), os.environ.get("AIP_PREDICT_ROUTE")
    host = host or ("0.0.0.0" if os.environ.get("AIP_HTTP_PORT") else "127.0.0.1")
    settings = server.Settings(name, max_body, max_queue, timeout, *routes)
    server.serve(copy.name if copy else dir, host, port, max_batch, settings)


def _name_of(folder: str) -> str:
    above, name = os.path.split(os.path.abspath(folder))
    return os.path.basename(above) if is_version(name) and is_model(folder) else name
