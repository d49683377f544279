"""Pairing each row of one view with the row of another that has its key: a hash join, pile by pile."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dcdask.columns import Array, Column, Columns, concatenate, offsets_of, take
from dcdask.execution import Executor
from dcdask.hashing import row_hash
from dcdask.pipeline.model import TRAIN
from dcdask.store.storage import Storage
from dcdask.view.dealing import INDEX_BYTES, PLACE, Dealer, Pile, loaded, shares, singly, spans
from dcdask.view.gathering import ROW, Make, Run, ends_of
from dcdask.view.matching import Faults, Index, Keys, hash_rows, values_at
from dcdask.view.slabs import Read
from dcdask.view.spilling import Fragment, Spill
from dcdask.view.view import View, scan_blocks

KEY_BYTES = 3 * INDEX_BYTES  # for a row's hash, number and share of a table
_Batches = list[list[Fragment]]


@dataclass(frozen=True, eq=False)
class Side:
    """A view, and the columns that hold its keys; or keys from elsewhere, one for each of its rows."""

    view: View
    keys: Sequence[str] | Keys
    name: str

    def value(self, row: int) -> tuple[Any, ...]:
        return self.keys.value(row) if isinstance(self.keys, Keys) else values_at(self.view, self.keys, row)

    def jobs(self) -> Iterator[tuple[int, Callable[[], Array], Array, Array]]:
        """Runs of blocks: their first row, what hashes their keys, and each one's rows and whether they train."""
        counts, reads = self.view.blocks.rows, list(self.view.reads())
        bounds, trains = offsets_of(counts), np.array([slab.split == TRAIN for slab, _, _ in reads], bool)
        for span in spans(counts * KEY_BYTES):
            if isinstance(self.keys, Keys):
                hashes = functools.partial(np.asarray, self.keys.hashes[bounds[span.start] : bounds[span.stop]])
            else:
                hashes = functools.partial(_hash_blocks, self.keys, reads[span])
            yield int(bounds[span.start]), hashes, counts[span], trains[span]

    def piles(self, executor: Executor, storage: Storage, count: int) -> dict[int, Pile]:
        dealer = Dealer(storage, 0, count, count)
        spills = executor.stream(functools.partial(deal_keys, dealer, count), self.jobs())
        return {pile.low: pile for pile in dealer.piles(executor, spills, singly)}


def _hash_blocks(stored: Sequence[str], reads: list[Read]) -> Array:
    return np.concatenate(scan_blocks(functools.partial(hash_rows, stored), stored, reads))


def deal_keys(dealer: Dealer, count: int, job: tuple[int, Callable[[], Array], Array, Array]) -> Spill:
    first, hash_keys, counts, trains = job
    hashes = hash_keys()
    places = ((hashes[:, 1] >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).view(np.int64)
    own = {"hash": hashes, "row": first + np.arange(len(hashes)), "trains": np.repeat(trains, counts)}
    return dealer.deal(places, {name: Column(values) for name, values in own.items()})


@dataclass(frozen=True, eq=False)
class Findings:
    repeated: Faults  # among their keys
    absent: Faults  # of ours
    checksum: int  # of all pairs, in any order
    train_alike: bool  # whether either both rows of each pair are for training, or neither is

    def __add__(self, other: Self) -> "Findings":
        tallies = self.repeated + other.repeated, self.absent + other.absent
        return Findings(*tallies, (self.checksum + other.checksum) % 2**64, self.train_alike and other.train_alike)


def paired(
    ours: Side, theirs: Side, runs: Sequence[Run], storage: Storage
) -> tuple[Iterator[tuple[Run, Make]], Findings]:
    """For each of our rows, a request for their row with its key. `runs` are of their view."""
    executor, count = ours.view.executor, shares(max(len(ours.view), len(theirs.view)) * KEY_BYTES)
    sides = [side.piles(executor, storage, count) for side in (ours, theirs)]
    jobs = ([piles[n].batches() if n in piles else [] for piles in sides] for n in range(count))
    dealer = Dealer(storage, 0, len(runs), max(len(runs), 1))
    results = list(executor.stream(functools.partial(match_keys, dealer, ends_of(runs)), jobs))
    found = functools.reduce(Findings.__add__, (own for _, own in results))
    found.repeated.refuse(
        f"are repeated in {theirs.name}", theirs.value, "Join on more columns, or filter the repeats out."
    )
    absence = f"of {ours.name} are absent from {theirs.name}"
    found.absent.refuse(absence, ours.value, "Filter them out, or list the rows to keep in `tags`.")
    piles = dealer.piles(executor, itertools.chain.from_iterable(spills for spills, _ in results), singly)
    return ((runs[pile.low], functools.partial(_requests, each)) for pile in piles for each in pile.batches()), found


def _requests(fragments: Sequence[Fragment]) -> Columns:
    pairs = loaded(fragments)
    return {ROW: pairs["theirs"], PLACE: pairs["ours"]}


def match_keys(dealer: Dealer, run_ends: Array, job: list[_Batches]) -> tuple[list[Spill], Findings]:
    """One pile of each side. Its different keys fit in memory, but any number of rows may share one."""
    ours, theirs = job
    known, index = _distinct(map(loaded, theirs))
    runs = np.searchsorted(run_ends, known["row"].values, side="right")
    spills, checksum, alike = [], 0, True

    def unmatched() -> Iterator[Columns]:
        nonlocal checksum, alike
        for own in map(loaded, ours):
            at = index.places(own["hash"].values)
            if at.min() < 0:
                yield take(own, np.flatnonzero(at < 0))
                continue
            rows, other = own["row"].values, known["row"].values[at]
            checksum += int(row_hash([rows, other], 0).sum())
            alike = alike and np.array_equal(own["trains"].values, known["trains"].values[at])
            spills.append(dealer.deal(runs[at], {"ours": Column(rows), "theirs": Column(other)}))

    absent = Faults.of(_distinct(unmatched())[0]["row"].values)
    repeated = Faults.of(known["row"].values[known["repeated"].values])
    return spills, Findings(repeated, absent, checksum % 2**64, alike)


def _distinct(batches: Iterable[Columns]) -> tuple[Columns, Index]:
    """The first row of each key, with whether there are further ones."""
    flags = Column(np.empty(0, bool))
    known = {"hash": Column(np.empty((0, 2), np.uint64)), "row": Column(np.empty(0, np.int64))}
    known |= {"trains": flags, "repeated": flags}
    index = Index(known["hash"].values)
    for batch in batches:
        known = concatenate([known, batch | {"repeated": Column(np.zeros(len(batch["row"]), bool))}])
        index = Index(known["hash"].values)
        if (again := index.firsts != np.arange(len(index.firsts))).any():
            known["repeated"].values[index.firsts[again]] = True
            known = take(known, np.flatnonzero(~again))
            index = Index(known["hash"].values)
    return known, index
