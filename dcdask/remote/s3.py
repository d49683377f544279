"""S3, through botocore, which finds endpoint, region and credentials as every AWS tool does."""

import contextlib
import copy
import errno
import functools
import os
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dcdask.errors import UsageError
from dcdask.extras import require
from dcdask.remote.base import ANSWER_SECONDS, CONNECT_SECONDS, CONNECTIONS, Facts, Remote

_SETTINGS = ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_DEFAULT_REGION", "AWS_PROFILE"]
_SETTINGS += ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
_SIGNED_SECONDS = 240  # Amazon takes a signed request for five minutes at least
_TRY_AGAIN = {"ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "SlowDown"}
_locks: dict[int, threading.Lock] = {}
_sending = threading.local()


def _client() -> Any:
    """One for each process, since connections do not survive a fork."""
    with _locks.setdefault(os.getpid(), threading.Lock()):
        return _new_client(os.getpid(), *map(os.environ.get, _SETTINGS))


@functools.lru_cache(maxsize=4)
def _new_client(*_: object) -> Any:
    session = require("botocore.session", "s3").Session()
    from botocore import UNSIGNED
    from botocore.config import Config

    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=ANSWER_SECONDS,
        max_pool_connections=CONNECTIONS,
        retries={"total_max_attempts": 1},  # callers retry, for a time rather than a count
        request_checksum_calculation="when_required",  # many servers know none of the newer checksums
        response_checksum_validation="when_required",
        signature_version=None if session.get_credentials() else UNSIGNED,
    )
    client = session.create_client("s3", config=config)
    client.meta.events.register("before-send.s3.GetObject", _add_range)
    return client


@dataclass
class _Get:
    """The GET of one object. botocore takes longer to make a request than a megabyte takes to arrive, so the request
    is kept, and sent again for other ranges: as in a presigned URL, the range is no part of what is signed.
    """

    client: Any
    bucket: str
    key: str
    signed: Any = None

    def __call__(self, span: dict[str, str]) -> tuple[str | None, bytes]:
        """The answer's Content-Range and body."""
        if request := copy.copy(self.signed):
            from botocore.response import StreamingBody

            request.headers = {name: value for name, value in request.headers.items() if name != "Range"} | span
            answer = self.client._endpoint.http_session.send(request)
            body = StreamingBody(answer.raw, answer.headers.get("Content-Length")).read()
            if answer.status_code in (200, 206):
                return answer.headers.get("Content-Range"), body
        self.signed = None  # only botocore can explain a refusal, follow a redirect or renew credentials
        _sending.span = span
        answer = self.client.get_object(Bucket=self.bucket, Key=self.key)
        self.signed = _sending.request
        return answer.get("ContentRange"), answer["Body"].read()


def _add_range(request: Any, **_: object) -> None:
    request.headers.update(_sending.span)
    _sending.request = request


@functools.lru_cache(maxsize=4096)
def _recent_get(client: Any, bucket: str, key: str, period: float) -> _Get:
    return _Get(client, bucket, key)


class S3Object(Remote):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.bucket, _, self.key = url.removeprefix("s3://").partition("/")
        if not re.fullmatch(r"[\w.-]+", self.bucket) or "?" in self.key:
            raise UsageError(
                "An S3 URL is s3://BUCKET/KEY, with no server, password or query. "
                "Give those in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        self.server = f"s3://{self.bucket}"

    @contextlib.contextmanager
    def _asking(self) -> Iterator[Any]:
        errors, transport = require("botocore.exceptions", "s3"), require("urllib3.exceptions", "s3")
        try:
            yield _client()
        except errors.ClientError as error:
            code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
            cause = f"{code}, {error.response['Error'].get('Message')}"
            if code == "NoSuchBucket":
                raise PermissionError(f"there is no bucket '{self.bucket}'") from None
            if code == "InvalidRange":
                raise OSError(errno.ERANGE, cause) from None
            raise self._refusal(503 if code in _TRY_AGAIN else status, cause) from None
        except errors.SSLError as error:
            raise self._tls_failure(error, "AWS_CA_BUNDLE") from None
        except (
            errors.ConnectionError,
            errors.HTTPClientError,
            errors.IncompleteReadError,
            transport.HTTPError,
        ) as error:
            raise self._unreachable(error) from None
        except (errors.BotoCoreError, ValueError) as error:  # a wrong profile, endpoint or region
            raise PermissionError(str(error)) from None
        self._answered()

    def _head(self) -> dict[str, Any]:
        with self._asking() as client:
            return client.head_object(Bucket=self.bucket, Key=self.key)

    def facts(self) -> Facts:
        head = self._head()
        return Facts(head["ContentLength"], head["ETag"], head["LastModified"].timestamp())

    def read(self, start: int, size: int | None) -> bytes:
        span = {"Range": f"bytes={start}-{start + size - 1 if size else ''}"} if start or size else {}
        try:
            with self._asking() as client:
                given, data = _recent_get(client, self.bucket, self.key, time.monotonic() // _SIGNED_SECONDS)(span)
        except OSError as error:
            if error.errno != errno.ERANGE:
                raise
            return b""
        self._check_range(given or "bytes 0-", start)
        return data[:size]

    def put(self, data: bytes) -> None:
        with self._asking() as client:
            client.put_object(Bucket=self.bucket, Key=self.key, Body=data)

    def put_new(self, data: bytes, writer: str) -> bool:
        """Whether the server took the data, which it must not if the object exists."""
        with contextlib.suppress(FileExistsError), self._asking() as client:
            client.put_object(Bucket=self.bucket, Key=self.key, Body=data, IfNoneMatch="*", Metadata={"writer": writer})
            return True
        return False

    def writer(self) -> str | None:
        return {name.lower(): value for name, value in self._head()["Metadata"].items()}.get("writer")

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._asking() as client:
            client.delete_object(Bucket=self.bucket, Key=self.key)

    def contents(self, recursive: bool) -> dict[str, int]:
        """The size of each file in this folder, by its path there. Unless `recursive`, folders too, as `name/`."""
        prefix = self.key.rstrip("/") + "/" if self.key else ""
        found: dict[str, int] = {}
        more = {} if recursive else {"Delimiter": "/"}
        with self._asking() as client:
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix, **more):
                found |= {each["Key"]: each["Size"] for each in page.get("Contents", ()) if each["Key"][-1] != "/"}
                found |= {each["Prefix"]: 0 for each in page.get("CommonPrefixes", ())}
        return {key.removeprefix(prefix): size for key, size in found.items()}

    def files(self, depth: int | None) -> Iterator[str]:
        return (path for path in self.contents(recursive=depth != 1) if not path.endswith("/"))
