"""Every file operation of a command fails in turn."""

import errno
import os
import re

from faults.scenes import slice_and_whole, sliced, some
from faults.steps import CHANGES, READS, Nth, at_each_step, steps_of
from stores import contents

import dcdask
from dcdask.store import leases
from dcdask.store.versions import Store

COMMANDS = ["convert", "append", "repair", "gc", "remove"]


def failing(number):
    def fail(kind):
        raise OSError(number, os.strerror(number))

    return fail


def layout(store):
    """Equal after faults that left the same behind, random names apart. One rerun stands for all of those."""
    names = (re.sub(r"\b[0-9a-f]{12}\b|(?<=draft-)\w+|(?<=leases/).*", "", str(path)) for path in store.rglob("*"))
    return tuple(sorted(names)), tuple(sorted(map(len, contents(store).values())))


def fail_each(scene, kinds, code, whole, tally, lasting=False):
    scene.reset()
    recovered = set()
    for number in some(range(len(steps_of(scene.folder, kinds, scene.act))), whole):
        scene.reset()
        visitor, ending = Nth(number, failing(code), lasting), "finished"
        try:
            with at_each_step(scene.folder, kinds, visitor):
                scene.act()
        except dcdask.DcdaskError as error:
            assert os.strerror(code) in str(error), number  # noqa: PT017
            ending = "clear error"
        scene.check_versions() if (state := layout(scene.store)) in recovered else scene.check_recovery()
        recovered.add(state)
        tally[ending] += visitor.came


@sliced("command", COMMANDS, "append")
def test_a_disk_that_is_full_from_any_step_on(scene_of, command, whole, tally):
    fail_each(scene_of(command), CHANGES, errno.ENOSPC, whole, tally, lasting=True)


@sliced("command", COMMANDS, "gc")
def test_an_io_error_in_any_write_sync_link_or_delete(scene_of, command, whole, tally):
    fail_each(scene_of(command), CHANGES, errno.EIO, whole, tally)


@sliced("command", COMMANDS, "append")
def test_an_io_error_in_any_read_of_a_source_or_the_store(scene_of, command, whole, tally):
    fail_each(scene_of(command), READS, errno.EIO, whole, tally)


def test_gc_frees_space_on_a_disk_that_takes_not_one_more_byte(scene_of):
    scene, seen = scene_of("gc"), []

    def visit(kind):
        if kind == "write":
            failing(errno.ENOSPC)(kind)
        seen.append(bool(leases.holders(Store.at(scene.store).storage, "gc")))

    scene.reset()
    with at_each_step(scene.store, {"write", "rmdir"}, visit):
        scene.act()
    assert (Store.at(scene.store).versions(), set(seen), os.listdir(scene.store / "leases")) == ([1, 3], {True}, [])


@slice_and_whole
def test_an_io_error_in_any_read_of_the_loader_is_retried(scene_of, whole, tally):
    scene = scene_of("gc")
    scene.reset()
    for number in some(range(len(steps_of(scene.store, READS, scene.check_versions))), whole):
        with at_each_step(scene.store, READS, visitor := Nth(number, failing(errno.EIO))):
            scene.check_versions()
        tally["right batches"] += visitor.came
