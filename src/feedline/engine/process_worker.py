"""The other end of `processes.py`. It runs the same stage that a thread would."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading
import traceback
import warnings
from typing import Any

from feedline.core.chunk import Chunk, Origins
from feedline.core.errors import DataError, FeedlineWarning
from feedline.engine.calls import map_stage
from feedline.engine.channel import Channel
from feedline.engine.copied_generators import CopiedGenerators, global_generators, seeded_since
from feedline.engine.pool import Scope
from feedline.plan.call import Call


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


def _load(function: bytes) -> tuple[Call, CopiedGenerators]:
    before = global_generators()
    call = pickle.loads(function)
    return call, CopiedGenerators([call], seeded_since(before))


def _hold_our_warnings() -> list[str]:
    """They go to the parent, whose filters decide about them."""
    held, show = list[str](), warnings.showwarning

    def hold(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        return held.append(str(message)) if category is FeedlineWarning else show(message, category, *rest, **named)

    warnings.simplefilter("default", FeedlineWarning)
    warnings.showwarning = hold
    return held


def main() -> None:
    channel = Channel(*map(int, sys.argv[1:3]))
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A program that the function starts must not wait on that pipe.
    call: Any = None
    held = _hold_our_warnings()
    while True:
        try:
            function, (columns, origins) = channel.receive()
        except (EOFError, ConnectionError):
            return
        if call is None:
            call, generators = _load(function)
        done = map_stage(call, call.outputs.keys(), Scope(0))(Chunk(columns, Origins(lambda *_: "", *origins)))
        sys.stdout.flush()
        channel.send((done.columns, len(done), done.error and _sendable(done.error), held + generators.warnings()))
        held.clear()
