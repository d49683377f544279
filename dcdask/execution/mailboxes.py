"""Large results from workers on this machine, through shared memory. Dask's sockets cost more than reading the rows.

A mailbox is a file without a name, so none outlasts its process. A worker that cannot open it answers as usual.
"""

import contextlib
import fcntl
import mmap
import os
import pickle
import sys
import uuid
import weakref
from dataclasses import dataclass
from typing import Any

import cloudpickle

_LEAST_BYTES = 2**18
_MOST_OPEN = 256  # a mailbox takes a file descriptor, and so does a result for as long as its arrays live
_ALIGNMENT = 64
_open: weakref.WeakSet[object] = weakref.WeakSet()


@dataclass(frozen=True)
class _Posted:
    """A result whose arrays lie in the mailbox."""

    pickled: bytes
    spans: list[slice]


@dataclass(frozen=True)
class Address:
    path: str
    name: str  # on another machine, or later, the path leads to some other file

    def post(self, result: Any) -> Any:
        """What the worker returns in place of the result."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, found := os.open(self.path, os.O_PATH))
            if self.name in os.readlink(own := f"/proc/self/fd/{found}"):
                return _write(stack.enter_context(open(own, "r+b")), result)
        return result


def _write(file: Any, result: Any) -> Any:
    buffers: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(result, protocol=5, buffer_callback=buffers.append)
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Dask may run a task twice: only the first attempt writes
    if file.seek(0, os.SEEK_END) or sum(buffer.raw().nbytes for buffer in buffers) < _LEAST_BYTES:
        return result
    spans = []
    for buffer in buffers:
        start = file.tell() + file.write(bytes(-file.tell() % _ALIGNMENT))
        spans.append(slice(start, start + file.write(buffer.raw())))
    return _Posted(pickled, spans)


class Mailbox:
    """For the result of one task."""

    def __init__(self) -> None:
        self.address: Address | None = None
        if sys.platform == "linux" and hasattr(os, "memfd_create") and len(_open) < _MOST_OPEN:
            self._descriptor = os.memfd_create(name := f"dcdask-{uuid.uuid4().hex}")
            self.address = Address(f"/proc/{os.getpid()}/fd/{self._descriptor}", name)
            weakref.finalize(self, os.close, self._descriptor)
            _open.add(self)

    def collect(self, answer: Any) -> Any:
        if not isinstance(answer, _Posted):
            return answer
        _open.add(memory := mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY))
        return pickle.loads(answer.pickled, buffers=[memoryview(memory)[span] for span in answer.spans])
