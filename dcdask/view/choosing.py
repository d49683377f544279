"""Views of some of a view's rows: by an expression, or at random."""

import functools
import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dcdask.columns import Array, Columns, take
from dcdask.errors import UnknownNameError, UsageError, listing, suggest
from dcdask.hashing import digest, fingerprint, row_hash, text_word, unit_interval
from dcdask.pipeline import Contents
from dcdask.pipeline.model import key_columns
from dcdask.stats import Tallier, Tally
from dcdask.view.formula import Formula
from dcdask.view.slabs import SHARE, Step, lengths_of
from dcdask.view.view import View

By = str | Sequence[str] | None
_SMALL_STRATUM = 30  # keys


class Choice(Step):
    """A step that keeps some rows and changes none."""

    names: frozenset[str]
    only_chooses = True

    @abstractmethod
    def keeps(self, columns: Columns) -> Array: ...

    def needs(self, names: Collection[str]) -> set[str]:
        return {*names, *self.names}

    def __call__(self, columns: Columns, names: Collection[str]) -> Columns:
        keep = self.keeps(columns)
        wanted = {name: columns[name] for name in names}
        return wanted if keep.all() else take(wanted, np.flatnonzero(keep))


class Filter(Choice):
    def __init__(self, formula: Formula) -> None:
        self.formula, self.names = formula, formula.names

    @functools.cached_property
    def key(self) -> str:
        return fingerprint("filter", self.formula.program.digest(self.formula.text))

    def keeps(self, columns: Columns) -> Array:
        return self.formula.scope(columns).test(self.formula.text)


class AtMost(Choice):
    def __init__(self, lists: Sequence[str], length: int) -> None:
        self.names, self.length = frozenset(map(lengths_of, lists)), length

    @property
    def key(self) -> str:
        return fingerprint("at most", sorted(self.names), self.length)

    def keeps(self, columns: Columns) -> Array:
        return np.max([columns[name].values for name in self.names], axis=0) <= self.length


@dataclass(frozen=True, eq=False)
class Partition:
    """Deals rows into buckets by the hash of their key. Keys in `moved` go to `moved_to` instead."""

    keys: tuple[str, ...]
    seed: int
    edges: tuple[float, ...]
    moved: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    moved_to: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def hashes(self, columns: Columns) -> Array:
        return row_hash([columns[name].values for name in self.keys], self.seed)

    def buckets(self, hashes: Array) -> Array:
        buckets = np.searchsorted(self.edges, unit_interval(hashes), side="right")
        if not len(self.moved):
            return buckets
        at = np.minimum(np.searchsorted(self.moved, hashes), len(self.moved) - 1)
        return np.where(self.moved[at] == hashes, self.moved_to[at], buckets)


class InBucket(Choice):
    def __init__(self, partition: Partition, bucket: int, inside: bool = True) -> None:
        self.partition, self.bucket, self.inside, self.names = partition, bucket, inside, frozenset(partition.keys)

    @functools.cached_property
    def key(self) -> str:
        own = self.partition
        moved = digest(own.moved.tobytes() + own.moved_to.tobytes())
        return fingerprint("bucket", own.keys, own.seed, own.edges, moved, self.bucket, self.inside)

    def keeps(self, columns: Columns) -> Array:
        return (self.partition.buckets(self.partition.hashes(columns)) == self.bucket) == self.inside


class WithinShare(Choice):
    """Keeps the rows whose lot, a random number over their share, is below `limit`."""

    def __init__(self, partition: Partition, limit: float = math.inf) -> None:
        self.partition, self.limit, self.names = partition, limit, frozenset({SHARE, *partition.keys})

    @property
    def key(self) -> str:
        return fingerprint("share", self.partition.keys, self.partition.seed, self.limit)

    def lots(self, columns: Columns) -> Array:
        with np.errstate(all="ignore"):
            return unit_interval(self.partition.hashes(columns)) / columns[SHARE].values

    def keeps(self, columns: Columns) -> Array:
        return self.lots(columns) < self.limit


def filtered(view: View, text: str) -> View:
    return view.then(Filter(Formula(view, text)))


def at_most(view: View, lists: Sequence[str], length: int) -> View:
    """The rows in which none of these stored lists is longer."""
    return view.then(AtMost(lists, length))


def sampled(view: View, fraction: float, seed: int) -> View:
    if not 0 <= fraction <= 1:
        raise UsageError(f"frac is {fraction}. Give a number from 0 to 1.")
    return view.then(InBucket(_partition(view, view.row_key, seed, [fraction], None), 0), draws=view.draws + 1)


def drawn(view: View, seed: int) -> View:
    """One draw, for good, of as many rows of each split as the shares of a mix call for."""
    if SHARE not in view.fields:
        return view
    every, steps = WithinShare(_partition(view, view.row_key, seed, [], None)), {}
    for name in view.splits:
        split = view.split(name)
        count, lots = round(split.expected_rows), np.concatenate([*split.scan(every.lots, every.names), [math.inf]])
        lots.partition(count)
        steps[name] = WithinShare(every.partition, float(lots[count]))
    fields = {name: own for name, own in view.fields.items() if name != SHARE}
    return view.then_by_split(steps, fields=fields, draws=view.draws + 1)


def random_split(view: View, fraction: float, by: By, stratify: bool | str | None, seed: int) -> tuple[View, View]:
    if not 0 < fraction < 1:
        raise UsageError(f"The fraction is {fraction}. Give a number between 0 and 1.")
    _require_one_split(view)
    partition = _partition(view, _keys(view, by), seed, [fraction], stratify)
    return _measured(_pair(view, InBucket(partition, 0), InBucket(partition, 1)))


def folds(
    view: View, k: int, index: str | None, by: By, stratify: bool | str | None, seed: int
) -> list[tuple[View, View]]:
    _require_one_split(view)
    if index is None:
        partition = _partition(view, _keys(view, by), seed, [fold / k for fold in range(1, k)], stratify)
        return _folded(view, [[InBucket(partition, fold, inside) for inside in (False, True)] for fold in range(k)])
    if by or stratify:
        raise UsageError("`index` says which fold each row is in, so `by` and `stratify` cannot. Leave them out.")
    Formula(view, index)
    if stray := len(filtered(view, f"not (({index}) >= 0 and ({index}) < {k} and ({index}) % 1 == 0)")):
        raise UsageError(f'"{index}" is not a whole number from 0 to {k - 1} in {stray:,} rows. End it with % {k}.')
    tests = ("!=", "==")
    return _folded(view, [[Filter(Formula(view, f"({index}) {test} {fold}")) for test in tests] for fold in range(k)])


def _folded(view: View, choices: Sequence[Sequence[Choice]]) -> list[tuple[View, View]]:
    """Each fold's rows are tallied once, and count for the training side of all the others."""
    pairs, held = [_pair(view, *pair) for pair in choices], [step for _, step in choices]
    tallier = Tallier(view.pipeline)
    tallies = view.fold(functools.partial(_tally_each, tallier, held), _merge_each, held[0].needs(tallier.names))
    return [_measured(pair, Tally.merge(tallies[:n] + tallies[n + 1 :])) for n, pair in enumerate(pairs)]


def _tally_each(tallier: Tallier, choices: Sequence[Choice], columns: Columns) -> list[Tally]:
    return [tallier(choice(columns, tallier.names)) for choice in choices]


def _merge_each(tallies: Sequence[list[Tally]]) -> list[Tally]:
    return [Tally.merge(own) for own in zip(*tallies, strict=True)]


def _require_one_split(view: View) -> None:
    if len(view.splits) > 1:
        raise UsageError(
            f"This view spans the splits {listing(view.splits)}, and splitting it again would mix them. "
            f'Take one first, such as dc["{next(iter(view.splits))}"].'
        )


def _pair(view: View, training: Step, held_out: Step) -> tuple[View, View]:
    first, second = (view.then(step, draws=view.draws + 1, is_divided=True) for step in (training, held_out))
    if not len(first) or not len(second):
        raise UsageError(
            f"One side would have all {len(view):,} rows, and the other none. "
            "Split by a column with more values, choose another seed, or give `stratify`."
        )
    return first, second


def _measured(pair: tuple[View, View], tally: Tally | None = None) -> tuple[View, View]:
    stats = pair[0].measured(tally)
    return pair[0].with_stats(stats), pair[1].with_stats(stats)


def _keys(view: View, by: By) -> Sequence[str]:
    """The stored columns to hash. Without any `by`, the rows of one entry stay together."""
    contents = Contents(view.pipeline)
    given = [contents.metadata.get(name, name) for name in ([by] if isinstance(by, str) else by or [])]
    keys = key_columns(given or contents.keys or ["source_entry"])
    for name in keys:
        if name not in view.fields:
            raise UnknownNameError(f"The store has no column '{name}' to split by. {suggest(name, view.columns)}")
        if view.fields[name].is_list or view.fields[name].shape:
            raise UsageError(f"'{name}' is {view.fields[name].describe()}. Split by one value for each row.")
    return keys


def _partition(
    view: View, keys: Sequence[str], seed: int, edges: Sequence[float], stratify: bool | str | None
) -> Partition:
    partition = Partition(tuple(keys), text_word(f"view {int(seed)} {view.draws}"), tuple(map(float, edges)))
    if not stratify or not len(view):
        return partition
    formula = Formula(view, "label" if stratify is True else stratify)
    found = _first_of_each(list(view.scan(functools.partial(_strata, partition, formula), {*keys, *formula.names})))
    hashes, strata = found[np.lexsort(found.T)].T
    words, starts, sizes = np.unique(strata, return_index=True, return_counts=True)
    rank = np.arange(len(hashes)) - np.repeat(starts, sizes)
    # Small strata round at random: all rounding one way, many of them would tilt the whole split.
    offsets = np.where(sizes < _SMALL_STRATUM * len(edges), unit_interval(row_hash([words], partition.seed)), 0.5)
    wanted = np.searchsorted(edges, (rank + np.repeat(offsets, sizes)) / np.repeat(sizes, sizes), side="right")
    differ = np.flatnonzero(wanted != partition.buckets(hashes))
    differ = differ[np.argsort(hashes[differ])]
    return replace(partition, moved=hashes[differ], moved_to=wanted[differ])


def _strata(partition: Partition, formula: Formula, columns: Columns) -> Array:
    return _first_of_each([np.column_stack([partition.hashes(columns), row_hash([formula(columns)], 0)])])


def _first_of_each(pieces: Sequence[Array]) -> Array:
    """A key whose rows lie in several strata counts in that of its first row."""
    pairs = np.concatenate(pieces)
    return pairs[np.unique(pairs[:, 0], return_index=True)[1]]
