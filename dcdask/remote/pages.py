"""Reading a remote file in few, large requests."""

import io
import tempfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from dcdask.remote.base import Facts, Remote, together
from dcdask.remote.cache import configured_cache
from dcdask.remote.http import HttpFile

PAGE = 2**19
_REQUEST_PAGES = 32
_HELD_PAGES = 256


def pages_of(start: int, stop: int) -> range:
    return range(start // PAGE, -(-stop // PAGE)) if start < stop else range(0)


def fetch(remote: Remote, facts: Facts, numbers: Iterable[int]) -> dict[int, bytes]:
    """These pages: from the cache if there is one, and neighbours in one request."""
    cache, name = configured_cache(), f"{remote.url} {facts.size} {facts.tag} "
    numbers = sorted(numbers)
    pages = {number: page for number in numbers if cache and (page := cache.get(name + str(number)))}

    def download(run: range) -> None:
        size = min(run.stop * PAGE, facts.size) - run.start * PAGE
        data = remote.read(run.start * PAGE, size)
        if len(data) != size:
            raise ConnectionError(f"{remote.server} gave {len(data):,} bytes in place of {size:,}")
        for at, number in enumerate(run):
            pages[number] = data[at * PAGE : (at + 1) * PAGE]
            if cache:
                cache.put(name + str(number), pages[number])

    together(download, list(_runs(number for number in numbers if number not in pages)))
    return pages


def _runs(numbers: Iterable[int]) -> Iterator[range]:
    run = range(0)
    for number in numbers:
        if run and (number != run.stop or len(run) == _REQUEST_PAGES):
            yield run
            run = range(0)
        run = range(run.start if run else number, number + 1)
    if run:
        yield run


class RemoteFile(io.RawIOBase):
    """It holds the pages used last, and reads further and further ahead while it is read in order."""

    def __init__(self, remote: Remote, facts: Facts) -> None:
        self._remote, self._facts = remote, facts
        self._pages: OrderedDict[int, bytes] = OrderedDict()
        self._position = 0
        self._latest = range(-1, -1)  # the pages that the last miss fetched

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._facts.size)[whence]
        if position < 0:
            raise OSError("a place before the start of the file was asked for")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        needed = pages_of(self._position, min(self._position + len(out), self._facts.size))
        if not needed or not out:
            return 0
        number, skip = divmod(self._position, PAGE)
        if number not in self._pages:
            ahead = 2 * len(self._latest) if number == self._latest.stop else 1
            self._latest = range(number, number + min(max(ahead, len(needed)), _REQUEST_PAGES))
            self._hold(self._latest)
        self._pages.move_to_end(number)
        piece = memoryview(self._pages[number])[skip : skip + len(out)]
        out[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def announce(self, spans: Iterable[tuple[int, int]]) -> None:
        size = self._facts.size
        self._hold(sorted({n for start, stop in spans for n in pages_of(max(start, 0), min(stop, size))})[:_HELD_PAGES])

    def _hold(self, numbers: Iterable[int]) -> None:
        missing = []
        for number in numbers:
            if number in self._pages:
                self._pages.move_to_end(number)
            elif number * PAGE < self._facts.size:
                missing.append(number)
        while len(self._pages) + len(missing) > _HELD_PAGES:
            self._pages.popitem(last=False)
        self._pages |= fetch(self._remote, self._facts, missing)

    def close(self) -> None:
        self._pages.clear()
        self._remote.close()
        super().close()


def open_remote(remote: Remote) -> BinaryIO:
    facts = remote.facts()
    if isinstance(remote, HttpFile) and not facts.has_ranges:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        remote.copy_to(copy)
        copy.seek(0)
        return copy
    return io.BufferedReader(RemoteFile(remote, facts))
