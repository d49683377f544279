"""S3, through botocore, which finds endpoint, region and credentials as every AWS tool does."""

import contextlib
import errno
import functools
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

from dcdask.errors import UsageError
from dcdask.extras import require
from dcdask.remote.base import ANSWER_SECONDS, CONNECT_SECONDS, CONNECTIONS, Facts, Remote

_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_TRY_AGAIN = {"ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "SlowDown"}
_locks: dict[int, threading.Lock] = {}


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
    return session.create_client("s3", config=config)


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
        errors = require("botocore.exceptions", "s3")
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
            raise PermissionError(str(error)) from None
        except (errors.ConnectionError, errors.HTTPClientError, errors.IncompleteReadError) as error:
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
                return client.get_object(Bucket=self.bucket, Key=self.key, **span)["Body"].read()[:size]
        except OSError as error:
            if error.errno != errno.ERANGE:
                raise
            return b""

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
