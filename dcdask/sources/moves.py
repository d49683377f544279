"""Recognising a store's files at other paths, before any is converted."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from dcdask.errors import DataError
from dcdask.hashing import text_word
from dcdask.sources import access
from dcdask.sources.listed import Listed
from dcdask.sources.table import content_digest

MemberIds = Callable[[str], Mapping[str, int]]  # for a stored pack: the `source_id` of each member that gave a row


def followed(stored: Sequence[Listed], found: Sequence[Listed], ids_of: MemberIds) -> list[Listed]:
    """The stored sources, with the members of moved packs at their new paths. A pack keeps its name.

    A pack has moved if most of its members are found again, with their names and content, and are gone from their
    old place. Where neither keeping it nor following it is safe, that is an error.
    """
    held, names = {member.name for pack in stored for member in pack.members}, {file.name for file in found}
    new = [file for file in found if file.name not in held] if held else []
    by_name, moving = _by_end(new, 1), {}
    by_id = functools.cache(lambda name: {_id_if_readable(file): file for file in by_name.get(name, [])})
    for pack in stored:
        if not names.isdisjoint(pack.members) or not any(_end(old, 1) in by_name for old in pack.members):
            continue
        ids = ids_of(pack.name)
        twins = {old: twin for old in pack.members if (twin := by_id(_end(old, 1)).get(ids.get(old.name, -1)))}
        if 2 * len(twins) <= len(ids):
            copies = Counter(ids.values())  # a blank image may well recur under the same name
            for old in (old for old in twins if copies[ids[old.name]] == 1 and not exists(old)):
                raise _partly_moved(old, twins[old])
        elif exists(old := next(iter(twins))):
            raise DataError(
                f"{twins[old].name} and {len(twins) - 1:,} more are copies of {old.name} and others in the store, so "
                "their rows would count twice. Leave them out or, to replace the old ones, list all files with --prune."
            )
        else:
            moving[pack.name] = old, twins[old]
    now = successors([old for pack in stored if pack.name in moving for old in pack.members], new)

    def moved(pack: Listed) -> Listed:
        if not all(old.name in now for old in pack.members):
            raise _partly_moved(*moving[pack.name])
        return Listed(pack, members=[now[old.name].with_values(old.values) for old in pack.members])

    return [moved(pack) if pack.name in moving else pack for pack in stored]


def _partly_moved(old: Listed, now: Listed) -> DataError:
    return DataError(
        f"{old.name} has moved to {now.name}, but not all the files that are stored with it can be followed, so "
        "--append would hold it twice. Leave it out, or list all files at their present paths and give --prune."
    )


def _id_if_readable(file: Listed) -> int | None:
    try:
        return text_word(content_digest(file))
    except OSError:  # the task that reads it reports the cause
        return None


def successors(old: Sequence[Listed], new: Sequence[Listed]) -> dict[str, Listed]:
    """By the name of an old file: the new one that shares more of its path's end with it than any other does.

    It is a guess. Only the content, once read, shows that they are one file.
    """
    old, new, found, words = list(old), list(new), dict[str, Listed](), 1
    while old and new:
        ends = _by_end(old, words), _by_end(new, words)
        old, new = [], []
        for end in ends[0].keys() & ends[1].keys():
            before, now = ends[0][end], ends[1][end]
            if len(before) == len(now) == 1:
                found[before[0].name] = now[0]
            elif len(end) == words:
                old += before
                new += now
        words += 1
    return found


def _by_end(files: Iterable[Listed], words: int) -> dict[tuple[str, ...], list[Listed]]:
    groups = defaultdict(list)
    for file in files:
        groups[_end(file, words)].append(file)
    return groups


def _end(file: Listed, words: int) -> tuple[str, ...]:
    return tuple(file.name.split("/")[-words:])


def exists(path: Listed) -> bool:
    try:
        return any(map(access.stamp, path.files[:1]))
    except OSError:
        return False
