"""From what a user lists (files, folders, globs, URLs, text lists) to the paths of source files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from dcdask.errors import DataError, UsageError, read_text
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.table import FORMATS, format_by_name, format_of

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def list_files(files: Files, source: Source) -> list[str]:
    """Absolute paths and URLs, in the order given. A file that does not exist stays in the list."""
    wanted = format_of("", source) if source.format else None
    items = [files] if isinstance(files, str | os.PathLike) else files
    paths = [path for item in items for path in _expand(os.fspath(item), os.getcwd(), wanted, ())]
    if not paths:
        raise UsageError("The list of files is empty. Give files, folders, globs, URLs or a .txt list of them.")
    return paths


def _expand(item: str, base: str, wanted: str | None, lists: tuple[str, ...]) -> Iterator[str]:
    item = item.removeprefix("file://")
    if access.is_url(item):
        yield item
        return
    path = os.path.abspath(os.path.join(base, os.path.expanduser(item)))
    if os.path.isdir(path):
        yield from _in_folder(path, wanted)
    elif glob.has_magic(item) and not os.path.lexists(path):
        matches = sorted(glob.glob(os.path.expanduser(item), root_dir=base, recursive=True))
        if not matches:
            raise DataError(f"No file matches {path}. Check the pattern.")
        for match in matches:
            yield from _expand(match, base, wanted, lists)
    elif path.lower().endswith(".txt"):
        yield from _in_list(path, wanted, lists)
    else:
        yield path


def _in_list(path: str, wanted: str | None, lists: tuple[str, ...]) -> Iterator[str]:
    if os.path.realpath(path) in lists:
        raise UsageError(f"The list {path} includes itself. Remove that line.")
    for line in map(str.strip, read_text(Path(path), "list of files").splitlines()):
        if line and not line.startswith("#"):
            bare = line[1:-1] if line[0] == line[-1] and line[0] in "\"'" else line
            yield from _expand(bare, os.path.dirname(path), wanted, (*lists, os.path.realpath(path)))


def _in_folder(folder: str, wanted: str | None) -> list[str]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot list the folder {error.filename}: {error.strerror}. Check its permissions.")

    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [f for f in folders if f[0] != "." and os.path.realpath(os.path.join(parent, f)) not in seen]
        kinds = {name: format_by_name(name) for name in names if name[0] != "."}
        found += [os.path.join(parent, name) for name, kind in kinds.items() if kind and wanted in (None, kind)]
    if not found:
        endings = [ending for name, (_, endings) in FORMATS.items() if wanted in (None, name) for ending in endings]
        raise DataError(f"The folder {folder} holds no file ending in {', '.join(endings)}. Name the files themselves.")
    return sorted(found, key=lambda path: path.split("/"))
