"""Looking into stores and damaging them, for the tests of upkeep, of the format and of faults."""

from pathlib import Path

from helpers import PIPELINE, assert_same_batch

import dcdask
from dcdask.store.versions import Store

WEIGHTED = PIPELINE | {"weights": {"method": "flat", "bins": {"pt": [0, 50, 10_000]}}}


def everything(store):
    """All rows of a version as one batch, through the loader."""
    (batch,) = dcdask.open(store).batches(10**5, shuffle=False, metadata="id", threads=1)
    return batch


def assert_same_rows(store, expected):
    assert_same_batch(everything(store), expected if isinstance(expected, dict) else everything(expected))


def manifest_of(store):
    found, version = Store.locate(store)
    return found.manifest(found.resolve(version))


def part_folder(store, number):
    """Of the latest version's part with this number."""
    return Path(store) / manifest_of(store).parts[number].folder


def shard(store, number):
    """The file of that part's lists of floats, which every batch needs."""
    return part_folder(store, number) / "lists_float32" / "c.0.0"


def flip(path, at=None, bits=0xFF):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= bits
    path.write_bytes(data)


def contents(folder):
    """Every file under a folder with its bytes, but for leases: that of a failed run stays, to say why."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.parent.name != "leases")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}
