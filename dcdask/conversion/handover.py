"""A run in one process converts the file that it tried without opening it again: 1,500 branches take 0.5 s."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from dcdask.pipeline.source import Source
from dcdask.sources.listed import Listed
from dcdask.sources.table import Table, open_table

_Kept = list[tuple[Listed, list[object], Table, contextlib.ExitStack]]
_kept: ContextVar[_Kept | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def handing_over() -> Iterator[None]:
    kept: _Kept = []
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        for *_, closing in kept:
            closing.close()


@contextlib.contextmanager
def table_at(path: Listed, source: Source, stamp: list[object], keep: bool) -> Iterator[Table]:
    """The open file. With `keep`, under `handing_over`, it serves the next call too if that is for the same."""
    kept, table = _kept.get(), None
    with contextlib.ExitStack() as stack:
        if kept:
            last, last_stamp, table, closing = kept.pop()
            stack.enter_context(closing)
            table = table if last is path and last_stamp == stamp else None
        table = table or stack.enter_context(open_table(path, source))
        yield table
        if keep and kept is not None:
            kept.append((path, stamp, table, stack.pop_all()))
