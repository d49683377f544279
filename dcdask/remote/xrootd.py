"""XRootD, through its own client, which finds proxies, tokens and Kerberos tickets."""

import functools
import threading
from collections.abc import Iterator
from typing import Any

from dcdask.extras import require
from dcdask.remote.base import ANSWER_SECONDS, CONNECT_SECONDS, Facts, Remote

# By itself the client blocks for 10 minutes on a closed port, and then shuns that server for half an hour.
# An XRD_* variable of the same name takes precedence.
_PATIENCE = {
    "ConnectionWindow": CONNECT_SECONDS,
    "ConnectionRetry": 1,
    "StreamErrorWindow": 0,
    "RequestTimeout": 5 * ANSWER_SECONDS,  # a redirector may ask it to wait while a copy is found
    "TimeoutResolution": 1,
}
_SERVER_SAID = 400
_NOT_FOUND = 3011
_SERVER_PASSING = {3005, 3007, 3008, 3012, 3014, 3024, 3034, 3035}  # disk, memory, no server, overload, time-outs
_CLIENT_PASSING = {1, 3, *range(101, 110), 202, 206, 207}  # retry, a file in a failed state, sockets, time-outs


@functools.cache
def _client() -> Any:
    client = require("XRootD.client", "xrootd")
    for name, value in _PATIENCE.items():
        client.EnvPutInt(name, value)
    return client


class XRootDFile(Remote):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._file: Any = None
        self._lock = threading.Lock()
        scheme, _, authority, path = f"{url}/".split("/", 3)
        self._root, self._path = f"{scheme}//{authority}", path[:-1]

    def _checked(self, answer: tuple[Any, Any]) -> Any:
        status, result = answer
        said = status.errno if status.code == _SERVER_SAID else None
        if not status.ok and (status.code in _CLIENT_PASSING or said in _SERVER_PASSING):
            raise self._unreachable(status.message.strip())
        self._answered()
        if not status.ok:
            cause = status.message.strip().replace(self._path.partition("?")[2] or "\0", "")
            raise (FileNotFoundError if said == _NOT_FOUND else PermissionError)(f"{self.server}: {cause}")
        return result

    def facts(self) -> Facts:
        found = self._checked(_client().FileSystem(self._root).stat(self._path))
        return Facts(found.size, str(found.modtime), found.modtime)

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            if self._file is None:
                file = _client().File()
                self._checked(file.open(self.url))
                self._file = file
        return self._checked(self._file.read(start, size))

    def files(self, depth: int | None) -> Iterator[str]:
        client, (path, mark, query) = _client(), self._path.partition("?")
        system, folders = client.FileSystem(self._root), [""]
        while folders:
            folder = folders.pop()
            place = f"{path.rstrip('/')}/{folder}{mark}{query}"
            for entry in self._checked(system.dirlist(place, client.flags.DirListFlags.STAT)):
                if not entry.statinfo.flags & client.flags.StatInfoFlags.IS_DIR:
                    yield folder + entry.name
                elif depth is None or folder.count("/") + 1 < depth:
                    folders.append(f"{folder}{entry.name}/")

    def close(self) -> None:
        if self._file is not None:
            self._file.close(timeout=CONNECT_SECONDS)
            self._file = None
