"""Saving a text that the user will edit, without losing one that they have."""

import os
from collections.abc import Iterable
from pathlib import Path

from dcdask.errors import UsageError


def write_new(output: str | os.PathLike[str], text: str, force: bool, made_from: Iterable[str | Path]) -> None:
    path = Path(output).expanduser()
    try:
        if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in made_from):
            raise UsageError(f"The output {path} is the input. Choose another name.")
        if path.is_file() and not force and path.read_bytes() != text.encode():
            raise UsageError(f"{path} exists. Choose another name, or give --force to replace it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another output.") from None
