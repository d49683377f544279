"""The view, and the passes over its rows."""

import contextlib
import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from dcdask.columns import Array, Columns, Field, concatenate, row_count, stretches, take
from dcdask.errors import UnknownNameError, UsageError, suggest
from dcdask.execution import Executor
from dcdask.execution.executor import FAN_IN
from dcdask.hashing import digest, fingerprint, text_word
from dcdask.pipeline import Pipeline
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.stats import Stats, Tallier, Tally
from dcdask.stats.weighter import Weighing
from dcdask.store.versions import SourceFile
from dcdask.view.blocks import ONE, Blocks, Mixture, class_counts
from dcdask.view.keeping import Keeping, Kinds
from dcdask.view.slabs import CONSTANT_FIELDS, ORIGIN, PART_ROW, SEVERAL, SHARE, Read, Slab, Step, most_bytes

R = TypeVar("R")
JOB_BYTES = 16_000_000
_STRETCH_BYTES = 1_000_000  # of narrow columns that are read, and put through steps, at once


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
    is_divided: bool = False  # one side of a `random_split` or a fold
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

    def rows_by_file(self) -> dict[str, int]:
        """By the files' identities."""
        rows = Counter(self.rows_by(lambda slab: slab.identity))
        if SEVERAL in rows:
            identities = {text_word(file.identity): file.identity for file in self.files}
            copied = self.only(np.array([slab.identity == SEVERAL for slab in self.slabs])[self.blocks.slab])
            for counts in copied.scan(_count_files, ["source_id"]):
                rows.update({identities[word]: count for word, count in counts.items() if word in identities})
        return rows

    @property
    def splits(self) -> dict[str, int]:
        rows = self.rows_by(lambda slab: slab.split)
        return {name: rows[name] for name in [*self.pipeline.split_names, *rows] if name in rows}

    @property
    def columns(self) -> list[str]:
        """Those of `fields` that users can name."""
        return [name for name in self.fields if name not in (ROW_BYTES, ORIGIN, SHARE)]

    @property
    def mixes_files(self) -> bool:
        """Whether a slab may hold rows of several files."""
        return self.fields["source_id"] is not CONSTANT_FIELDS["source_id"]

    def only(self, blocks: Array | slice) -> "View":
        return replace(self, blocks=self.blocks[blocks], known_keep=self.known_keep and self.known_keep[blocks])

    def split(self, name: str) -> "View":
        known = dict.fromkeys([*self.pipeline.split_names, *(slab.split for slab in self.slabs)])
        if name not in known:
            raise UnknownNameError(f"There is no split '{name}'. {suggest(str(name), known)}")
        return self.only(np.array([slab.split == name for slab in self.slabs], bool)[self.blocks.slab])

    def then(self, step: Step, **changes: Any) -> "View":
        """The view with one more step, counted afresh. `changes` are to the schema that the step gives."""
        return replace(self, slabs=[slab.then(step) for slab in self.slabs], **changes).recounted()

    def then_by_split(self, steps: Mapping[str, Step], **changes: Any) -> "View":
        """The same with a step of its own for each split that has rows."""
        slabs = [slab.then(steps[slab.split]) if slab.split in steps else slab for slab in self.slabs]
        return replace(self, slabs=slabs, **changes).recounted()

    def recounted(self) -> "View":
        """The view with a block table that describes what its slabs give now."""
        found = list(self.scan(functools.partial(_count, self.kinds), {ROW_BYTES, *self.kinds.names}))
        nbytes = np.array([size for size, _ in found], np.int64)
        blocks = replace(self.blocks, nbytes=nbytes, **vars(self._mixture(counts for _, counts in found)))
        return replace(self, blocks=blocks[blocks.rows > 0], known_keep=None)

    @property
    def kinds(self) -> Kinds:
        return Kinds.of(bool(self.pipeline.labels), len(self.classes), self.fields)

    def _mixture(self, counts: Iterable[Array]) -> Mixture:
        lines = [each + np.array([block, 0, 0]) for block, each in enumerate(counts)]
        return Mixture.of(np.concatenate([np.empty((0, 3), np.int64), *lines]), len(self.blocks), self.kinds.count)

    def with_stats(self, stats: Stats) -> "View":
        return replace(self, stats=stats, known_keep=None)

    def measured(self, tally: Tally | None = None) -> Stats:
        """Statistics and weights from this view's own rows, whose `tally` may be known."""
        if not len(self):
            raise UsageError("This view has no rows to take statistics from. Loosen its filter.")
        tallier = Tallier(self.pipeline)
        tally = tally or self.fold(tallier, Tally.merge, tallier.names)
        stats = Stats.measure(self.pipeline, self.fields, self.classes, tally, self.fold)
        return self.yielding(stats) if SHARE in self.fields else stats

    def yielding(self, stats: Stats) -> Stats:
        """These statistics with the class yields of an epoch of this view. It needs a row."""
        if not self.pipeline.labels:
            return stats
        keeping = Keeping(Weighing.of(self.pipeline), stats.weighter, SHARE in self.fields)
        count = functools.partial(_sum_yields, keeping, len(self.classes))
        yields = self.fold(count, functools.partial(np.sum, axis=0), keeping.names | keeping.weighing.names)
        return replace(stats, yields=yields.tolist(), classes=list(self.classes))

    def keeping(self, resample: bool, fraction: float = 1.0) -> Keeping | None:
        """What gives each row's probability of being in an epoch; None where every row is."""
        weighter, shared = self.stats.weighter if resample else None, SHARE in self.fields
        if weighter is None and not shared and fraction == 1:
            return None
        return Keeping(Weighing.of(self.pipeline), weighter, shared, fraction)

    def kept(self, keeping: Keeping) -> Mixture:
        """Each block's sum of the probabilities that one of this view's `keeping` gives."""
        key = (keeping.weighter is not None, keeping.shared, keeping.fraction)
        if key not in self._kept:
            sums = self.scan(functools.partial(_sum_keep, keeping, self.kinds), keeping.names | self.kinds.names)
            self._kept[key] = self._mixture(sums)
        return self._kept[key]

    @property
    def expected_rows(self) -> float:
        """In an epoch without resampling."""
        keeping = self.keeping(False)
        return int(self.kept(keeping).total.sum()) / ONE if keeping else len(self)

    @functools.cached_property
    def _kept(self) -> dict[tuple[bool, bool, float], Mixture]:
        return {(True, False, 1.0): self.known_keep} if self.known_keep else {}

    @property
    def keep(self) -> Mixture | None:
        """Each block's sum of the weighter's K, as a version stores it."""
        weighter = self.stats.weighter
        return self.kept(Keeping(Weighing.of(self.pipeline), weighter)) if weighter else None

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

    def block_bytes(self, names: Collection[str]) -> Array:
        """What these columns of each block take at most."""
        return np.minimum(self.blocks.nbytes, most_bytes(self.fields, names) * self.blocks.rows)

    def jobs(self, nbytes: int = JOB_BYTES, names: Collection[str] | None = None) -> Iterator[list[Read]]:
        """The blocks in runs of about `nbytes` in these columns, or of 64 blocks where that is less."""
        sizes = np.maximum(self.blocks.nbytes if names is None else self.block_bytes(names), nbytes // 64)
        reads = self.reads()
        return (list(itertools.islice(reads, span.stop - span.start)) for span in stretches(sizes, nbytes))

    def scan(self, function: Callable[[Columns], R], names: Collection[str]) -> Generator[R, None, None]:
        """`function` of each block's columns, in order. It runs where the view reads."""
        with contextlib.closing(
            self.executor.stream(functools.partial(scan_blocks, function, names), self.jobs(names=names))
        ) as results:
            for each in results:
                yield from each

    def fold(self, function: Callable[[Columns], R], merge: Callable[[Sequence[R]], R], names: Collection[str]) -> R:
        """`merge` of `function` over runs of rows, in an order that depends on the view alone. It needs a row."""
        task = functools.partial(fold_blocks, function, merge, names)
        return merged(self.executor.stream(task, self.jobs(names=names)), merge)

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


def _stretches(reads: Iterable[Read], names: Collection[str], whole: bool) -> Iterator[tuple[Slab, list[int]]]:
    """Neighbouring blocks of one slab that are read at once, as the part's rows at which they start and end.

    Each read has a cost of its own, which narrow columns do not repay. `whole` joins any blocks without steps.
    """
    for slab, own in itertools.groupby(reads, key=operator.itemgetter(0)):
        width = most_bytes(slab.shelf.fields, {PART_ROW, *itertools.chain(*slab.needs(names))})
        most = math.inf if whole and not slab.steps else _STRETCH_BYTES // width
        edges: list[int] = []
        for _, start, stop in own:
            if edges and (edges[-1] != start or stop - edges[0] > most):
                yield slab, edges
                edges = []
            edges += [stop] if edges else [start, stop]
        yield slab, edges


def read_blocks(names: Collection[str], reads: Iterable[Read]) -> Iterator[Columns]:
    """The rows of these blocks, in pieces of one block or more."""
    return (slab.read(edges[0], edges[-1], names) for slab, edges in _stretches(reads, names, whole=True))


def scan_blocks(function: Callable[[Columns], R], names: Collection[str], reads: list[Read]) -> list[R]:
    results = []
    for slab, edges in _stretches(reads, names, whole=False):
        if len(edges) == 2:
            results.append(function(slab.read(edges[0], edges[1], names)))
            continue
        columns = slab.read(edges[0], edges[-1], {PART_ROW, *names})
        bounds, columns = np.searchsorted(columns[PART_ROW].values, edges).tolist(), {n: columns[n] for n in names}
        results += [function(take(columns, slice(a, b))) for a, b in itertools.pairwise(bounds)]
    return results


def fold_blocks(
    function: Callable[[Columns], R], merge: Callable[[Sequence[R]], R], names: Collection[str], reads: list[Read]
) -> R:
    return merged(map(function, read_blocks(names, reads)), merge)


def _count(kinds: Kinds, columns: Columns) -> tuple[int, Array]:
    return int(columns[ROW_BYTES].values.sum()), class_counts(kinds(columns), 0)


def _count_files(columns: Columns) -> Counter[int]:
    return Counter(columns["source_id"].values.tolist())


def _sum_keep(keeping: Keeping, kinds: Kinds, columns: Columns) -> Array:
    return class_counts(kinds(columns), 0, keeping(columns))


def _sum_yields(keeping: Keeping, classes: int, columns: Columns) -> Array:
    sizes = keeping(columns) / ONE * np.abs(keeping.weighing.values(columns))
    return np.bincount(columns["label"].values.astype(np.int64) + 1, sizes, classes + 1)[1:]
