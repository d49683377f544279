"""Small files in which a changed byte is an error: sealed JSON, and files pinned by a digest."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from dcdask.columns import Array
from dcdask.errors import DamagedStoreError
from dcdask.hashing import digest
from dcdask.store.storage import Storage

_HEAD = b'{"checksum": "'
_BODY = len(_HEAD) + 32


def strict_json(data: Any) -> bytes:
    return json.dumps(data, allow_nan=False).encode()


def seal(data: Mapping[str, Any]) -> bytes:
    """JSON whose first member is the digest of all the bytes that follow that digest."""
    body = b'", ' + strict_json(data)[1:] + b"\n"
    return _HEAD + digest(body).encode() + body


def damaged(storage: Storage, key: str, cause: str) -> DamagedStoreError:
    return DamagedStoreError(f"{storage.url}/{key} {cause}.")


def read_sealed(storage: Storage, key: str) -> dict[str, Any]:
    data = storage.read(key)
    if data[:_BODY] != _HEAD + digest(data[_BODY:]).encode():
        raise damaged(storage, key, "does not match its checksum")
    content: dict[str, Any] = json.loads(data)
    del content["checksum"]
    return content


def read_pinned(storage: Storage, key: str, expected: str) -> bytes:
    try:
        data = storage.read(key)
    except FileNotFoundError:
        raise damaged(storage, key, "is missing") from None
    if digest(data) != expected:
        raise damaged(storage, key, "does not match its checksum")
    return data


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    """A .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(data: bytes) -> dict[str, Array]:
    with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
        return dict(arrays)
