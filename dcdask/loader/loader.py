"""The loader: epochs, and where it stands in them."""

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from dcdask.errors import UsageError
from dcdask.hashing import fingerprint
from dcdask.loader.assemble import Assembler
from dcdask.loader.budget import Budget
from dcdask.loader.cursor import Cursor
from dcdask.loader.cut import Deal
from dcdask.loader.epoch import Epoch
from dcdask.loader.options import LoaderOptions, whole_number
from dcdask.loader.prepare import Preparer
from dcdask.view import View


class Loader:
    """Each loop over it is one epoch. docs/loading.md states its guarantees."""

    def __init__(self, view: View, options: LoaderOptions) -> None:
        self.view, self.options = view, options
        keys = {"metadata": options.metadata, "ragged": options.ragged, "resample": options.resample}
        self.assembler = Assembler(Preparer(view.pipeline, view.fields, view.stats, **keys))  # type: ignore[arg-type]
        self._budget = Budget(view, options)
        self._budget.check(self._budget.windows(options.place()[1]))
        self._cursor = Cursor()
        self._begun = False  # a loop has taken up the cursor's epoch, so the next loop starts another
        self._loaded = False  # the cursor is a loaded state's, and no loop has moved it
        self._loop = 0  # only the latest loop moves the cursor

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the one that the next loop gives."""
        return self._cursor.epoch + (self._begun and self._cursor.finished)

    def set_epoch(self, epoch: int) -> None:
        """Pick the next loop's epoch. A position loaded within that epoch is kept."""
        epoch = whole_number("epoch", epoch, 0)
        if not (self._loaded and epoch == self._cursor.epoch):
            self._cursor, self._loaded = Cursor(epoch), False
        self._begun, self._loop = False, self._loop + 1

    def __len__(self) -> int:
        """The batches of the whole epoch on this rank: those handed out, and those to come."""
        return len(self._plan(self._cursor if self.epoch == self._cursor.epoch else Cursor(self.epoch)))

    def _plan(self, cursor: Cursor) -> Epoch:
        options, (rank, world_size) = self.options, self.options.place()
        cursor = cursor.dealing(Deal(world_size, options.batch_size, options.drop_last, options.even))
        if not cursor.steps:
            cursor = replace(cursor, windows=self._budget.windows(world_size))
        return Epoch(self._budget, self.assembler, cursor, rank)

    def __iter__(self) -> Iterator[Any]:
        # As a generator, this does nothing until its first batch is asked for.
        epoch = self._plan(Cursor(self._cursor.epoch + 1) if self._begun else self._cursor)
        self._budget.check(epoch.cursor.windows)
        self._cursor = cursor = epoch.cursor
        self._begun, self._loaded, self._loop = True, False, self._loop + 1
        loop = self._loop
        while not cursor.finished:
            process = os.getpid()
            with contextlib.closing(Epoch(self._budget, self.assembler, cursor, epoch.rank).batches()) as batches:
                for batch in batches:
                    cursor = self._moved(loop, cursor.stepped())
                    yield batch
                    if process != os.getpid():  # a forked child has none of the threads, and starts its own
                        break
                else:
                    cursor = self._moved(loop, replace(cursor, finished=True))

    def _moved(self, loop: int, cursor: Cursor) -> Cursor:
        if loop == self._loop:
            self._cursor = cursor
        return cursor

    def repeat(self) -> Iterator[Any]:
        """The batches of one epoch after another, without end."""
        empty = 0
        while empty < 100:
            empty += 1
            for batch in self:
                empty = 0
                yield batch
        raise UsageError("This loader has no batches to repeat. Use a view with more rows, or drop_last=False.")

    @functools.cached_property
    def _about(self) -> dict[str, Any]:
        given, options = self.view.pipeline.to_dict(), self.options
        return {
            "data": self.view.identity,
            "statistics": self.view.stats.digest,
            "pipeline": fingerprint([given.get(key) for key in ("inputs", "labels", "targets")]),
            "seed": options.seed,
            "shuffle": options.shuffle,
            "resample": options.resample,
        }

    def state_dict(self) -> dict[str, Any]:
        """The batches handed out so far, as small JSON that is the same on every rank at the same step."""
        return self._cursor.to_state(self._about)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give what remains of that state's epoch, on any world size and batch size."""
        cursor = Cursor.from_state(state, self._about)
        if cursor.steps and not cursor.finished:
            self._budget.check(cursor.windows)
        self._cursor, self._begun, self._loaded, self._loop = cursor, cursor.finished, True, self._loop + 1
