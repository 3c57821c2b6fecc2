"""feedline serve"""

import faulthandler
import os
import re
from typing import Annotated

import typer

from feedline.cli.data.options import StorageOptions, storage
from feedline.core.errors import PlanError, brief
from feedline.serving.settings import Settings

_EXIT_SECONDS = 10


def serve(
    dir: Annotated[
        str, typer.Argument(envvar="AIP_STORAGE_URI", help="The folder above a model's versions, or one version's.")
    ],
    name: Annotated[str | None, typer.Option(help="The model's name in the routes. By default, the folder's.")] = None,
    host: Annotated[str | None, typer.Option(help="By default 127.0.0.1, or 0.0.0.0 if AIP_HTTP_PORT is set.")] = None,
    port: Annotated[
        int, typer.Option(envvar="AIP_HTTP_PORT", min=0, max=65535, help="0 takes a free one.")
    ] = Settings.port,
    grpc_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Also serve TF Serving's gRPC.")] = None,
    max_body: Annotated[
        int, typer.Option(min=1, help="The most bytes in a body, also after inflating.")
    ] = Settings.max_body,
    max_decoded: Annotated[
        int, typer.Option(min=1, help="The most bytes that a request's audio, images and the like decode to.")
    ] = Settings.max_decoded,
    max_queue: Annotated[int, typer.Option(min=1, help="The most requests in progress.")] = Settings.max_queue,
    max_batch: Annotated[
        int, typer.Option(min=1, help="No more requests join a batch of this many instances.")
    ] = Settings.max_batch,
    timeout: Annotated[float, typer.Option(min=0.001, help="The most seconds for a request.")] = Settings.timeout,
    client_timeout: Annotated[
        float, typer.Option(min=0.001, help="The most seconds to wait for a client's headers, or for it to read.")
    ] = Settings.client_timeout,
    keep_versions: Annotated[
        int, typer.Option(min=1, help="How many of the highest versions are served.")
    ] = Settings.keep_versions,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VERSION", help="Names a version, which then stays loaded.")
    ] = None,
    poll: Annotated[
        float | None, typer.Option(min=0.001, help="Seconds between looks for versions. By default 1, in a bucket 10.")
    ] = None,
    allow_step: Annotated[
        list[str] | None, typer.Option(metavar="MODULE.CLASS", help="A step of your own that an export may import.")
    ] = None,
    access_log: Annotated[bool, typer.Option("--access-log", help="Log a line of JSON for each request.")] = False,
    storage_options: StorageOptions = None,
) -> None:
    """Serve a model over HTTP and gRPC, with the routes of TF Serving, Cloud ML Engine and Vertex AI."""
    from feedline.serving import server

    settings = Settings(
        name=name or None,
        host=host or ("0.0.0.0" if os.environ.get("AIP_HTTP_PORT") else Settings.host),
        port=port,
        grpc_port=grpc_port,
        max_body=max_body,
        max_decoded=max_decoded,
        max_queue=max_queue,
        max_batch=max_batch,
        timeout=timeout,
        client_timeout=client_timeout,
        keep_versions=keep_versions,
        label=_labels(label or []),
        poll=poll,
        allow_step=allow_step or (),
        access_log=access_log,
    )
    with storage(storage_options):
        server.serve(dir, settings)
    # Python waits for other threads before it exits. If a model hangs on one, this shows where, and exits.
    faulthandler.dump_traceback_later(_EXIT_SECONDS, exit=True)


def _labels(flags: list[str]) -> dict[str, int]:
    labels: dict[str, int] = {}
    for flag in flags:
        if not (found := re.fullmatch(r"(.+)=([0-9]{1,18})", flag)):
            raise PlanError(f"--label takes a name and a version, like stable=3, not {brief(flag)}.")
        if labels.setdefault(found[1], int(found[2])) != int(found[2]):
            raise PlanError(f"The label {found[1]!r} is given to two versions.")
    return labels
