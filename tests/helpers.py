"""Small source files and stores, for tests of every area."""

import contextlib
import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import awkward as ak
import numpy as np
import uproot

import dcdask
from dcdask.cli import status_of

CHECKOUT = Path(__file__).parent.parent
DATA = CHECKOUT.parent / "shared" / "data"

# For the columns of `jets`. Pass `PIPELINE | {...}` to change a section.
PIPELINE = {
    "inputs": {
        "jet": {"columns": ["pt", "eta"]},
        "part": {"columns": ["part_pt", "part_eta"], "length": 4},
    },
    "labels": {"classes": {"a": "kind == 0", "b": "kind == 1", "c": "kind == 2"}},
    "metadata": ["id", "pt"],
}


def jets(rows, first_id=0, kind=None, seed=0):
    """Columns of random jets with 0 to 6 particles. `id` counts from `first_id`; `kind` is 0, 1 or 2."""
    rng = np.random.default_rng([seed, first_id])
    counts = rng.integers(0, 7, rows)
    kinds = rng.integers(0, 3, rows) if kind is None else np.broadcast_to(kind, rows)
    return {
        "id": np.arange(first_id, first_id + rows),
        "kind": kinds.astype("i4"),
        "pt": (20 + rng.exponential(30 + 10 * kinds, rows)).astype("f4"),
        "eta": rng.uniform(-2, 2, rows).astype("f4"),
        "part_pt": ak.unflatten(rng.exponential(5, counts.sum()).astype("f4"), counts),
        "part_eta": ak.unflatten(rng.normal(0, 0.3, counts.sum()).astype("f4"), counts),
    }


def write_root(path, columns, tree="tree", basket=None):
    """Write a TTree, with `basket` entries in each basket. Returns the path."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    arrays = {name: ak.Array(values) for name, values in columns.items()}
    entries = len(next(iter(arrays.values())))
    with uproot.recreate(path) as file:
        made = file.mktree(tree, {name: array.type.content for name, array in arrays.items()})
        for start in range(0, entries, basket or max(entries, 1)):
            made.extend({name: array[start : start + (basket or entries)] for name, array in arrays.items()})
    return Path(path)


def jet_files(folder, sizes, kinds=None, first_id=0):
    """A ROOT file of `jets` for each size, with ids that run through them all."""
    firsts = first_id + np.cumsum([0, *sizes])
    return [
        write_root(Path(folder) / f"jets_{first:08d}_{n}.root", jets(size, first, kinds and kinds[n]))
        for n, (size, first) in enumerate(zip(sizes, firsts, strict=False))
    ]


def convert(pipeline, files, store, **options):
    """`dcdask.convert` in this process, which saves starting a cluster."""
    return dcdask.convert(pipeline, files, store, **{"workers": 0, "progress": False, **options})


def ids(batches):
    """The `id` of each row of some batches, which need `metadata="id"`."""
    return [int(each) for batch in batches for each in batch["id"]]


def assert_same_batch(got, expected, **tolerance):
    """Equal keys, types and values; with `rtol` or `atol`, floats may differ that much."""
    assert got.keys() == expected.keys()
    for key, values in expected.items():
        assert (got[key].dtype, got[key].shape) == (values.dtype, values.shape), key
        if tolerance and values.dtype.kind == "f":
            np.testing.assert_allclose(got[key], values, err_msg=key, **tolerance)
        else:
            np.testing.assert_array_equal(got[key], values, err_msg=key)


def count_rows_read(monkeypatch, column):
    """A list that gets the number of rows of each read of this stored column from now on."""
    from dcdask.store import groups

    def counting(spans, names, real=groups.tables):
        rows.extend(stop - start for _, start, stop in spans if column in names)
        return real(spans, names)

    rows = []
    monkeypatch.setattr(groups, "tables", counting)
    return rows


def command(*arguments):
    """Run `dcdask ...` in this process. Gives `status`, `out` and `err`."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = status_of(list(map(str, arguments)))
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def process(*arguments, **keywords):
    """Start `dcdask ...` as a process of its own, in a new process group."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    return subprocess.Popen([sys.executable, "-m", "dcdask", *map(str, arguments)], **pipes | keywords)
