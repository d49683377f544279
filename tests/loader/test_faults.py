"""Damage, failing reads, forks and cold starts."""

import errno
import itertools
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from helpers import PIPELINE, assert_same_batch, convert, ids, jet_files, write_root

import dcdask
from dcdask import DamagedStoreError, RunError, StoreError


def make(view, **options):
    return view.batches(10, **{"shuffle": True, "metadata": "id", **options})


def flipped(data):
    return data[:20] + bytes([data[20] ^ 1]) + data[21:]


DAMAGE = {
    "missing": Path.unlink,
    "flipped": lambda path: path.write_bytes(flipped(path.read_bytes())),
    "short": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 2, "max_padded": 20}])
@pytest.mark.parametrize("array", ["lists_float32", "*_count"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_chunk_is_an_error_that_names_its_part_and_file(dc, tmp_path, damage, array, options):
    store, file = shutil.copytree(dc.store, tmp_path / "store.zarr"), dc.view.files[-1]
    (shard,) = (store / file.parts[0].folder).glob(f"{array}/c.*")
    DAMAGE[damage](shard)
    with pytest.raises(DamagedStoreError, match=f"{file.parts[0].fingerprint}.*{Path(file.path).name}"):
        list(make(dcdask.open(store), **options))


def test_after_an_error_the_state_is_that_of_the_batches_handed_out(dc, tmp_path, small_windows):
    store = shutil.copytree(dc.store, tmp_path / "store.zarr")
    shutil.rmtree(store / dc.view.files[-1].parts[0].folder)
    loader, seen = make(dcdask.open(store), shuffle=False), []
    with pytest.raises(DamagedStoreError):
        seen.extend(loader)
    mended = make(dc, shuffle=False)
    mended.load_state_dict(loader.state_dict())
    assert ids(seen) + ids(mended) == list(range(120))


@pytest.fixture
def failing_disk(monkeypatch):
    """Opening a shard fails with the next error number of this list, while it has any."""
    errors = []

    def flaky(path, *arguments, real=os.open, **keywords):
        if "/c.0" in str(path) and errors:
            raise OSError(number := errors.pop(), os.strerror(number))
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", flaky)
    return errors


def test_transient_read_errors_change_no_batch(dc, failing_disk):
    expected = list(make(dc))
    failing_disk += [errno.EIO, errno.ESTALE, errno.EAGAIN]
    for got, batch in zip(make(dc), expected, strict=True):
        assert_same_batch(got, batch)
    assert not failing_disk


def test_reads_are_retried_for_a_limited_time_and_lasting_errors_not_at_all(dc, failing_disk, monkeypatch):
    monkeypatch.setenv("DCDASK_RETRY_SECONDS", "0.3")
    failing_disk += [errno.EIO] * 1000
    with pytest.raises(StoreError, match="Input/output error"):
        list(make(dc, threads=0))
    assert 980 < len(failing_disk) < 998
    failing_disk[:] = [errno.EACCES] * 2
    with pytest.raises(StoreError, match="Permission denied"):
        list(make(dc, threads=0))
    assert len(failing_disk) == 1


def test_a_filter_that_changes_its_mind_is_an_error(dc, monkeypatch):
    def loader_fickle(values):
        return values < int(os.environ.get("FICKLE_LIMIT", "60"))

    dcdask.register(loader_fickle)
    view = dc.filter("loader_fickle(id)")
    monkeypatch.setenv("FICKLE_LIMIT", "55")
    with pytest.raises(RunError, match="same result every time"):
        list(make(view, threads=0))


def test_batches_that_padding_makes_large_are_not_made_far_ahead(tmp_path):
    counts = np.where(np.arange(2000) % 100, 1, 1000)  # a batch of 100 rows holds 4 kB, and is padded to 500 kB
    file = write_root(tmp_path / "a.root", {"x": ak.unflatten(np.ones(counts.sum(), "f4"), counts)})
    view, made = convert({"inputs": {"x": {"columns": ["x"]}}}, [file], tmp_path / "store.zarr"), []
    loader = view.batches(100, shuffle=False, memory="10MB", threads=4, transform=lambda batch, rng: made.append(1))
    for taken, _ in enumerate(loader, 1):
        time.sleep(0.01)
        assert len(made) - taken <= 3
    assert len(made) == 20


def test_a_loop_that_ends_early_leaves_no_thread(dc, small_windows):
    before = set(threading.enumerate())
    for _ in make(dc, threads=3):
        started = set(threading.enumerate()) - before
        break
    assert started
    for thread in started:
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"max_padded": 20}])
def test_forked_children_go_on_with_the_parents_loop_and_start_their_own(dc, small_windows, options):
    reference = make(dc, **options)
    expected = [ids(reference), ids(reference)]
    loader, context = make(dc, threads=2, **options), multiprocessing.get_context("fork")
    loop, results = iter(loader), context.Queue()
    head = ids(itertools.islice(loop, 2))
    children = [
        context.Process(target=lambda: results.put([head + ids(loop), ids(loader)]), daemon=True) for _ in range(2)
    ]
    for child in children:
        child.start()
    assert [results.get(timeout=120) for _ in children] == [expected] * 2
    assert head + ids(loop) == expected[0]


@pytest.mark.slow
def test_a_script_that_leaves_a_loop_open_exits_quietly(dc):
    script = "import dcdask, sys; loop = iter(dcdask.open(sys.argv[1]).batches(2, shuffle=True)); next(loop)"
    done = subprocess.run([sys.executable, "-c", script, dc.store], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


COLD = """
import pickle, sys, dcdask
batches = list(dcdask.open(sys.argv[1]).batches(max_padded=40, shuffle=True, metadata="id"))
sys.stdout.buffer.write(pickle.dumps((dcdask.__file__, batches)))
"""


def cold_starts(dc, count, folder, **environment):
    """Start processes at once on a copy of the package, which has no compiled loops yet."""
    package = Path(dcdask.__file__).parent
    if not (folder / "dcdask").exists():
        shutil.copytree(package, folder / "dcdask", ignore=shutil.ignore_patterns("__pycache__"))
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | environment
    call = [sys.executable, "-c", COLD, dc.store]
    started = [subprocess.Popen(call, cwd=folder, env=environment, stdout=subprocess.PIPE) for _ in range(count)]
    expected = list(dc.batches(max_padded=40, shuffle=True, metadata="id"))
    for output in [process.communicate()[0] for process in started]:
        path, batches = pickle.loads(output)
        assert Path(path).is_relative_to(folder)
        for got, batch in zip(batches, expected, strict=True):
            assert_same_batch(got, batch)


@pytest.mark.slow
def test_without_a_writable_folder_for_numbas_cache_batches_are_the_same(dc, tmp_path):
    package = shutil.copytree(
        Path(dcdask.__file__).parent, tmp_path / "dcdask", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()  # not even root can make a folder where a file is
    (home := tmp_path / "home").touch()
    cold_starts(dc, 1, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home))
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.slow
def test_8_cold_starts_at_once_give_the_same_batches_and_a_sound_cache(dc, tmp_path):
    cold_starts(dc, 8, tmp_path)
    assert list(tmp_path.rglob("*.nbi"))
    cold_starts(dc, 1, tmp_path)


LATE = """
import json, sys, dcdask, torch.distributed
store, meeting, rank = sys.argv[1:]
loader = dcdask.open(store).filter("id < 8").batches(2, shuffle=True, metadata="id")
alone = len(loader)
torch.distributed.init_process_group("gloo", init_method=f"file://{meeting}", rank=int(rank), world_size=2)
print(json.dumps([alone, len(loader), [int(each) for batch in loader for each in batch["id"]]]))
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_ranks_that_start_after_the_loader_was_made_share_its_rows(dc, tmp_path):
    pytest.importorskip("torch")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    calls = [[sys.executable, "-c", LATE, dc.store, tmp_path / "meeting", str(rank)] for rank in range(2)]
    started = [subprocess.Popen(call, env=environment, stdout=subprocess.PIPE) for call in calls]
    found = [json.loads(process.communicate()[0].splitlines()[-1]) for process in started]
    assert [(alone, length, len(rows)) for alone, length, rows in found] == [(4, 2, 4)] * 2
    assert sorted(found[0][2] + found[1][2]) == list(range(8))


@pytest.mark.parametrize("threads", [0, 1])
def test_a_stop_iteration_in_a_transform_does_not_end_the_epoch(dc, threads):
    few = iter(range(3))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(dc.batches(10, shuffle=True, threads=threads, transform=lambda batch, _: batch | {"n": next(few)}))


@pytest.mark.slow
def test_data_loader_workers_that_would_each_give_every_row_are_refused(dc):
    from torch.utils.data import DataLoader, IterableDataset

    class Own(IterableDataset):
        def __iter__(self):
            yield from dc.batches(10, shuffle=True, metadata="id")

    assert sorted(ids(DataLoader(Own(), batch_size=None, num_workers=1))) == list(range(len(dc)))
    with pytest.raises(dcdask.UsageError, match="every row again"):
        list(DataLoader(Own(), batch_size=None, num_workers=2))


def test_a_store_of_statistics_alone_gives_no_empty_epoch(tmp_path):
    dc = convert(PIPELINE, jet_files(tmp_path, [20]), tmp_path / "store", stats_only=True)
    with pytest.raises(dcdask.UsageError, match="--stats-only"):
        dc.batches(4, shuffle=True)
