import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import command, convert, jet_files
from stores import WEIGHTED, assert_same_rows, contents, everything, flip, part_folder

import dcdask
from dcdask.store import leases
from dcdask.store.sealed import seal
from dcdask.store.versions import Store


def size(folder):
    return sum(map(len, contents(folder).values()))


def test_gc_only_says_what_it_would_delete_and_then_deletes_just_that(store, files):
    dcdask.remove(store, files[0])
    expected, before, total = everything(store), contents(store), size(store)
    assert "would delete" in command("gc", store, "--keep", 1).out
    foreseen = dcdask.gc(store, keep=1)
    assert (contents(store), foreseen.versions, foreseen.parts) == (before, [1, 2], 1)
    assert json.loads(command("gc", store, "--keep", 1, "--delete", "--json").out)["keys"] == foreseen.keys
    assert (total - size(store), len(list(store.glob("parts/*")))) == (foreseen.nbytes, 2)
    assert_same_rows(store, expected)
    assert dcdask.validate(store)
    assert not dcdask.gc(store, keep=1).keys


def test_every_version_is_kept_by_default(store, files):
    dcdask.remove(store, files[0])
    before = contents(store)
    assert dcdask.gc(store, delete=True).kept == [1, 2, 3]
    assert contents(store) == before


def test_a_tagged_version_is_kept_and_no_number_is_used_again(store, files):
    old = everything(f"{store}@1")
    dcdask.tag(f"{store}@1", "paper")
    convert(WEIGHTED | {"select": "pt > 30"}, files, store)
    assert dcdask.gc(store, keep=1, delete=True).versions == [2]
    assert_same_rows(f"{store}@paper", old)
    with pytest.raises(dcdask.UsageError, match="no version 2"):
        dcdask.open(f"{store}@2")
    run = convert(WEIGHTED, files, store).run
    assert (run.version, run.tasks_run) == (4, 1)


def test_leftovers_go_and_the_users_own_files_stay(store):
    for name in ("README", "parts/notes.txt", "versions/mine.json", "scratch/dcdask-1/zarr.json"):
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        (store / name).write_text("mine")
    before, folder = contents(store), part_folder(store, 0)
    (folder.parent / "0123456789ab").mkdir()
    for path in (folder.parent / "0123456789ab/zarr.json", folder / ".draft-12", store / "versions/blocks-00.npz"):
        path.write_text("left over")
    dcdask.gc(store, delete=True)
    assert contents(store) == before
    assert dcdask.gc(store, scratch=True, delete=True).keys == ["scratch"]


@pytest.mark.parametrize("name", ["versions/000001.json", "tags/paper.json"])
def test_gc_deletes_nothing_while_it_cannot_tell_what_is_needed(store, files, name):
    dcdask.tag(f"{store}@1", "paper")
    dcdask.remove(store, files[0])
    flip(store / name)
    before = contents(store)
    assert command("gc", store, "--keep", 1, "--delete").status == 1
    assert contents(store) == before


def test_keeping_no_version_is_refused(store):
    assert command("gc", store, "--keep", 0, "--delete").status == 2


def test_gc_beside_a_running_conversion_loses_nothing(store, files, tmp_path, monkeypatch):
    """The run has written one part and counts on another that no kept version holds."""
    dcdask.remove(store, files[0])
    files += jet_files(tmp_path / "in", [20], first_id=120)
    publish, seen = Store.publish, []

    def publish_after_gc(*arguments):
        seen.extend([command("gc", store, "--keep", 1, "--delete"), command("gc", store, "--keep", 1)])
        return publish(*arguments)

    monkeypatch.setattr(Store, "publish", publish_after_gc)
    convert(WEIGHTED, files, store)
    assert (seen[0].status, "being written" in seen[0].err, "being written" in seen[1].out) == (1, True, True)
    assert everything(store)["id"].tolist() == list(range(140))


def test_a_conversion_waits_for_a_gc_that_has_begun(store, files):
    dcdask.remove(store, files[0])
    storage = Store.at(store).storage
    with ThreadPoolExecutor() as pool, leases.hold(storage, "gc"):
        run = pool.submit(convert, WEIGHTED, files, store)
        while not leases.holders(storage, "write"):
            time.sleep(0.01)
        time.sleep(0.3)
        storage.delete(Store.at(store).manifest(1).parts[0].folder)
        assert not run.done()
    assert everything(run.result().store)["id"].tolist() == list(range(120))


def far_lease(store, age):
    content = {"kind": "write", "started": 0, "renewed": time.time() - age, "state": {}, "machine": "far", "pid": 7}
    Store.at(store).storage.replace("leases/far.json", seal(content))


def test_a_lease_of_another_machine_counts_until_it_lapses(store, monkeypatch):
    monkeypatch.setattr(leases, "_RENEWAL", 0.01)
    far_lease(store, 10)
    assert dcdask.gc(store).running
    far_lease(store, leases.LIFETIME + 1)
    assert dcdask.gc(store, delete=True).keys == ["leases/far.json"]


def test_a_lease_that_is_being_renewed_counts_however_wrong_its_clock(store, files, monkeypatch):
    far_lease(store, 7200)
    monkeypatch.setattr("time.sleep", lambda seconds: far_lease(store, 7190))
    convert(WEIGHTED, files, store)  # which clears away the leases of ended runs
    assert dcdask.gc(store).running


def test_a_run_whose_lease_lapsed_publishes_nothing(store, files, monkeypatch):
    monkeypatch.setattr(leases, "LIFETIME", 0)
    with pytest.raises(dcdask.RunError, match="lease"):
        dcdask.remove(store, files[0])
    assert Store.at(store).versions() == [1, 2]


def test_two_appends_and_a_remove_that_race_for_one_number_all_land(store, files, tmp_path, monkeypatch):
    more = jet_files(tmp_path / "more", [10, 15], first_id=120)
    publish, together = Store.publish, threading.Barrier(3)

    def publish_together(self, manifest, blocks, after):
        if after == 2:
            together.wait(60)
        return publish(self, manifest, blocks, after)

    monkeypatch.setattr(Store, "publish", publish_together)
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(convert, WEIGHTED, path, store, append=True) for path in more]
        runs.append(pool.submit(dcdask.remove, store, files[0]))
    assert sorted(run.result().version for run in runs) == [3, 4, 5]
    assert sorted(everything(store)["id"]) == list(range(30, 145))
    order = [file.path for file in Store.at(store).manifest(5).files]
    assert_same_rows(store, convert(WEIGHTED, order, tmp_path / "once").store)
