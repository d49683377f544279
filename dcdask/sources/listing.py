"""From what a user lists (files, folders, globs, URLs, text lists, data in memory) to the sources of a run."""

import glob
import os
import pkgutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dcdask.errors import DataError, PipelineError, UsageError, listing, read_text, warn
from dcdask.pipeline.source import FileChoice, Source
from dcdask.sources import access
from dcdask.sources.choosing import chosen
from dcdask.sources.folders import files_under, resolved, split_in_name
from dcdask.sources.listed import Listed
from dcdask.sources.moves import MemberIds, exists, followed, successors
from dcdask.sources.packs import is_packed, packed, repacked
from dcdask.sources.table import FORMATS, format_by_name, format_of, has_ending

Files = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]  # or a DataFrame or an array
_EVENT_FORMATS = {"root", "parquet"}  # tables and plots that lie beside such files are rarely meant


def list_files(files: Files, source: Source) -> list[Listed]:
    """The sources for a new store."""
    return arranged(find_files(files, source), source)


def find_files(files: Files, source: Source) -> list[Listed]:
    """Absolute paths and URLs, in the order given. A file that does not exist stays in the list."""
    search, found = _Search(source), list[Listed]()
    several = isinstance(files, Iterable) and not isinstance(files, str) and not _is_data(files)
    if isinstance(files, set | frozenset):  # its order differs from run to run
        files = sorted(files, key=str)
    for item in files if several else [files]:  # type: ignore[union-attr]
        if isinstance(item, str | os.PathLike):
            found += search.expand(os.fspath(item), os.getcwd(), ())
        else:
            found += pkgutil.resolve_name("dcdask.sources.memory:pieces_of")(item)
    if not found:
        raise UsageError("The list of files is empty. Give files, folders, globs, URLs or a .txt list of them.")
    companions = {file for path in found for file in path.companions.values() if file != path}
    found = [path for path in found if path.companions or path not in companions]
    _check_keys(source, found)
    _refuse_mixed(found)
    return found


def _is_data(files: Any) -> bool:
    """Whether it is a table or an array, not a collection of paths or of tables."""
    holds_text = getattr(getattr(files, "dtype", None), "kind", "") in ("U", "O", "T")
    return isinstance(files, Mapping) or hasattr(files, "columns") or (hasattr(files, "ndim") and not holds_text)


def _check_keys(source: Source, found: Sequence[Listed]) -> None:
    given = source.own_keys() - (set() if source.format else {"tree"})  # ROOT files may have Parquet twins
    if not given or any(path.in_memory for path in found):
        return
    kinds = {format_of("", source)} if source.format else set(filter(None, map(format_by_name, found)))
    for key in sorted(given.difference(*(FORMATS[kind].table_class().keys for kind in kinds))):
        owners = [name for name, kind in FORMATS.items() if key in kind.table_class().keys]
        raise PipelineError(f"source.{key}: it is for the format {listing(owners)}. Set `source.format`, or remove it.")


def _refuse_mixed(found: Sequence[Listed]) -> None:
    """Class numbers among names would be sorted as text, and so renumbered."""
    first: dict[tuple[str, bool], Listed] = {}
    for path in found:
        for name, value in path.values.items():
            first.setdefault((name, isinstance(value, str)), path)
    for (name, is_text), text in first.items():
        if is_text and (number := first.get((name, False))):
            raise DataError(
                f"{text.place or text.name} has the class {text.values[name]!r}, and {number.place or number.name} "
                f"the number {number.values[name]}. Give all classes as names, or all as numbers."
            )


def arranged(found: Sequence[Listed], source: Source) -> list[Listed]:
    """The files that `source.files` chooses, with small ones in packs."""
    files, _ = chosen(found, source)
    return packed(files, source)


@dataclass(frozen=True)
class Holding:
    """What a store has already."""

    sources: Sequence[Listed]
    is_kept: bool  # also where the list does not name it
    choice: FileChoice | None  # its `source.files`
    member_ids: MemberIds


@dataclass(frozen=True)
class Arrangement:
    sources: list[tuple[Listed, str]]  # each with the name that the store would know it by
    others: dict[str, Listed]  # the store's sources of which nothing is listed
    dropped: list[str]  # the members that packs in `sources` lost


def rearranged(found: Sequence[Listed], source: Source, holding: Holding) -> Arrangement:
    """As `arranged`, but packs and random choices stay as the store has them, also in a folder that was moved."""
    sources = followed(holding.sources, found, holding.member_ids) if holding.is_kept else holding.sources
    held = [member for each in sources for member in each.members or [each]]
    names, known = {path.name for path in found}, set(held)
    unlisted = [path for path in held if path not in names]
    new = [path for path in found if path.name not in known] if source.files or is_packed(source) else []
    moved = successors(unlisted, new)
    moved = {old: now for old, now in moved.items() if not (holding.is_kept and exists(Listed(old)))}
    earlier = [*held, *(Listed(moved[path], values=path.values) for path in unlisted if path in moved)]
    files, unlisted = chosen(found, source, unlisted if holding.is_kept else [], earlier, holding.choice)
    current, listed = {path.name: path for path in [*held, *unlisted, *files]}, {path.name for path in files}
    others, packs, dropped = {}, [], []
    for each in sources:
        members = [current[member] for member in each.members]
        if listed.isdisjoint(each.members or [each]):
            others[each.name] = Listed(each, members=members) if members else current[each]
            if members and all(member in moved and moved[member].name in listed for member in members):
                packs.append(([current[moved[member].name] for member in members], ""))  # so that its content matches
        elif members:
            packs.append(([member for member in members if holding.is_kept or member.name in listed], each.name))
            dropped += [member.name for member in members if member.name not in listed]
    return Arrangement(repacked(files, source, packs), others, dropped)


class _Search:
    def __init__(self, source: Source) -> None:
        self.source, self.wanted = source, format_of("", source) if source.format else None

    def expand(self, item: str, base: str, lists: tuple[str, ...]) -> Iterator[Listed]:
        path = resolved(item, base)
        if not access.is_url(path) and glob.has_magic(item) and not os.path.lexists(path):
            matches = sorted(glob.glob(os.path.expanduser(item), root_dir=base, recursive=True))
            if not matches:
                raise DataError(f"No file matches {path}. Check the pattern.")
            for match in matches:
                yield from self.expand(match, base, lists)
        elif (found := self._found(path)) is not None:
            yield from found
        elif access.is_url(path) or os.path.isdir(path):
            for each in access.expand(path, self._fits) if access.is_url(path) else self._in_folder(path):
                yield from (each != path and self._found(each)) or [Listed(each)]
        elif path.lower().endswith(".txt"):
            yield from self._in_list(path, lists)
        else:
            yield Listed(path)

    def _found(self, path: str) -> list[Listed] | None:
        kind = self.wanted or format_by_name(path)
        return FORMATS[kind].find(path, self.source) if kind else None

    def _fits(self, name: str) -> bool:
        return has_ending(name, FORMATS[self.wanted].endings) if self.wanted else bool(format_by_name(name))

    def _in_list(self, path: str, lists: tuple[str, ...]) -> Iterator[Listed]:
        if os.path.realpath(path) in lists:
            raise UsageError(f"The list {path} includes itself. Remove that line.")
        split = split_in_name(path) if self.source.files and self.source.files.hold_out else {}
        for line in map(str.strip, read_text(Path(path), "list of files").splitlines()):
            if line and not line.startswith("#"):
                bare = line[1:-1] if line[0] == line[-1] and line[0] in "\"'" else line
                for each in self.expand(bare, os.path.dirname(path), (*lists, os.path.realpath(path))):
                    yield each.with_defaults(split)

    def _in_folder(self, folder: str) -> list[str]:
        found = [path for path in files_under(folder) if self._fits(path)]
        if not found:
            endings = (end for name, kind in FORMATS.items() if self.wanted in (None, name) for end in kind.endings)
            raise DataError(
                f"The folder {folder} holds no file ending in {listing(dict.fromkeys(endings), 20)}. "
                "Name the files themselves, or set `source.format`."
            )
        events = [path for path in found if format_by_name(path) in _EVENT_FORMATS]
        if events and (others := [path for path in found if format_by_name(path) not in _EVENT_FORMATS]):
            warn(f"Left out {listing(others, 3)}, beside the ROOT or Parquet files. To convert them, name them.")
        return events or found
