"""Copying rows into temporary parts in any order, with a bounded number of them in memory."""

import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dcdask.columns import Array, Columns, concatenate, offsets_of, row_count, take
from dcdask.errors import StoreError
from dcdask.hashing import digest, fingerprint
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.store.parts import Part
from dcdask.store.storage import Storage
from dcdask.view.scratch import Scratch
from dcdask.view.slabs import CONSTANT_FIELDS, SEVERAL, Shelf, Slab
from dcdask.view.view import Read, View
from dcdask.view.writing import Inventory, row_sizes, write_rows

COPY_BYTES = 32_000_000  # in one part, and so in one task
_INDEX_BYTES = 32  # that a task needs for each row besides its values
WAYS = 16  # sorted runs that a pass merges
Order = tuple[str, str, Callable[[], Columns]]  # a part's fingerprint and split, and what makes its rows


def gathered(view: View, index: Array) -> View:
    """The view whose row i is row `index[i]` of this one. Its splits can be taken if each one's rows are together."""
    if not len(index) or np.array_equal(index, np.arange(len(view))):
        return view if len(index) else view.only(slice(0))
    splits = np.array(list(view.splits), object)
    numbers = split_numbers(view)[index]
    apart = (np.diff(numbers) >= 0).all()
    names = view.fields.keys() - {ROW_BYTES, *["split"] * bool(apart)}
    return copied(view, index, names, splits[numbers] if apart else None).recounted()


def split_numbers(view: View) -> Array:
    """For each row, the place of its split among `view.splits`."""
    numbers = {name: number for number, name in enumerate(view.splits)}
    of_slab = np.array([numbers.get(slab.split, 0) for slab in view.slabs], np.int16)
    return np.repeat(of_slab[view.blocks.slab], view.blocks.rows)


def copied(view: View, index: Array, names: Collection[str], splits: Array | None = None) -> View:
    """These columns of the rows `index`, in slabs without steps. The block table does not count their classes.

    Where a part would take a few rows from each of many blocks, this is a merge sort: the first pass sorts each
    run of the view by destination, and each further pass merges `WAYS` runs.
    """
    sizes = view.read([ROW_BYTES])[ROW_BYTES].values + _INDEX_BYTES
    runs, sizes, merged = (offsets_of(sizes) // COPY_BYTES)[index], sizes[index], 1
    while runs.max() // merged > runs.min() // merged and _is_scattered(view, index, sizes):
        order = np.argsort(runs // merged, kind="stable")
        view = _pass(view, index[order], sizes[order], names, None, merged > 1)
        index, merged = _inverse(order), merged * WAYS
    return _pass(view, index, sizes, names, splits, merged > 1)


def _inverse(order: Array) -> Array:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


def _spans(sizes: Array, splits: Array | None = None) -> list[tuple[int, int]]:
    """The rows of each new part."""
    ends = np.diff(offsets_of(sizes)[:-1] // COPY_BYTES) > 0
    ends = ends if splits is None else ends | (splits[1:] != splits[:-1])
    return list(itertools.pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(sizes)]))


def _blocks_of(first_rows: Array, rows: Array) -> Array:
    return np.unique(np.searchsorted(first_rows, rows, side="right") - 1)


def _is_scattered(view: View, index: Array, sizes: Array) -> bool:
    """Whether copying at once would read more than two passes do."""
    first_rows, nbytes = offsets_of(view.blocks.rows), view.blocks.nbytes
    read = sum(nbytes[_blocks_of(first_rows, index[a:b])].sum() for a, b in _spans(sizes))
    return bool(read > nbytes.sum() + 4 * sizes.sum())


def _pass(view: View, index: Array, sizes: Array, names: Collection[str], splits: Array | None, spent: bool) -> View:
    """`spent` says that the view is the result of the pass before, which nothing needs after this one."""
    first_rows, reads = offsets_of(view.blocks.rows), list(view.reads())

    def orders() -> Iterator[Order]:
        for a, b in _spans(sizes, splits):
            blocks = _blocks_of(first_rows, index[a:b])
            name = fingerprint(view.identity, sorted(names), digest(index[a:b].astype("<i8").tobytes()))
            rows = functools.partial(_picked, [reads[n] for n in blocks], first_rows[blocks], index[a:b], names)
            yield name, "" if splits is None else splits[a], rows

    result = _written(view, orders())
    if spent:
        view.executor.call(operator.methodcaller("delete", "parts"), view.slabs[0].shelf.storage)
    return result


def _picked(reads: Sequence[Read], first_rows: Array, index: Array, names: Collection[str]) -> Columns:
    """The rows `index`, from the blocks that start at `first_rows`."""
    order = np.argsort(index, kind="stable")
    rising = index[order]
    wanted = np.split(rising, np.searchsorted(rising, first_rows[1:]))
    columns = concatenate(
        [
            _take(slab.read(start, stop, names), rows - first)
            for (slab, start, stop), rows, first in zip(reads, wanted, first_rows, strict=True)
        ]
    )
    return _take({name: columns[name] for name in sorted(names)}, _inverse(order))


def _take(columns: Columns, rows: Array) -> Columns:
    """A few at a time, so that the numbers of their lists' elements stay in the CPU's cache."""
    if (np.diff(rows) == 1).all():
        return take(columns, slice(rows[0], rows[-1] + 1))
    longest = max(len(column.values) for column in columns.values())
    pieces = 1 + len(rows) * longest // row_count(columns) // 65_536
    return concatenate([take(columns, piece) for piece in np.array_split(rows, pieces)])


def of_columns(like: View, columns: Columns, name: str) -> View:
    """Rows in memory, written to where `like` reads. `name` stands for their values."""
    spans = _spans(row_sizes(columns) + _INDEX_BYTES)
    return _written(
        like, ((fingerprint(name, a), "", functools.partial(dict, take(columns, slice(a, b)))) for a, b in spans)
    )


def _written(like: View, orders: Iterable[Order]) -> View:
    shelf = like.slabs[0].shelf
    beside = shelf.scratch.shared if shelf.scratch else f"{shelf.storage.url}/scratch"
    scratch = Scratch(like.executor, beside)
    try:
        made = list(like.executor.stream(functools.partial(copy_rows, scratch.storage), enumerate(orders)))
    except StoreError as error:
        if scratch.storage.url in str(error):
            error.args = (f"{error} It is temporary: to have it elsewhere, set DCDASK_SCRATCH to a folder.",)
        raise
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
