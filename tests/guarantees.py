"""Checks guarantees 1, 2, 3, 5 and 6 of docs/loading.md on any collection, under any options of `batches`.

    check_guarantees(dc, seed=3)                                  # shuffled or not, ranks and sizes from the seed
    check_guarantees(dc, key=["seq_tag", "segment_start"], max_padded=40, shuffle=True)

`key` names the metadata that tells rows apart. What a batch should hold comes from `dc.to_numpy()`.
"""

import itertools
import json
from collections import Counter

import numpy as np
from helpers import assert_same_batch

from dcdask import UsageError

BUDGETS = ("max_padded", "max_elements")


def keys_of(batch, key):
    return list(zip(*(batch[name].tolist() for name in key), strict=True))


def rows_of(batch, key):
    """Each row's values without their padding, by its key."""
    rows = {}
    for number, own in enumerate(keys_of(batch, key)):
        rows[own] = {}
        for name, values in batch.items():
            value, mask = values[number], batch.get(f"{name}_mask")
            if name.endswith("_mask") and name.removesuffix("_mask") in batch:
                value = value.sum()
            elif mask is not None:  # the lists' axis is the first, or with `channels_first` the last
                value = np.asarray(value)[mask[number]] if len(value) == mask.shape[1] else value[..., mask[number]]
            rows[own][name] = value
    return rows


class Job:
    """The loaders of all ranks of one training job."""

    def __init__(self, dc, key, ranks, **options):
        self.key, self.ranks, self.options = key, ranks, options
        self.loaders = [dc.batches(metadata=key, rank=rank, world_size=ranks, **options) for rank in range(ranks)]

    def start(self, epoch=None, state=None):
        for loader in self.loaders:
            if state is not None:
                loader.load_state_dict(json.loads(json.dumps(state)))
            if epoch is not None:
                loader.set_epoch(epoch)
        return self

    def refuses(self):
        """Whether the ranks cannot be even. Then every one must say so, before its first batch."""
        refusals = []
        for loader in self.loaders:
            try:
                len(loader)
            except UsageError as error:
                refusals.append(str(error))
        assert len(refusals) in (0, self.ranks)
        assert all("drop_last" in text and "even=False" in text for text in refusals), refusals
        return bool(refusals)

    def run(self, steps=None):
        """Each rank's batches."""
        return [list(itertools.islice(loader, steps)) for loader in self.loaders]

    def state(self):
        states = [loader.state_dict() for loader in self.loaders]
        assert all(state == states[0] for state in states), "the ranks' states differ"
        assert len(json.dumps(states[0])) < 2000
        return states[0]

    def keys(self, by_rank):
        return [own for batches in by_rank for batch in batches for own in keys_of(batch, self.key)]

    def check_sizes(self, by_rank):
        sizes = [[len(batch[self.key[0]]) for batch in batches] for batches in by_rank]
        assert all(0 < size <= (self.options.get("batch_size") or size) for own in sizes for size in own), sizes
        assert not self.options.get("even", True) or len(set(map(len, sizes))) == 1, sizes

    def check_complete(self, by_rank, expected, largest):
        """Every expected row once, but for what `drop_last` may leave out."""
        seen = Counter(self.keys(by_rank))
        assert max(seen.values(), default=1) == 1, "a row came twice"
        assert seen.keys() <= expected, "a row came that should not"
        allowed = self.ranks * (self.options.get("batch_size") or largest) if self.options.get("drop_last") else 1
        assert len(expected) - len(seen) < allowed, "rows are missing"


def check_guarantees(dc, key="id", *, seed=0, expected=None, thinned=False, **options):
    """`seed` picks what `options` leave open. `expected` is the set of keys, if the options leave rows out for good.

    Pass `thinned=True` for a collection of which each epoch keeps only some rows, as a mix with shares does.
    """
    key, rng = [key] if isinstance(key, str) else list(key), np.random.default_rng(seed)
    whole = dc.to_numpy(metadata=key)
    truth = rows_of(whole, key)
    assert len(truth) == len(dc), "`key` does not tell the rows apart"
    if expected is not None:
        truth = {own: truth[own] for own in (each if isinstance(each, tuple) else (each,) for each in expected)}
    options = {"shuffle": bool(rng.integers(4)), "seed": seed, "threads": 0, **options}
    epoch, parts = int(rng.integers(5)), options.get("epochs_per_pass", 1)

    def deal():
        """Ranks and sizes for one job."""
        sizes = {name: max(1, int(options[name] * rng.uniform(0.5, 2))) for name in BUDGETS if options.get(name)}
        if not sizes or options.get("batch_size"):
            sizes["batch_size"] = int(rng.integers(1, max(len(truth) // 4, 2) + 1))
        return {"ranks": int(rng.choice([1, 2, 3, 4, 8])), **options, **sizes}

    # The rows of this epoch, from one rank that drops nothing; and those of its whole pass.
    alone = Job(dc, key, **deal() | {"ranks": 1, "drop_last": False})
    epochs = {n: alone.start(n).run() for n in range(epoch - epoch % parts, epoch - epoch % parts + parts)}
    in_pass = [own for by_rank in epochs.values() for own in alone.keys(by_rank)]
    assert len(in_pass) == len(set(in_pass)), "a row came twice in a pass"
    if thinned or options.get("resample") or options.get("drop_share"):
        assert set(in_pass) <= truth.keys()
    else:
        assert set(in_pass) == truth.keys()
    kept = set(alone.keys(epochs[epoch]))

    first = {"drop_last": not rng.integers(4), "even": bool(rng.integers(6))} | deal() | options
    job = Job(dc, key, **first).start(epoch)
    if job.refuses():
        assert len(kept) < 2 * job.ranks or _may_go_alone(first)
        job = Job(dc, key, **(first := first | {"even": False})).start(epoch)
    lengths = list(map(len, job.loaders))
    by_rank = job.run()
    assert list(map(len, by_rank)) == lengths
    job.check_sizes(by_rank)
    job.check_complete(by_rank, kept, len(kept) + 1)
    for batch in itertools.chain(*by_rank):
        _check_values(batch, key, truth, skip={"weight"} if options.get("resample") else set())

    threaded = Job(dc, key, **first | {"threads": 2}).start(epoch)
    _assert_same(threaded.run(), by_rank)

    # Stop somewhere, and go on as before: exactly the remaining batches.
    steps = int(rng.integers(min(lengths) + 1))
    head = job.start(epoch).run(steps)
    state = job.state()
    _assert_same(threaded.start(epoch, state).run(), [batches[steps:] for batches in by_rank])

    # Go on in other ways, several times: exactly the remaining rows.
    left, handed_out = kept - set(job.keys(head)), steps
    for last in (False, False, True):
        job = Job(dc, key, **{"drop_last": not rng.integers(4)} | deal()).start(state=state)
        if job.refuses():
            job = Job(dc, key, job.ranks, **job.options | {"even": False}).start(state=state)
        lengths = [len(loader) - handed_out for loader in job.loaders]
        steps = None if last else int(rng.integers(min(lengths) + 1))
        by_rank = job.run(steps)
        if last:
            assert list(map(len, by_rank)) == lengths
            job.check_sizes(by_rank)
            job.check_complete(by_rank, left, len(left) + 1)
        else:
            seen = job.keys(by_rank)
            assert len(seen) == len(set(seen) & left), "a row came twice after a resume"
            left, handed_out, state = left - set(seen), handed_out + steps, job.state()


def _may_go_alone(options):
    return options.get("batch_size") == 1 or any(options.get(name) for name in (*BUDGETS, "buckets", "group_by"))


def _assert_same(got, expected):
    assert list(map(len, got)) == list(map(len, expected))
    for one, other in zip(itertools.chain(*got), itertools.chain(*expected), strict=True):
        assert_same_batch(one, other)


def _check_values(batch, key, truth, skip):
    for own, row in rows_of(batch, key).items():
        for name in row.keys() - skip:
            got, expected = np.asarray(row[name]), np.asarray(truth[own][name])
            assert np.array_equal(got, expected, equal_nan=got.dtype.kind == "f"), (own, name, got, expected)
