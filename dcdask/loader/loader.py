"""The loader: epochs, and where it stands in them."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dcdask.errors import UsageError
from dcdask.loader.arranging import arranged
from dcdask.loader.assemble import Assembler
from dcdask.loader.budget import Budget
from dcdask.loader.cursor import Cursor, describe
from dcdask.loader.cut import Deal
from dcdask.loader.epoch import Epoch
from dcdask.loader.options import LoaderOptions, whole_number
from dcdask.loader.prepare import Preparer
from dcdask.view import View

Stream = Generator[Any, None, None]


class Loader:
    """Each loop over it is one epoch. docs/loading.md states its guarantees."""

    def __init__(self, view: View, options: LoaderOptions) -> None:
        if not len(view) and any(file.ledger and file.ledger[-1] and not file.parts for file in view.files):
            raise UsageError("This store holds statistics and no rows. Convert its files without --stats-only.")
        preparer = Preparer(
            view.pipeline,
            view.fields,
            view.stats,
            metadata=options.metadata,
            ragged=options.ragged,
            resample=options.resample,
        )
        self.view, self.options, self.assembler = arranged(view, options), options, Assembler(preparer, options.trim)
        self._budget = Budget(self.view, options)
        self._budget.check(self._budget.windows(options.place()[1]), 1 if options.packs else options.batch_size or 1)
        self._planned: Epoch | None = None
        self._loop: object = None  # the one that moved the cursor last
        self._stand(Cursor())

    def _stand(self, cursor: Cursor, *, loaded: bool = False) -> None:
        """Put the cursor somewhere. Loops made earlier no longer move it."""
        self._cursor = cursor
        self._step: int | None = None  # of its last deal, once a loop has taken any
        self._loaded = loaded  # the cursor is a loaded state's, and no loop has moved it
        self._next = Cursor(cursor.epoch + 1) if cursor.finished else cursor  # where the next loop starts
        self._loops: dict[object, tuple[Cursor, int | None]] = {}  # those under way, which may move it

    @property
    def epoch(self) -> int:
        """The epoch under way, or else the one that the next loop gives."""
        return (self._cursor if self._loop in self._loops else self._next).epoch

    def set_epoch(self, epoch: int) -> None:
        """Pick the next loop's epoch. A position loaded within that epoch is kept."""
        epoch = whole_number("epoch", epoch, 0)
        keep = self._loaded and epoch == self._cursor.epoch
        self._stand(self._cursor if keep else Cursor(epoch), loaded=keep)
        self._next = self._cursor  # also if it is finished: that epoch has nothing left

    def __len__(self) -> int:
        """The batches of the whole epoch on this rank: those handed out, and those to come."""
        return len(self._plan(self._dealt(self._now if self.epoch == self._cursor.epoch else Cursor(self.epoch))))

    def whole_epoch(self, epoch: int) -> Epoch:
        """This rank's part of an epoch, from its start. Taking its batches leaves the loader where it stands."""
        return self._plan(self._dealt(Cursor(epoch)))

    @property
    def _now(self) -> Cursor:
        return self._cursor if self._step is None else self._cursor.at(self._step)

    def _dealt(self, cursor: Cursor) -> Cursor:
        """The cursor, going on under these options and today's world size."""
        own, world_size = self.options, self.options.place()[1]
        cursor = cursor.dealing(
            Deal(world_size, own.batch_size, own.max_padded, own.max_elements, own.drop_last, own.even)
        )
        return cursor if cursor.steps else replace(cursor, windows=self._budget.windows(world_size))

    def _plan(self, cursor: Cursor) -> Epoch:
        cursor, rank, planned = cursor.at(0), self.options.place()[0], self._planned
        if planned is None or (planned.cursor, planned.rank) != (cursor, rank):
            planned = self._planned = Epoch(self._budget, self.assembler, cursor, rank)
        return planned

    def __iter__(self) -> Iterator[Any]:
        return self.through(lambda batches: batches)

    def through(self, stage: Callable[[Stream], Stream]) -> Stream:
        """A loop whose batches first pass `stage`, one for one. What that takes ahead is not counted as handed out."""
        # As a generator, this does nothing until its first batch is asked for.
        cursor = self._dealt(self._next)
        epoch, step, loop, process = self._plan(cursor), cursor.deals[-1].steps, object(), None
        self._next = Cursor(cursor.epoch + 1)
        self._loops[loop] = cursor, None
        self._follow(loop, cursor, None)
        try:
            while process != os.getpid():  # a forked child has none of the threads, and starts its own
                process = os.getpid()
                with contextlib.closing(epoch.batches(step)) as made, contextlib.closing(stage(made)) as batches:
                    for batch in batches:
                        self._follow(loop, cursor, step := step + 1)
                        yield batch
                        if process != os.getpid():
                            break
            self._follow(loop, replace(cursor, finished=True), step)
        finally:
            self._loops.pop(loop, None)
            if self._loop is loop and not self._cursor.finished:  # a look at a few batches from inside a longer loop
                for other, (at, steps) in list(self._loops.items()):
                    if (steps or 0) > (self._step or 0):
                        self._follow(other, at, steps)

    def _follow(self, loop: object, cursor: Cursor, step: int | None) -> None:
        """The state is that of the loop which moved last."""
        if loop in self._loops:
            self._loops[loop] = cursor, step
            self._loop, self._cursor, self._step, self._loaded = loop, cursor, step, False

    def repeat(self) -> Iterator[Any]:
        """The batches of one epoch after another, without end."""
        empty = 0
        while empty <= 2 * self.options.epochs_per_pass:  # a resumed epoch may have nothing left
            empty += 1
            for batch in self:
                empty = 0
                yield batch
        raise UsageError("This loader has no batches to repeat. Use a view with more rows, or drop_last=False.")

    @functools.cached_property
    def _about(self) -> dict[str, Any]:
        return describe(self.view, self.options)

    def state_dict(self) -> dict[str, Any]:
        """The batches handed out so far, as small JSON that is the same on every rank at the same step."""
        return self._now.to_state(copy.deepcopy(self._about))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give what remains of that state's epoch, on any world size and batch size."""
        cursor = Cursor.from_state(state, self._about)
        if cursor.steps and not cursor.finished:
            self._budget.check(cursor.windows, 1)
        self._stand(cursor, loaded=True)
