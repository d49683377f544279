"""Small files in which a changed byte is an error: sealed JSON, and files pinned by a digest.

Anyone can compute a checksum, so what passes one is still checked for its form before it is used.
"""

import contextlib
import functools
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from dcdask.columns import Array
from dcdask.errors import DamagedStoreError, DcdaskError
from dcdask.hashing import digest
from dcdask.store.storage import Storage

T = TypeVar("T")
Hex = Annotated[str, Field(pattern="^[0-9a-f]{1,64}$")]  # safe in a key
Count = Annotated[int, Field(ge=0, lt=2**63)]
_HEAD = b'{"checksum": "'
_BODY = len(_HEAD) + 32
_adapter = functools.cache(TypeAdapter)


def strict_json(data: Any) -> bytes:
    return json.dumps(data, allow_nan=False).encode()


def seal(data: Mapping[str, Any]) -> bytes:
    """JSON whose first member is the digest of all the bytes that follow that digest."""
    body = b'", ' + strict_json(data)[1:] + b"\n"
    return _HEAD + digest(body).encode() + body


def damaged(storage: Storage, key: str, cause: str) -> DamagedStoreError:
    return DamagedStoreError(f"{storage.url}/{key} {cause}.")


@contextlib.contextmanager
def decoding(storage: Storage, key: str) -> Iterator[None]:
    """Around code that makes sense of a file's content: whatever it trips over is that file's fault."""
    try:
        yield
    except (DcdaskError, OSError, MemoryError, ImportError):
        raise
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise damaged(storage, key, f"is not as dcdask writes it ({place[:200]}: {first['msg']})") from None
    except Exception as error:
        raise damaged(storage, key, f"is not as dcdask writes it ({type(error).__name__}: {error!s:.200})") from error


def demand(condition: object, what: str) -> None:
    """For use under `decoding`."""
    if not condition:
        raise ValueError(f"expected {what}")


def from_json(kind: type[T], data: bytes) -> T:
    """Strict JSON as a dataclass or TypedDict. Members that `kind` lacks are ignored."""
    content = json.loads(data, parse_constant=lambda name: demand(False, f"a number for {name}"))
    return _adapter(kind).validate_python(content)  # type: ignore[arg-type]


def read_sealed(storage: Storage, key: str, kind: type[T]) -> T:
    data = storage.read(key)
    if data[:_BODY] != _HEAD + digest(data[_BODY:]).encode():
        raise damaged(storage, key, "does not match its checksum")
    with decoding(storage, key):
        return from_json(kind, data)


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


def read_arrays(storage: Storage, key: str, expected: str) -> dict[str, Array]:
    """A pinned .npz file. It takes no more memory than its own size, whatever it declares."""
    data, arrays = read_pinned(storage, key, expected), {}
    with decoding(storage, key), zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        demand(all(member.compress_type == zipfile.ZIP_STORED for member in members), "no compression")
        demand(sum(member.compress_size for member in members) <= len(data), "members that do not overlap")
        for member in members:
            demand(member.header_offset >= 0, "members within the file")
            content = io.BytesIO(archive.read(member))
            np.lib.format.read_magic(content)
            shape, fortran, dtype = np.lib.format.read_array_header_1_0(content)
            demand(dtype.kind in "biufU", "numbers or text")
            values = np.frombuffer(bytearray(content.read()), dtype).reshape(shape, order="F" if fortran else "C")
            arrays[member.filename.removesuffix(".npy")] = values
    return arrays
