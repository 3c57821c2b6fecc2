"""Runs a Python step in worker processes, for functions that hold the GIL.

Workers are new interpreters: a fork would inherit the locks of TensorFlow's threads, and `multiprocessing` would run
the user's script again.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from typing import Any

from feedline.core.chunk import Chunk
from feedline.core.errors import DataError, PlanError, RowError, warn
from feedline.engine.channel import Channel
from feedline.engine.pool import Cancelled, Scope
from feedline.plan.call import Call

_POLL_SECONDS = 0.1
_START = "import sys; sys.path[:] = sys.argv[3:]; from feedline.engine.process_worker import main; main()"


def pickled(call: Call) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(replace(call, serve=None, turn=None, processes=False, tolerant=False)))
    except Exception as error:
        remedy = "Make such things inside the function, or leave out processes=True."
        raise PlanError(f"{call.name} cannot be sent to another process: {error}. {remedy}") from None


class _Worker:
    def __init__(self, function: bytes) -> None:
        self.channel, theirs = Channel.pair()
        with contextlib.closing(theirs):
            # Its own session keeps Ctrl-C from it. It ends when its input closes, even if this process is killed.
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, theirs.descriptors), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                pass_fds=theirs.descriptors,
                start_new_session=True,
            )
        self._function: bytes | None = function

    def ask(self, request: Any, scope: Scope) -> Any:
        """Raises EOFError or OSError if the worker is gone."""
        function, self._function = self._function, None
        self.channel.send((function, request))
        while not self.channel.poll(_POLL_SECONDS):
            if scope.closed:
                raise Cancelled
            if self.process.poll() is not None:  # A child of its own may be keeping the socket open.
                raise EOFError
        return self.channel.receive()

    def kill(self) -> None:
        """With whatever the function started, which outlives a worker that has died."""
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.process.communicate()
        self.channel.close()

    def fate(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        code = self.process.returncode or 0
        return f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"


class ProcessStage:
    """Each thread that enters borrows a worker, so there are as many as ever ran at once."""

    def __init__(self, call: Call, scope: Scope) -> None:
        self._call, self._scope, self._function = call, scope, pickled(call)
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._lock = threading.RLock()

    def __call__(self, chunk: Chunk) -> Chunk:
        inputs = {name: chunk.columns[name].copy() for name in self._call.inputs}  # Strings may share a large block.
        with self._call.turn or contextlib.nullcontext():
            worker, is_sound = self._borrow(), False
            try:
                columns, count, failure, messages = worker.ask((inputs, chunk.origins.arrays), self._scope)
                is_sound = True
            except (EOFError, OSError):
                if self._scope.closed:
                    raise Cancelled from None
                return chunk.slice(0, 0).with_error(self._death(worker, chunk))
            finally:
                self._give_back(worker, is_sound)
        for message in messages:
            warn(message)
        good = chunk if failure is None else chunk.until(_fault(count, *failure))
        return good.with_columns(good.columns | columns)

    def _borrow(self) -> _Worker:
        with self._lock:
            if self._scope.closed:
                raise Cancelled
            self._busy.add(worker := self._idle.pop() if self._idle else _Worker(self._function))
            return worker

    def _give_back(self, worker: _Worker, is_sound: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if is_sound and not self._scope.closed:
                self._idle.append(worker)
            else:
                worker.close()

    def _death(self, worker: _Worker, chunk: Chunk) -> DataError:
        others = [chunk.origins.describe(row) for row in range(1, min(len(chunk), 5))]
        others += [f"{len(chunk) - 5:,} more"] if len(chunk) > 5 else []
        fact = f"the process that ran {self._call.name} {worker.fate()}, given this record"
        return DataError(
            fact + (f" and {'; '.join(others)}" if others else ""),
            place=chunk.origins.describe(0),
            remedy="It crashed or ran out of memory. To debug it, leave out processes=True and use options(workers=0).",
        )._for_all()

    def close(self) -> None:
        """A busy worker is closed by the thread that has it, once that sees it die."""
        with self._lock:
            for worker in self._busy:
                worker.kill()
            while self._idle:
                self._idle.pop().close()


def _fault(row: int, error: DataError, cause: bytes, trace: str) -> RowError:
    fault = RowError(row, error.fact, field=error.field, remedy=error.remedy)
    fault.skippable = error._skippable
    if trace:
        fault.__cause__ = remote = RuntimeError(f"In the worker process:\n{trace}")
        with contextlib.suppress(Exception):  # Many exceptions cannot be rebuilt.
            fault.__cause__ = pickle.loads(cause)
            fault.__cause__.__cause__ = remote
    return fault
