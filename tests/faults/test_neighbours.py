"""Another command runs to its end between any two file operations of a first."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from faults.scenes import slice_and_whole, sliced, some
from faults.steps import CHANGES, READS, Nth, at_each_step, steps_of
from helpers import convert, jet_files
from stores import WEIGHTED, assert_same_rows, everything

import dcdask
from dcdask.execution import Threads
from dcdask.store import leases
from dcdask.store.versions import Store

VISIBLE = {"link", "replace", "unlink", "rmdir", "create", "open", "listdir", "scandir"}  # to another process


def interleavings(scene, first, second, whole, kinds=VISIBLE):
    scene.reset()
    for number in some(range(len(steps_of(scene.store, kinds, first))), whole):
        scene.reset()
        with at_each_step(scene.store, kinds, visitor := Nth(number, lambda kind: second())):
            first()
        if visitor.came:
            yield number


@sliced("command", ["convert", "append"], "append")
def test_the_same_command_twice_at_once_makes_each_part_and_one_version(scene_of, command, whole, tally):
    scene = scene_of(command)
    for _ in interleavings(scene, scene.act, scene.act, whole):
        assert len(list(scene.store.glob("parts/*/*.npz"))) == len(list(scene.store.glob("parts/*")))
        scene.check_recovery()
        tally["one version"] += 1


@slice_and_whole
def test_two_appends_at_once_both_land(scene_of, tmp_path, whole, tally):
    scene, other = scene_of("append"), jet_files(tmp_path, [10], first_id=90)
    for number in interleavings(scene, scene.act, lambda: convert(WEIGHTED, other, scene.store, append=True), whole):
        assert sorted(everything(scene.store)["id"]) == list(range(100)), number
        assert (dcdask.validate(scene.store).ok, Store.at(scene.store).versions()) == (True, [1, 2, 3])
        tally["both landed"] += 1


@slice_and_whole
def test_gc_at_any_moment_of_a_conversion_loses_nothing(scene_of, whole, tally):
    """The conversion reuses parts that only a version beyond --keep holds."""
    scene, pipeline = scene_of("gc"), WEIGHTED | {"select": "pt > 30"}

    def collect():
        with contextlib.suppress(dcdask.StoreError):
            scene.act()

    def run():
        convert(pipeline, scene.files[:3], scene.store, prune=True)

    scene.reset()
    run()
    expected = everything(scene.store)
    for number in interleavings(scene, run, collect, whole):
        assert_same_rows(scene.store, expected)
        assert dcdask.validate(scene.store), number
        tally["gc stood back" if 2 in Store.at(scene.store).versions() else "gc ran"] += 1


@slice_and_whole
def test_a_conversion_that_starts_at_any_moment_of_gc_loses_nothing(scene_of, whole, tally):
    scene, pipeline, runs = scene_of("gc"), WEIGHTED | {"select": "pt > 30"}, []

    def begin():
        runs.append(pool.submit(convert, pipeline, scene.files[:2], scene.store, prune=True))
        while not (runs[-1].done() or leases.holders(Store.at(scene.store).storage, "write")):
            threading.Event().wait(0.005)

    def collect():
        with contextlib.suppress(dcdask.StoreError):
            scene.act()

    with ThreadPoolExecutor(1) as pool:
        for number in interleavings(scene, collect, begin, whole):
            assert_same_rows(runs[-1].result().store, scene.doomed[2])
            assert dcdask.validate(scene.store), number
            tally["right batches"] += 1


@sliced("command", ["convert", "append", "repair", "gc"], "gc")
def test_a_reader_at_any_moment_of_a_writer_sees_whole_versions(scene_of, command, whole, tally):
    scene = scene_of(command)

    def read(kind):
        scene.check_versions()
        if command in ("append", "gc"):
            assert (result := dcdask.validate(scene.store)), result
        tally["right batches"] += 1

    scene.reset()
    with at_each_step(scene.store, CHANGES - {"fsync", "mkdir"} if whole else {"replace"}, read):
        scene.act()
    assert tally.total()


@slice_and_whole
@pytest.mark.parametrize("reader", ["loader", "validate"])
def test_a_reader_whose_version_is_collected_gets_its_rows_or_an_error(scene_of, reader, whole, tally):
    scene, endings = scene_of("gc"), []

    def read():
        if reader == "validate":
            assert (result := dcdask.validate(scene.store, workers=0)), result
            return endings.append("no false alarm")
        try:
            assert_same_rows(f"{scene.store}@2", scene.doomed[2])
        except dcdask.DcdaskError:
            return endings.append("clear error")
        return endings.append("right batches")

    for _ in interleavings(scene, read, scene.act, whole, READS):
        tally[endings[-1]] += 1


@slice_and_whole
def test_tasks_that_run_twice_at_once_agree_on_one_attempt(scene_of, monkeypatch, whole, tally):
    """Both attempts are written before either is recorded."""
    scene, together = scene_of("append"), threading.Barrier(2)
    storage = type(Store.at(scene.store).storage)
    write = storage.write

    def write_together(self, files):
        write(self, files)
        together.wait(60)

    def twice(self, function, tasks):
        with ThreadPoolExecutor(2) as pool:
            for task in tasks:
                first, second = pool.map(function, [task, task])
                assert first.records == second.records
                yield first

    for _ in some(range(20), whole):
        scene.reset()
        with monkeypatch.context() as patch:
            patch.setattr(storage, "write", write_together)
            patch.setattr(Threads, "completed", twice)
            scene.act()
        assert not dcdask.gc(scene.store).keys
        scene.check_recovery()
        tally["one attempt"] += 1
