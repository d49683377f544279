"""What each service provides."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from dcdask import limits
from dcdask.retry import LastingOutageError

A = TypeVar("A")
R = TypeVar("R")
CONNECT_SECONDS = 10
ANSWER_SECONDS = 60
CONNECTIONS = 64
_AT_ONCE = 8
_outages: dict[str, tuple[float, float]] = {}  # by server: its first and latest failure since it last answered


@dataclass(frozen=True)
class Facts:
    size: int
    tag: str  # changes with the content
    modified: float | None
    has_ranges: bool = True


class Remote(ABC):
    """A file or folder on a server. Each call tries once, and raises an OSError of the kind that a disk would."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.server = re.split("[/?]", url)[2].rpartition("@")[2]

    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def read(self, start: int, size: int) -> bytes:
        """Fewer than `size` bytes only if the file ends there."""

    def files(self, depth: int | None) -> Iterator[str] | None:
        """The paths within this folder, at most `depth` names long. None if the service has no folders."""
        return None

    def close(self) -> None:  # noqa: B027
        pass

    def _answered(self) -> None:
        _outages.pop(self.server, None)

    def _unreachable(self, cause: object) -> ConnectionError:
        """Once a server has been waited for in vain, the thousands of other files on it fail without that wait."""
        now, patience = time.monotonic(), limits.retry_seconds()
        first, latest = _outages.get(self.server, (now, now))
        first = first if now - latest < 2 * ANSWER_SECONDS else now
        _outages[self.server] = first, now
        return (LastingOutageError if now - first > patience else ConnectionError)(f"{self.server}: {cause}")

    def _refusal(self, status: int, cause: str) -> OSError:
        """The error for an HTTP status."""
        if status in (408, 429, 500, 502, 503, 504):
            return self._unreachable(cause)
        self._answered()
        kinds = {404: FileNotFoundError, 410: FileNotFoundError, 412: FileExistsError}
        return kinds.get(status, PermissionError)(f"{self.server}: {cause}")

    def _tls_failure(self, error: Exception, variable: str) -> OSError:
        """The libraries report a connection that was cut as they do a wrong certificate."""
        if "EOF occurred" in str(error):
            return self._unreachable("it closed the connection")
        return PermissionError(f"{self.server}: TLS failed; {variable} names whom to trust")

    def _check_range(self, content_range: str, start: int) -> None:
        if not content_range.startswith(f"bytes {start}-"):
            raise self._unreachable("it answered with other bytes than those asked for")


def together(request: Callable[[A], R], items: Sequence[A]) -> list[R]:
    """Several requests at once."""
    if len(items) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(_AT_ONCE, "dcdask-remote") as pool:
        return list(pool.map(request, items))
