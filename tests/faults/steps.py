"""Stepping into the file operations of dcdask and its libraries, to fail one, or to act just before it."""

import builtins
import contextlib
import io
import os
import threading
from unittest import mock

CHANGES = {"create", "write", "fsync", "mkdir", "link", "replace", "unlink", "rmdir"}
READS = {"open", "read", "listdir", "scandir", "stat"}


@contextlib.contextmanager
def at_each_step(folder, kinds, visit):
    """Call `visit(kind)` before each operation of these kinds under `folder`. What it raises, the operation raises.

    A write is visited when half of its bytes are in the file. What `visit` itself does is not visited.
    """
    folder, real_open, inside = os.path.realpath(folder), builtins.open, threading.local()

    def is_watched(place):
        with contextlib.suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{place}") if isinstance(place, int) else os.fsdecode(place)
            return f"{path}/".startswith(f"{folder}/") and not getattr(inside, "visit", False)
        return False

    def step(kind, place):
        if kind in kinds and is_watched(place):
            inside.visit = True
            try:
                visit(kind)
            finally:
                inside.visit = False

    class File(io.FileIO):
        def write(self, data):
            done = super().write(data[: len(data) // 2])
            step("write", self.name)
            return done + super().write(data[done:])

        def readinto(self, buffer):
            step("read", self.name)
            return super().readinto(buffer)

        def readall(self):
            step("read", self.name)
            return super().readall()

    def opened(path, mode="r", *others, **keywords):
        if isinstance(path, int) or "b" not in mode or not is_watched(path):
            return real_open(path, mode, *others, **keywords)
        step("open" if mode == "rb" else "create", path)
        file = File(path, mode, opener=keywords.get("opener"))
        return io.BufferedReader(file) if mode == "rb" else io.BufferedWriter(file)

    def opened_to_read(path, flags, *others, real=os.open, **keywords):
        if flags == os.O_RDONLY | os.O_NONBLOCK and not keywords:
            step("open", path)
        return real(path, flags, *others, **keywords)

    def watched(kind, function):
        def call(place=".", *others, **keywords):
            step(kind, keywords.get("dir_fd") or place)
            return function(place, *others, **keywords)

        return call

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("builtins.open", opened))
        stack.enter_context(mock.patch("os.open", opened_to_read))
        stack.enter_context(mock.patch("os.preadv", watched("read", os.preadv)))
        for kind in kinds - {"create", "write", "open", "read"}:
            stack.enter_context(mock.patch(f"os.{kind}", watched(kind, getattr(os, kind))))
        yield


def steps_of(folder, kinds, action):
    """The kind of each operation that `action` performs."""
    seen = []
    with at_each_step(folder, kinds, seen.append):
        action()
    return seen


class Nth:
    """A visitor that calls `event(kind)` at step `number`; if `lasting`, also at each later one."""

    def __init__(self, number, event, lasting=False):
        self.left, self.event, self.lasting = number, event, lasting

    def __call__(self, kind):
        self.left -= 1
        if self.left == -1 or (self.lasting and self.left < 0):
            self.event(kind)

    @property
    def came(self):
        return self.left < 0
