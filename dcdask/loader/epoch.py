"""One rank's batches of one epoch: windows are read one ahead, and batches are assembled on threads."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dcdask.columns import Array, offsets_of, stretches
from dcdask.execution import Executor, Threads
from dcdask.loader.assemble import Assembler, Run, Window
from dcdask.loader.budget import Budget
from dcdask.loader.cursor import Cursor
from dcdask.loader.cut import Cut, Share
from dcdask.loader.layout import Layout
from dcdask.loader.packing import Packing
from dcdask.loader.pieces import Piece, read_pieces
from dcdask.loader.prepare import Prepared

_JOB_BYTES = 24_000_000
Planned = tuple[int, list[Run]]  # a batch's step, and its rows


class Epoch:
    """What the cursor's last deal gives one rank. Steps count from the start of that deal."""

    def __init__(self, budget: Budget, assembler: Assembler, cursor: Cursor, rank: int) -> None:
        self.budget, self.assembler, self.cursor, self.rank = budget, assembler, cursor, rank
        self.options, self._layout = budget.options, Layout(budget, cursor.epoch, cursor.windows)
        kind, cut = Packing if self.options.packs else Cut, None
        for deal in cursor.deals:
            cut = self._cut = kind(self._layout, deal, cut)  # type: ignore[arg-type]
        budget.check(cursor.windows, self._cut.batch_rows)
        self._batch_bytes = 0  # of the largest so far

    def __len__(self) -> int:
        """With the batches of earlier deals."""
        return sum(deal.steps for deal in self.cursor.deals[:-1]) + self._cut.steps(self.rank)

    def batches(self, first: int = 0, stop: int | None = None) -> Generator[Any, None, None]:
        """The batches of these steps. Only their rows are read."""
        with Threads(self.options.thread_count).sharing() as threads:
            yield from self._batches(threads, first, stop)

    def read(self, first: int, stop: int) -> list[Callable[[], Any]]:
        """Read these steps' rows now. Gives what assembles each batch, since unpadded rows are cheaper to hold."""
        reader, shares = self._reader(Threads(0)), self._cut.shares(self.rank, first, stop)
        windows = (self._window(reader, threading.Event(), share) for share in shares)
        return [functools.partial(self._batch, *planned) for planned in enumerate(_batch_runs(windows), first)]

    def _reader(self, own: Threads) -> Executor:
        """`own`, unless rows are read on a cluster or by more threads than assemble them."""
        reader = self.budget.reader
        return own if isinstance(reader, Threads) and reader.threads == self.options.thread_count else reader

    def _batches(self, threads: Threads, first: int, stop: int | None) -> Generator[Any, None, None]:
        reader, closed = self._reader(threads), threading.Event()
        shares = self._cut.shares(self.rank, first, self._cut.steps(self.rank) if stop is None else stop)
        windows = Threads(min(threads.threads, 1)).stream(
            functools.partial(self._window, reader, closed), shares, ahead=1
        )
        planned = enumerate(_batch_runs(windows), first)
        try:
            with contextlib.closing(windows):
                more = True
                while more:  # again whenever the size of batches changes how many may be made ahead
                    more, ahead = False, self._pace(threads.width)[0]
                    jobs = self._jobs(planned, threads.width, ahead)
                    with contextlib.closing(threads.stream(self._assemble, jobs, ahead)) as results:
                        for batches in results:
                            more = True
                            batches.reverse()
                            while batches:
                                yield batches.pop()
        finally:
            closed.set()

    def _pace(self, threads: int) -> tuple[int, int]:
        """How many jobs may be made ahead, and how many batches go to a thread in one."""
        if not self._batch_bytes:
            return 1, 1
        spare = self.options.memory_bytes // 5
        together = min(max(min(_JOB_BYTES, spare // (4 * threads + 4)) // self._batch_bytes, 1), 64)
        return min(max(spare // (together * self._batch_bytes) - 1, 1), 2 * threads + 2), together

    def _jobs(self, planned: Iterator[Planned], threads: int, ahead: int) -> Iterator[list[Planned]]:
        """At least one, and more for as long as `ahead` is right."""
        while job := list(itertools.islice(planned, self._pace(threads)[1])):
            yield job
            if self._pace(threads)[0] != ahead:
                return

    def _assemble(self, job: list[Planned]) -> list[Any]:
        steps, batches = zip(*job, strict=True)
        return [self._finished(*each) for each in zip(steps, self.assembler.several(batches), strict=True)]

    def _batch(self, step: int, runs: list[Run]) -> Any:
        return self._finished(step, self.assembler(runs))

    def _finished(self, step: int, batch: Any) -> Any:
        cursor = self.cursor
        self._batch_bytes = max(self._batch_bytes, sum([values.nbytes for values in batch.values()]), 1)
        if transforms := self.options.transforms:
            rng = np.random.default_rng([cursor.epoch, len(cursor.deals), self.rank, step, self.options.seed])
            for transform in transforms:
                changed = transform(batch, rng)
                batch = batch if changed is None else changed
        return batch

    def _window(
        self, reader: Executor, closed: threading.Event, make_share: Callable[[], Share]
    ) -> tuple[Window, Array, Array]:
        """Read the pieces of a window that hold a share's rows."""
        number, index, starts = make_share()
        pieces = self._layout.pieces(number)
        sizes = np.array([piece.last - piece.first for piece in pieces], np.int64)
        if len(index) < sizes.sum():
            piece = np.repeat(np.arange(len(pieces), dtype=np.int32), sizes)[index]
            needed = np.bincount(piece, minlength=len(pieces)) > 0
            index = index - offsets_of(sizes * ~needed)[piece]
            pieces, sizes = list(itertools.compress(pieces, needed)), sizes[needed]
        preparer = self.assembler.preparer
        read = functools.partial(read_pieces, preparer, self.budget.keeping, self._layout.of_pass)
        with contextlib.closing(reader.stream(read, self._reads(pieces))) as results:
            return Window(preparer, int(sizes.sum()), _until(closed, results)), index, starts

    def _reads(self, pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
        sizes = self.budget.view.blocks.nbytes[[piece.block for piece in pieces]]
        nbytes = max(min(_JOB_BYTES, self.budget.window_bytes // (4 * self.budget.reader.width)), 1)
        nbytes = sizes.sum() / max(-(-sizes.sum() // nbytes), 1) + 1  # equal jobs fit each other's buffers
        return (list(pieces[span]) for span in stretches(sizes, nbytes))


def _batch_runs(windows: Iterable[tuple[Window, Array, Array]]) -> Iterator[list[Run]]:
    """The rows of each batch, which may lie in several windows."""
    runs: list[Run] = []
    for window, index, starts in windows:
        if head := int(starts[0]) if len(starts) else len(index):
            runs.append((window, index[:head]))
        for start, stop in itertools.pairwise(itertools.chain(starts, [len(index)])):
            if runs:
                yield runs
            runs = [(window, index[start:stop])]
    if runs:
        yield runs


def _until(closed: threading.Event, results: Iterable[list[Prepared]]) -> Iterator[Prepared]:
    for job in results:
        if closed.is_set():
            raise InterruptedError("the loop over the loader has ended")
        yield from job
