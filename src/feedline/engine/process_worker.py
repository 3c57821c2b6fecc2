"""The other end of `processes.py`. It runs the same stage that a thread would."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading
import traceback
from typing import Any

from feedline.core.chunk import Chunk, Origins
from feedline.core.errors import DataError
from feedline.engine.calls import map_stage
from feedline.engine.channel import Channel
from feedline.engine.pool import Scope


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _sendable(error: BaseException) -> tuple[DataError, bytes, str]:
    if not isinstance(error, DataError):
        raise error
    cause = b""
    with contextlib.suppress(Exception):
        cause = pickle.dumps(error.__cause__)
    return error, cause, "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""


def main() -> None:
    channel = Channel(*map(int, sys.argv[1:3]))
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A program that the function starts must not wait on that pipe.
    call: Any = None
    while True:
        try:
            function, (columns, origins) = channel.receive()
        except (EOFError, ConnectionError):
            return
        call = call or pickle.loads(function)
        done = map_stage(call, call.outputs.keys(), Scope(0))(Chunk(columns, Origins(lambda *_: "", *origins)))
        sys.stdout.flush()
        channel.send((done.columns, len(done), done.error and _sendable(done.error)))
