"""Copying rows into temporary parts in any order, with a bounded number of them in memory.

A *request* asks for the row ROW of a view, to become the row PLACE of the copy. One task for each run of the view
deals the rows that are asked for onto piles, and one for each pile sorts it into a part.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dcdask.columns import Array, Column, Columns, concatenate, offsets_of, owners, row_count, take
from dcdask.hashing import digest, fingerprint
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.store.parts import Part
from dcdask.store.storage import Storage
from dcdask.view import dealing
from dcdask.view.dealing import INDEX_BYTES, PLACE, Dealer, Pile, shares, spans
from dcdask.view.scratch import Scratch
from dcdask.view.slabs import CONSTANT_FIELDS, SEVERAL, Read, Shelf, Slab, most_bytes
from dcdask.view.spilling import Fragment, Spill
from dcdask.view.view import View, read_blocks
from dcdask.view.writing import Inventory, row_sizes, write_rows

ROW = "`wanted"
Make = Callable[[], Columns]
Order = tuple[str, str, Make]  # a part's fingerprint and split, and what makes its rows


@dataclass(frozen=True, eq=False)
class Run:
    """Some columns of as many blocks as a task holds."""

    reads: Sequence[Read]
    bounds: Array  # the view's number for each block's first row, and for the row after the last
    names: Sequence[str]
    most: int  # bytes in those columns of a row

    def blocks_of(self, rows: Array) -> Array:
        return owners(self.bounds - self.bounds[0])[rows - self.bounds[0]]

    def holding(self, rows: Array, names: Sequence[str]) -> tuple[Columns, Array]:
        """The blocks that hold these rows, and the rows' numbers in them."""
        block = self.blocks_of(rows)
        used = np.bincount(block, minlength=len(self.reads)) > 0
        held = concatenate(list(read_blocks(names, itertools.compress(self.reads, used))))
        shifts = offsets_of(np.diff(self.bounds) * used) - self.bounds
        return {name: held[name] for name in names}, rows + shifts[block]

    def fill(self, requests: Columns) -> Columns:
        return take(*self.holding(requests[ROW].values, self.names)) | {PLACE: requests[PLACE]}


def runs_of(view: View, names: Collection[str]) -> list[Run]:
    reads, bounds, most = list(view.reads()), offsets_of(view.blocks.rows), most_bytes(view.fields, names)
    sizes = view.block_bytes(names) + INDEX_BYTES * view.blocks.rows
    return [Run(reads[span], bounds[span.start : span.stop + 1], sorted(names), most) for span in spans(sizes)]


def ends_of(runs: Sequence[Run]) -> Array:
    return np.array([run.bounds[-1] for run in runs], np.int64)


def gathered(view: View, index: Array) -> View:
    """The view whose row i is row `index[i]` of this one. Its splits can be taken if each one's rows are together."""
    if not len(index) or (len(index) == len(view) and np.array_equal(index, np.arange(len(view)))):
        return view if len(index) else view.only(slice(0))
    numbers, splits = split_numbers(view, index), list(view.splits)
    if (np.diff(numbers) < 0).any():
        return copied(view, index, view.fields.keys() - {ROW_BYTES}).recounted()
    starts = {int(row): splits[numbers[row]] for row in np.flatnonzero(np.diff(numbers, prepend=-1))}
    return copied(view, index, view.fields.keys() - {ROW_BYTES, "split"}, starts).recounted()


def split_numbers(view: View, rows: Array) -> Array:
    """For each of these rows, the place of its split among `view.splits`."""
    numbers = {name: number for number, name in enumerate(view.splits)}
    of_slab = np.array([numbers.get(slab.split, 0) for slab in view.slabs], np.int16)
    return of_slab[view.blocks.slab][np.searchsorted(np.cumsum(view.blocks.rows), rows, side="right")]


def copied(view: View, index: Array, names: Collection[str], splits: dict[int, str] | None = None) -> View:
    """These columns of the rows `index`. `splits` names the split that starts at each of some rows of the copy."""
    runs = runs_of(view, names)
    numbers = np.searchsorted(ends_of(runs), index, side="right")
    places = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    requests: Iterable[tuple[Run, Make]] = (
        (run, functools.partial(dict, {ROW: Column(index[own[span]]), PLACE: Column(own[span])}))
        for run, own in zip(runs, places, strict=False)
        for span in spans(np.full(len(own), 2 * INDEX_BYTES))
    )
    name = fingerprint(view.identity, sorted(names), digest(index.astype("<i8").tobytes()))
    with scratch_for(view) as scratch:
        return served(view, scratch, requests, len(index), runs[0].most, name, splits)


def served(
    view: View,
    scratch: Scratch,
    requests: Iterable[tuple[Run, Make]],
    rows: int,
    most: int,
    name: str,
    splits: dict[int, str] | None = None,
) -> View:
    """The copy that has these requests' rows, in slabs without steps. Its block table does not count their classes."""
    splits = splits or {0: ""}
    nbytes = rows * (min(view.blocks.nbytes.sum() / len(view), most) + INDEX_BYTES)
    dealer = Dealer(scratch.storage, 0, rows, shares(nbytes), list(splits)[1:])
    spills = view.executor.stream(functools.partial(deal_rows, dealer), requests)
    orders = (
        (
            fingerprint(name, pile.low),
            splits[max(start for start in splits if start <= pile.low)],
            functools.partial(_sorted, pile.low, [*itertools.chain(*pile.batches())]),
        )
        for pile in dealer.piles(view.executor, itertools.chain.from_iterable(spills), _pieces)
    )
    copy = _written(view, scratch, orders)
    dealing.delete(view.executor, scratch.storage)
    return copy


def _pieces(pile: Pile) -> int:
    return count if (count := shares(pile.weight)) > 2 else 1


def deal_rows(dealer: Dealer, job: tuple[Run, Make]) -> list[Spill]:
    """Where the rows are about in order already, only the requests are dealt, and each part's task reads its rows."""
    run, requests = job[0], job[1]()
    order = np.argsort(requests[PLACE].values)
    rows, places = requests[ROW].values[order], requests[PLACE].values[order]
    turns = np.count_nonzero(np.diff(run.blocks_of(rows)) | np.diff(places // dealer.width))
    if turns < 2 * len(run.reads):
        sizes = np.minimum(take(*run.holding(rows, [ROW_BYTES]))[ROW_BYTES].values, run.most)
        return [dealer.deal(places, {ROW: Column(rows), ROW_BYTES: Column(sizes)}, fill=run.fill)]
    held, rows = run.holding(rows, run.names)
    shared = spans(row_sizes(held)[rows], 2)  # a row may be asked for many times
    return [dealer.deal(places[span], held, rows[span]) for span in shared]


def _sorted(low: int, fragments: Sequence[Fragment]) -> Columns:
    columns = dealing.loaded(fragments)
    places = columns.pop(PLACE).values - low
    if (places[1:] > places[:-1]).all():
        return columns
    order = np.empty_like(places)
    order[places] = np.arange(len(places))
    return take(columns, order)


def of_columns(like: View, columns: Columns, name: str) -> View:
    """Rows in memory, written to where `like` reads. `name` stands for their values."""
    orders: Iterable[Order] = (
        (fingerprint(name, span.start), "", functools.partial(dict, take(columns, span)))
        for span in spans(row_sizes(columns) + INDEX_BYTES)
    )
    with scratch_for(like) as scratch:
        return _written(like, scratch, orders)


def scratch_for(view: View) -> Scratch:
    shelf = view.slabs[0].shelf
    return Scratch(view.executor, shelf.scratch.shared if shelf.scratch else f"{shelf.storage.url}/scratch")


def _written(like: View, scratch: Scratch, orders: Iterable[Order]) -> View:
    made = list(like.executor.stream(functools.partial(copy_rows, scratch.storage), enumerate(orders)))
    inventory = Inventory.merge([inventory for _, _, inventory in made])
    shelf = Shelf(scratch.storage, scratch.storage.url, inventory.fields, (), scratch)
    slabs = [Slab(shelf, part, SEVERAL, SEVERAL, split) for part, split, _ in made]
    fields = CONSTANT_FIELDS | inventory.fields
    return replace(like, fields=fields, slabs=slabs, blocks=inventory.blocks, known_keep=None)


def copy_rows(storage: Storage, numbered: tuple[int, Order]) -> tuple[Part, str, Inventory]:
    number, (name, split, make) = numbered
    columns = make()
    part = write_rows(storage, name, columns, [row_count(columns)], labelled=False, side={}, facts={}).part
    return part, split, Inventory.of(part.side(storage), number, SEVERAL, 1, [])
