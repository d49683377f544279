"""Recognising a store's files at other paths, before any is read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from dcdask.sources import access
from dcdask.sources.listed import Listed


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
        groups[tuple(file.name.split("/")[-words:])].append(file)
    return groups


def exists(path: Listed) -> bool:
    try:
        return any(map(access.stamp, path.files[:1]))
    except OSError:
        return False
