"""The view, and the passes over its rows."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from dcdask.columns import Array, Columns, Field, concatenate, row_count, take
from dcdask.errors import UnknownNameError, UsageError, suggest
from dcdask.execution import Executor
from dcdask.execution.executor import FAN_IN
from dcdask.hashing import digest, fingerprint
from dcdask.pipeline import Pipeline
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.stats import Stats, Tallier, Tally
from dcdask.stats.weighter import Weighing, Weighter
from dcdask.store.versions import SourceFile
from dcdask.view.blocks import Blocks, Mixture, class_counts, fixed_point
from dcdask.view.slabs import Slab, Step

R = TypeVar("R")
Read = tuple[Slab, int, int]
JOB_BYTES = 16_000_000


@dataclass(frozen=True, eq=False)
class View:
    """Rows in the order of `blocks`, none of which is empty."""

    pipeline: Pipeline
    classes: Sequence[str]
    fields: Mapping[str, Field]
    slabs: Sequence[Slab]
    blocks: Blocks
    stats: Stats
    executor: Executor
    row_key: tuple[str, ...]  # the columns that tell rows apart
    files: Sequence[SourceFile] = ()
    ledger: Sequence[str] = ()
    draws: int = 0  # the random choices made so far: each further one is independent of them
    known_keep: Mixture | None = field(default=None, repr=False)  # `keep`, where a version has stored it

    def __len__(self) -> int:
        return int(self.blocks.rows.sum())

    def rows_by(self, key: Callable[[Slab], R]) -> dict[R, int]:
        found: dict[R, int] = {}
        for slab, rows in zip(
            self.slabs, np.bincount(self.blocks.slab, self.blocks.rows, len(self.slabs)), strict=True
        ):
            if rows:
                found[key(slab)] = found.get(key(slab), 0) + int(rows)
        return found

    @property
    def splits(self) -> dict[str, int]:
        rows = self.rows_by(lambda slab: slab.split)
        return {name: rows[name] for name in [*self.pipeline.split_names, *rows] if name in rows}

    def only(self, blocks: Array | slice) -> "View":
        return replace(self, blocks=self.blocks[blocks], known_keep=self.known_keep and self.known_keep[blocks])

    def split(self, name: str) -> "View":
        known = dict.fromkeys([*self.pipeline.split_names, *(slab.split for slab in self.slabs)])
        if name not in known:
            raise UnknownNameError(f"There is no split '{name}'. {suggest(str(name), known)}")
        return self.only(np.array([slab.split == name for slab in self.slabs], bool)[self.blocks.slab])

    def then(self, step: Step, **changes: object) -> "View":
        """The view with one more step, counted afresh. `changes` are to the schema that the step gives."""
        view = replace(self, slabs=[slab.then(step) for slab in self.slabs], known_keep=None, **changes)  # type: ignore[arg-type]
        labelled = bool(view.pipeline.labels)
        found = list(view.scan(functools.partial(_count, labelled), [ROW_BYTES, *["label"] * labelled]))
        nbytes = np.array([size for size, _ in found], np.int64)
        blocks = replace(view.blocks, nbytes=nbytes, **vars(view._mixture(counts for _, counts in found)))
        return replace(view, blocks=blocks[blocks.rows > 0])

    def _mixture(self, counts: Iterable[Array]) -> Mixture:
        lines = [each + np.array([block, 0, 0]) for block, each in enumerate(counts)]
        return Mixture.of(np.concatenate([np.empty((0, 3), np.int64), *lines]), len(self.blocks), len(self.classes))

    def with_stats(self, stats: Stats) -> "View":
        return replace(self, stats=stats, known_keep=None)

    def measured(self) -> Stats:
        """Statistics and weights from this view's own rows."""
        if not len(self):
            raise UsageError("This view has no rows to take statistics from. Loosen its filter.")
        tallier = Tallier(self.pipeline)
        tally = self.fold(tallier, Tally.merge, tallier.names)
        return Stats.measure(self.pipeline, self.fields, self.classes, tally, self.fold)

    @functools.cached_property
    def keep(self) -> Mixture | None:
        """Each block's sum of keep probabilities; None where every row is kept."""
        if self.known_keep is not None or self.stats.weighter is None:
            return self.known_keep
        weighing = Weighing.of(self.pipeline)
        return self._mixture(self.scan(functools.partial(_sum_keep, weighing, self.stats.weighter), weighing.names))

    @functools.cached_property
    def identity(self) -> str:
        """Names the rows and their order, wherever the store lies."""
        used, slab = np.unique(self.blocks.slab, return_inverse=True)
        slabs = [(s.part.fingerprint, s.split, [step.key for step in s.steps]) for s in (self.slabs[n] for n in used)]
        table = np.stack([slab, self.blocks.start, self.blocks.rows]).astype("<i8")
        return fingerprint(slabs, self.classes, digest(table.tobytes()))

    def reads(self) -> Iterator[Read]:
        blocks = self.blocks
        return ((self.slabs[n], int(a), int(b)) for n, a, b in zip(blocks.slab, blocks.start, blocks.stop, strict=True))

    def jobs(self, nbytes: int = JOB_BYTES) -> Iterator[list[Read]]:
        """The blocks in runs of about `nbytes`, or of 64 blocks where steps leave little of them."""
        sizes = np.maximum(self.blocks.nbytes, nbytes // 64)
        numbers = (np.cumsum(sizes) - sizes) // nbytes
        for _, run in itertools.groupby(zip(numbers, self.reads(), strict=True), key=lambda pair: pair[0]):
            yield [read for _, read in run]

    def scan(self, function: Callable[[Columns], R], names: Collection[str]) -> Generator[R, None, None]:
        """`function` of each block's columns, in order. It runs where the view reads."""
        with contextlib.closing(
            self.executor.stream(functools.partial(scan_blocks, function, names), self.jobs())
        ) as results:
            for each in results:
                yield from each

    def fold(self, function: Callable[[Columns], R], merge: Callable[[Sequence[R]], R], names: Collection[str]) -> R:
        """`merge` of `function` over runs of rows, in an order that depends on the view alone. It needs a row."""
        return merged(self.executor.stream(functools.partial(fold_blocks, function, merge, names), self.jobs()), merge)

    def head(self, rows: int) -> "View":
        """The fewest first blocks that hold this many rows."""
        return self.only(np.cumsum(self.blocks.rows) - self.blocks.rows < rows)

    def read(self, names: Collection[str], rows: int | None = None) -> Columns:
        """These columns of all rows, or of the first `rows`."""
        pieces = list((self if rows is None else self.head(rows)).scan(dict, names))
        columns = concatenate(pieces or [{name: self.fields[name].empty() for name in names}])
        return columns if rows is None else take(columns, slice(0, min(rows, row_count(columns))))


def merged(results: Iterable[R], merge: Callable[[Sequence[R]], R]) -> R:
    """`merge` of a stream of results, holding few at a time."""
    held: list[R] = []
    for result in results:
        held = [*(held if len(held) < FAN_IN else [merge(held)]), result]
    return merge(held)


def joined(reads: Iterable[Read]) -> list[Read]:
    """Neighbouring blocks of one slab as one read."""
    runs: list[Read] = []
    for slab, start, stop in reads:
        if runs and runs[-1][0] is slab and runs[-1][2] == start and not slab.steps:
            start = runs.pop()[1]
        runs.append((slab, start, stop))
    return runs


def scan_blocks(function: Callable[[Columns], R], names: Collection[str], reads: list[Read]) -> list[R]:
    return [function(slab.read(start, stop, names)) for slab, start, stop in reads]


def fold_blocks(
    function: Callable[[Columns], R], merge: Callable[[Sequence[R]], R], names: Collection[str], reads: list[Read]
) -> R:
    return merged((function(slab.read(start, stop, names)) for slab, start, stop in joined(reads)), merge)


def labels_of(columns: Columns, labelled: bool) -> Array:
    return columns["label"].values if labelled else np.full(row_count(columns), -1)


def _count(labelled: bool, columns: Columns) -> tuple[int, Array]:
    return int(columns[ROW_BYTES].values.sum()), class_counts(labels_of(columns, labelled), 0)


def _sum_keep(weighing: Weighing, weighter: Weighter, columns: Columns) -> Array:
    keep = fixed_point(weighter.probabilities(weighing, columns))
    return class_counts(labels_of(columns, "label" in weighing.names), 0, keep)
