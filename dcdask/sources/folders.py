"""Paths as users write them, the files in a folder, and what their names say."""

import os
import re
import string
from collections.abc import Iterable

from dcdask.errors import DataError
from dcdask.sources import access

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "t10k": "test"}
_SPLITS |= dict.fromkeys(["val", "valid", "validation"], "val")


def resolved(item: str, base: str) -> str:
    """A URL as it is; a path made absolute, from the folder `base`."""
    item = item.removeprefix("file://")
    return item if access.is_url(item) else os.path.abspath(os.path.join(base, os.path.expanduser(item)))


def files_under(folder: str) -> list[str]:
    """Every file that is not hidden, at any depth, sorted by name."""

    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot list the folder {error.filename}: {error.strerror}. Check its permissions.")

    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [f for f in folders if f[0] != "." and os.path.realpath(os.path.join(parent, f)) not in seen]
        found += [f"{parent}/{name}" for name in names if name[0] != "."]
    return sorted(found, key=lambda path: path.split("/"))


def split_among(words: Iterable[str]) -> dict[str, str]:
    """The column `file_split`, if the words name one split: train, val or test."""
    bare = (word.lower().rstrip(string.digits) for word in words)  # as in train2017
    named = {_SPLITS[word] for word in bare if word in _SPLITS}
    return {"file_split": named.pop()} if len(named) == 1 else {}


def split_in_name(path: str) -> dict[str, str]:
    """The same for the name of a file or folder, such as `rats_test.txt`."""
    return split_among(re.split(r"[\W_]+", os.path.basename(access.redacted(path))))
