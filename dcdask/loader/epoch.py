"""One rank's batches of one epoch: windows are read one ahead, and batches are assembled on threads."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np

from dcdask.columns import Array, offsets_of
from dcdask.execution import Executor, Threads
from dcdask.loader.assemble import Assembler, Run, Window
from dcdask.loader.budget import Budget
from dcdask.loader.cursor import Cursor
from dcdask.loader.cut import Cut
from dcdask.loader.order import Draw, Order
from dcdask.loader.pieces import Piece, read_pieces
from dcdask.loader.prepare import Prepared
from dcdask.view.blocks import ONE

_JOB_BYTES = 8_000_000
Planned = tuple[int, list[Run]]  # a batch's position, and its rows


class Epoch:
    def __init__(self, budget: Budget, assembler: Assembler, cursor: Cursor, rank: int) -> None:
        self.budget, self.assembler, self.cursor, self.rank = budget, assembler, cursor, rank
        self.view, self.options = budget.view, budget.options
        self.draw = Draw(self.options.seed, cursor.epoch)
        self.rows, self.phases, usual = self.view.blocks.rows, None, None
        if budget.keep:
            self.rows, self.phases = self.draw.kept(budget.keep.total)
            whole, fraction = np.divmod(budget.keep.total, ONE)
            usual = int(whole.sum()) + (int(fraction.sum()) + (0 if cursor.deals[0].drop_last else ONE - 1)) // ONE
        self.cut = Cut.after(int(self.rows.sum()), cursor.deals, usual)

    def __len__(self) -> int:
        """The batches handed out, and those to come."""
        return self.cursor.steps - self.cut.deal.steps + self.cut.steps(self.rank)

    @functools.cached_property
    def order(self) -> Order:
        windows = self.cursor.windows
        return Order(
            self.rows, self.budget.streams(windows).of_block, windows, self.draw if self.options.shuffle else None
        )

    def batches(self) -> Generator[Any, None, None]:
        threads = Threads(self.options.threads)
        reader = threads if isinstance(self.view.executor, Threads) else self.view.executor
        spans = itertools.groupby(self.order.spans(self.cut.remaining(self.rank)), key=lambda span: span[0])
        wanted = ((window, [span[1:] for span in own]) for window, own in spans)
        closed = threading.Event()
        windows = Threads(min(threads.threads, 1)).stream(
            functools.partial(self._window, reader, closed), wanted, ahead=1
        )
        spare, batch_bytes = self.options.memory_bytes // 5, self._batch_bytes()
        together = int(np.clip(min(_JOB_BYTES // 2, spare // (2 * threads.width)) // batch_bytes, 1, 64))
        ahead = int(np.clip(spare // (together * batch_bytes) - 1, 1, 2 * threads.width))
        planned = self._planned(windows)
        jobs = iter(lambda: list(itertools.islice(planned, together)), [])
        try:
            with (
                contextlib.closing(windows),
                contextlib.closing(threads.stream(self._assemble, jobs, ahead)) as results,
            ):
                for batches in results:
                    batches.reverse()
                    while batches:
                        yield batches.pop()
        finally:
            closed.set()

    def _batch_bytes(self) -> int:
        padded = sum(output.item_bytes * (output.length or 0) for output in self.assembler.preparer.outputs)
        return (
            math.ceil(self.options.batch_size * (padded + self.budget.total_bytes / max(self.budget.total_rows, 1)))
            or 1
        )

    def _planned(self, windows: Iterator[Run]) -> Iterator[Planned]:
        index: Array = np.empty(0, np.int64)
        steps = range(self.cut.deal.steps, self.cut.steps(self.rank) + 1)
        for start, stop in itertools.pairwise(self.cut.position(self.rank, step) for step in steps):
            runs, lacking = [], stop - start
            while lacking:
                if not len(index):
                    window, index = next(windows)
                runs.append((window, index[:lacking]))
                index, lacking = index[lacking:], max(lacking - len(index), 0)
            yield start, runs

    def _assemble(self, job: list[Planned]) -> list[Any]:
        batches, transforms = [], self.options.transforms
        for position, runs in job:
            batch = self.assembler(runs)
            if transforms:
                rng = np.random.default_rng([self.options.seed, self.cursor.epoch, len(self.cursor.deals), position])
                for transform in transforms:
                    changed = transform(batch, rng)
                    batch = batch if changed is None else changed
            batches.append(batch)
        return batches

    def _window(self, reader: Executor, closed: threading.Event, wanted: tuple[int, list[tuple[int, int]]]) -> Run:
        """Read the pieces of a window that hold the wanted spans of it."""
        number, spans = wanted
        pieces, permutation = self.order.pieces(number), self.order.permutation(number)
        index = np.concatenate([permutation[first:last] for first, last in spans])
        sizes = pieces[:, 2] - pieces[:, 1]
        if len(index) < len(permutation):
            piece = np.searchsorted(offsets_of(sizes), index, side="right") - 1
            needed = np.bincount(piece, minlength=len(pieces)) > 0
            index -= offsets_of(sizes * ~needed)[piece]
            pieces, sizes = pieces[needed], sizes[needed]
        preparer = self.assembler.preparer
        results = reader.stream(functools.partial(read_pieces, preparer, self.draw), self._jobs(pieces, reader.width))
        with contextlib.closing(results):
            return Window(preparer, int(sizes.sum()), _until(closed, results)), index

    def _jobs(self, pieces: Array, width: int) -> Iterator[list[Piece]]:
        blocks, pure = self.view.blocks, self.budget.streams(self.cursor.windows).pure
        sizes = blocks.nbytes[pieces[:, 0]]
        numbers = (np.cumsum(sizes) - sizes) // max(min(_JOB_BYTES, self.budget.window_bytes // (4 * width)), 1)
        for _, job in itertools.groupby(zip(numbers, pieces.tolist(), strict=True), key=lambda pair: pair[0]):
            yield [
                Piece(
                    self.view.slabs[blocks.slab[block]],
                    int(blocks.start[block]),
                    int(blocks.stop[block]),
                    block,
                    int(self.rows[block]),
                    first,
                    last,
                    mixed=not pure[block] and last - first < self.rows[block],
                    phase=None if self.phases is None else int(self.phases[block]),
                )
                for _, (block, first, last) in job
            ]


def _until(closed: threading.Event, results: Iterable[list[Prepared]]) -> Iterator[Prepared]:
    for job in results:
        if closed.is_set():
            raise InterruptedError("the loop over the loader has ended")
        yield from job
