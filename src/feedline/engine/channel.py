"""Messages between two processes that take turns. Arrays go through shared memory, and the rest through a socket."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from multiprocessing.connection import Connection, Pipe
from typing import Any

from feedline.core import _native


def _nameless_memory() -> int:
    """The system frees it with its last descriptor, so not even a killed process leaves it behind."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("feedline")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Channel:
    def __init__(self, socket: int, memory: int) -> None:
        self.descriptors = socket, memory
        self._socket, self._memory = Connection(socket), io.FileIO(memory, "r+")

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        memory, (one, other) = _nameless_memory(), Pipe()
        with one, other:
            return cls(os.dup(one.fileno()), memory), cls(os.dup(other.fileno()), os.dup(memory))

    def send(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(message, 5, buffer_callback=buffers.append)
        self._memory.seek(0)
        for view in (buffer.raw() for buffer in buffers):
            while view:
                view = view[self._memory.write(view) :]
        self._socket.send((head, [len(buffer.raw()) for buffer in buffers]))

    def poll(self, seconds: float) -> bool:
        return self._socket.poll(seconds)

    def receive(self) -> Any:
        head, sizes = self._socket.recv()
        buffers = [_native.empty(size) for size in sizes]
        self._memory.seek(0)
        for view in (buffer.data for buffer in buffers):
            while view:
                view = view[self._memory.readinto(view) :]
        return pickle.loads(head, buffers=buffers)

    def close(self) -> None:
        self._socket.close()
        self._memory.close()
