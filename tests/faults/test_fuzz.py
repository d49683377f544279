"""Seeded forgeries of every kind of file. Each use of such a store works or gives one of dcdask's own errors."""

import os
import random
import shutil

import pytest
from faults.forging import Forger, failure_of
from faults.scenes import SEED, slice_and_whole
from helpers import command, convert, jet_files
from stores import WEIGHTED, contents

import dcdask

PIPELINE = WEIGHTED | {
    "define": {"name": "where(kind == 0, 'b', 'other')"},
    "metadata": ["id", "name"],
    "splits": {"by": "id", "fractions": {"train": 0.7, "val": 0.3}},
}
CASES = {"manifest": 300, "record": 40, "group": 60, "array": 60, "side file": 100, "block table": 60}
CASES |= {"shard index": 30, "chunk": 50}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    files = jet_files(folder, [40, 10, 10])
    convert(PIPELINE, files[0], folder / "store")
    return convert(PIPELINE, files[:2], folder / "store").store, files


def uses(store, files):
    def read(**options):
        return list(dcdask.open(store).batches(16, metadata=["id", "name"], threads=1, **options))

    def convert_again():
        """With no version to go by, a run takes the word of the parts' records."""
        shutil.rmtree(store / "versions")
        convert(PIPELINE, files[:2], store)

    return {
        "read": lambda: (read(shuffle=False), read(shuffle=True, resample=True)),
        "describe": lambda: (command("info", store), str(dcdask.diff(store)), dcdask.log(store)),
        "repair": lambda: str(dcdask.validate(store, repair=True, drop=True, sources=True, workers=0)),
        "remove": lambda: dcdask.remove(store, files[1]),
        "append": lambda: convert(PIPELINE, files[2], store, append=True),
        "gc": lambda: dcdask.gc(store, keep=1, delete=True),
        "convert": convert_again,
    }


@slice_and_whole
@pytest.mark.usefixtures("capped_memory")
@pytest.mark.filterwarnings("ignore:.* encountered in")  # forged values may be huge, or signalling NaNs
@pytest.mark.parametrize("kind", CASES)
def test_a_forged_file_gives_no_crash_no_traceback_and_no_change_elsewhere(original, tmp_path, kind, whole, tally):
    (template, files), store, failures = original, tmp_path / "a" / "store", []
    sources = contents(files[0].parent)
    for number in range(CASES[kind] if whole else 1):
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(template, store)
        rng = random.Random(f"{SEED} {kind} {number}")
        what, ending, ways = Forger(store).mutate(kind, rng), "accepted", uses(store, files)
        changing = "convert" if kind == "record" else rng.choice(["repair", "remove", "append"])
        for name in ("read", "describe", changing, "gc"):
            try:
                ways[name]()
            except dcdask.DcdaskError:
                ending = "clear error"
            except Exception as error:
                failures.append(f"{number} {what}: {name}: {failure_of(error)}")
        tally[ending] += 1
    assert not failures, "\n".join(failures)
    assert (os.listdir(tmp_path), os.listdir(store.parent), contents(files[0].parent)) == (["a"], ["store"], sources)
