"""HTTP and HTTPS, through requests, which honours proxy variables, .netrc and REQUESTS_CA_BUNDLE."""

import contextlib
import email.utils
import functools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from dcdask.extras import require
from dcdask.hashing import digest
from dcdask.remote.base import ANSWER_SECONDS, CONNECT_SECONDS, CONNECTIONS, Facts, Remote

_HEAD_BYTES = 4096


@functools.lru_cache(maxsize=1)
def _session(process: int) -> Any:
    requests = require("requests", "http")
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
    return session


class HttpFile(Remote):
    @contextlib.contextmanager
    def _get(self, span: str | None) -> Iterator[Any]:
        """Only the kind of an error is passed on: its text holds the URL's query, and so its token."""
        errors = require("requests", "http").exceptions
        headers = {"Accept-Encoding": "identity", "Range": span and f"bytes={span}"}
        try:
            with _session(os.getpid()).get(
                self.url, headers=headers, stream=True, timeout=(CONNECT_SECONDS, ANSWER_SECONDS)
            ) as answer:
                if answer.status_code not in (200, 206, 416):
                    raise self._refusal(answer.status_code, f"{answer.status_code} {answer.reason}")
                yield answer
        except errors.SSLError as error:
            raise self._tls_failure(error, "REQUESTS_CA_BUNDLE") from None
        except (errors.ConnectionError, errors.Timeout, errors.ChunkedEncodingError) as error:
            raise self._unreachable(type(error).__name__) from None
        except errors.RequestException as error:
            raise PermissionError(f"{self.server}: {type(error).__name__}") from None
        self._answered()

    def facts(self) -> Facts:
        """From a GET, since signed URLs allow no HEAD. The first bytes tell of changes where headers do not."""
        with self._get(f"0-{_HEAD_BYTES - 1}") as answer:
            headers, has_ranges = answer.headers, answer.status_code == 206
            if answer.status_code == 416:
                return Facts(0, "", None)
            head = answer.content if has_ranges else next(answer.iter_content(_HEAD_BYTES), b"")
        size = headers.get("Content-Range" if has_ranges else "Content-Length", "").rpartition("/")[2]
        if not size.isdecimal():
            raise PermissionError(f"{self.server} does not tell the file's size, so download the file first")
        modified = email.utils.parsedate_tz(headers.get("Last-Modified", ""))
        tag = " ".join([headers.get("ETag", ""), headers.get("Last-Modified", ""), digest(head)])
        return Facts(int(size), tag, email.utils.mktime_tz(modified) if modified else None, has_ranges)

    def read(self, start: int, size: int) -> bytes:
        with self._get(f"{start}-{start + size - 1}") as answer:
            if answer.status_code == 416:
                return b""
            self._check_range(answer.headers.get("Content-Range", ""), start)
            return b"".join(answer.iter_content(2**20))

    def copy_to(self, file: BinaryIO) -> None:
        with self._get(None) as answer:
            file.writelines(answer.iter_content(2**20))
