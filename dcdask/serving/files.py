"""Output files, which appear whole or not at all."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from dcdask.errors import RunError, UsageError

Location = str | os.PathLike[str]


def local_path(location: Location) -> Path:
    if "://" in os.fspath(location):
        raise UsageError("The output cannot be a URL. Give a path on a local or mounted file system.")
    return Path(os.path.abspath(os.path.expanduser(location)))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once it is complete and durable."""
    draft = path.with_name(f".draft-{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. Check the path, free space and permissions, "
            "then run again."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
