"""The commands that faults strike, each with the store that it starts from and what must hold afterwards."""

import contextlib
import os
import random
import shutil
from pathlib import Path

import pytest
from helpers import convert, jet_files
from stores import WEIGHTED, assert_same_rows, contents, everything, flip, part_folder, shard

import dcdask
from dcdask.store.versions import Store

SEED = int(os.environ.get("DCDASK_SEED", "11"))
# Each test runs on one of its cases in `make test`, and on all of them in `make test-faults`.
slice_and_whole = pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.faults)])


def sliced(name, values, quick):
    """As `slice_and_whole`, for each of `values`. Only `quick` has a slice."""
    whole = [pytest.param(value, True, marks=pytest.mark.faults) for value in values]
    return pytest.mark.parametrize((name, "whole"), [(quick, False), *whole])


def some(cases, whole):
    cases = list(cases)
    assert cases
    return cases if whole else [random.Random(SEED).choice(cases)]


class Scene:
    """`kept` has the rows of the versions that must survive; `final`, those of the latest once the command is done."""

    def __init__(self, name, folder):
        self.name, self.folder = name, Path(folder)
        self.store, self.template = self.folder / "store", self.folder / "template"
        self.files = jet_files(self.folder / "in", [20, 30, 25, 15])
        self.kept, self.doomed = {}, {}
        self._prepare(self.template)
        self.reset()
        self.act()
        self.final = everything(self.store)
        self._tidy = self._left_by_gc()

    def _prepare(self, store):
        if self.name == "convert":
            return
        convert(WEIGHTED, self.files[:2], store)
        self.kept[1] = everything(store)
        if self.name == "repair":
            flip(shard(store, 0))
            shutil.rmtree(part_folder(store, 1))
            (store / "versions/000001.json").unlink()
        if self.name == "gc":
            dcdask.tag(store, "first")
            self.doomed[2] = everything(convert(WEIGHTED | {"select": "pt > 30"}, self.files[:2], store).store)
            self.kept[3] = everything(convert(WEIGHTED, self.files[1:3], store, prune=True).store)

    def reset(self):
        shutil.rmtree(self.store, ignore_errors=True)
        if self.template.exists():
            shutil.copytree(self.template, self.store)

    def act(self, scheduler=None):
        where = {"workers": None, "scheduler": scheduler} if scheduler else {"workers": 0}
        if self.name == "convert":
            convert(WEIGHTED, self.files[:2], self.store, **where)
        elif self.name == "append":
            convert(WEIGHTED, self.files[2:], self.store, append=True, **where)
        elif self.name == "repair":
            if not (result := dcdask.validate(self.store, repair=True, **where)):
                raise dcdask.StoreError(str(result))  # the command's exit status 1
        elif self.name == "gc":
            dcdask.gc(self.store, keep=1, delete=True)
        elif len(dcdask.open(self.store)) > 30:
            dcdask.remove(self.store, self.files[0])

    def check_versions(self):
        """Whatever happened, each version gives its own rows; before a repair has ended, it may also refuse."""
        versions = Store.at(self.store).versions()
        assert set(self.kept) <= set(versions)
        for version in versions:
            with contextlib.suppress(*[dcdask.DamagedStoreError] * (self.name == "repair")):
                assert_same_rows(f"{self.store}@{version}", (self.kept | self.doomed).get(version, self.final))

    def check_recovery(self):
        """The same command again ends as an unbroken one does, and `gc` then finds all that the fault left behind."""
        self.check_versions()
        self.act()
        assert self._left_by_gc() == self._tidy
        assert_same_rows(self.store, self.final)
        assert (result := dcdask.validate(self.store)), result

    def _left_by_gc(self):
        dcdask.gc(self.store, delete=True)
        names = [Path(key).name for key in contents(self.store) if "/" in key]
        return Store.at(self.store).versions(), sum(not name.endswith((".copy", "done.json")) for name in names)
