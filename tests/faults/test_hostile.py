"""No store can run code, exhaust memory, or make dcdask write or delete outside it."""

import contextlib
import os
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from faults.forging import Forger, npy_header, npz_of, sealed
from helpers import convert
from stores import WEIGHTED, contents, everything, flip, shard

import dcdask
from dcdask.hashing import digest

pytestmark = pytest.mark.usefixtures("capped_memory")


@pytest.fixture
def store(scene_of, tmp_path):
    return shutil.copytree(scene_of("append").template, tmp_path / "store")


@pytest.fixture
def outside(tmp_path):
    """A folder beside the store, which must stay as it is."""
    (folder := tmp_path / "outside").mkdir()
    yield folder
    assert sorted(os.listdir(tmp_path)) == ["outside", "store"]


def change_in_every_way(store, scene):
    for change in (
        lambda: dcdask.validate(store, repair=True, drop=True, workers=0),
        lambda: convert(WEIGHTED, scene.files[2], store, append=True),
        lambda: dcdask.tag(store, "x", force=True),
        lambda: dcdask.tag(store, "x", delete=True),
        lambda: dcdask.remove(store, scene.files[0]),
        lambda: dcdask.gc(store, keep=1, scratch=True, delete=True),
    ):
        with contextlib.suppress(dcdask.DcdaskError):
            change()


@pytest.mark.parametrize(
    "pattern", ["parts", "versions", "leases", "tags", "scratch", "parts/*", "parts/*/*/", "parts/*/*/label/c.0"]
)
@pytest.mark.slow
def test_nothing_behind_a_link_is_written_or_deleted(store, outside, scene_of, pattern):
    dcdask.tag(store, "x")
    (store / "scratch").mkdir()
    (store / "scratch" / "file").write_text("mine")
    flip(shard(store, 0)), flip(shard(store, 1))
    for number, path in enumerate(list(store.glob(pattern))):
        path.symlink_to(path.rename(outside / str(number)))
    before = contents(outside)
    change_in_every_way(store, scene_of("append"))
    assert contents(outside) == before


@pytest.mark.parametrize("member", ["fingerprint", "attempt", "blocks_digest", "array"])
@pytest.mark.slow
def test_a_name_that_leads_outside_is_refused(store, outside, scene_of, member):
    forger = Forger(store)
    (outside / "keep").write_text("mine")
    holder = {"blocks_digest": forger.manifest, "array": forger.group["attributes"]["arrays"]}.get(member, forger.part)
    holder |= {"../../../../outside": "00"} if member == "array" else {member: "../../outside"}
    forger.save_group()
    forger.folder.with_name("done.json").write_bytes(sealed({"part": forger.part, "facts": {}}))
    with pytest.raises(dcdask.DamagedStoreError, match="not as dcdask writes it"):
        everything(store)
    change_in_every_way(store, scene_of("append"))
    assert contents(outside) == {"keep": b"mine"}


class Bomb:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("trick", ["pickle", "pickled array", "declared shape", "compressed"])
def test_a_side_file_or_block_table_runs_no_code_and_cannot_swell(store, outside, trick):
    data = {
        "pickle": pickle.dumps(Bomb(outside / "ran")),
        "pickled array": npz_of(npy_header("|O", (1,)) + pickle.dumps(Bomb(outside / "ran"))),
        "declared shape": npz_of(npy_header("<f8", (10**12,))),
        "compressed": npz_of(npy_header("<f8", (10**6,)) + bytes(8 * 10**6), zipfile.ZIP_DEFLATED),
    }[trick]
    forger = Forger(store)
    forger.save_side(data), forger.save_blocks(data)
    with pytest.raises(dcdask.DamagedStoreError, match="not as dcdask writes it"):
        dcdask.open(store)
    assert {each.kind for each in dcdask.validate(store).problems} == {"part", "block table"}
    assert os.listdir(outside) == []


@pytest.mark.parametrize(
    "expression", ["__import__('os').mkdir({!r})", "open({!r}, 'w')", "eval('open(%r, 1)' % {!r})"]
)
@pytest.mark.slow
def test_a_stores_pipeline_runs_no_code(store, outside, scene_of, expression):
    forger = Forger(store)
    forger.manifest["pipeline"]["select"] = expression.format(str(outside / "ran"))
    forger.save_manifest()
    with pytest.raises(dcdask.DcdaskError):
        convert(store, scene_of("append").files[2], outside / "test")
    flip(next(forger.folder.glob("label/c.0")))
    change_in_every_way(store, scene_of("append"))
    assert os.listdir(outside) == []


def test_a_stores_source_path_cannot_make_a_cache_or_start_a_program(store, outside, scene_of):
    forger = Forger(store)
    forger.manifest["files"][0]["path"] = f"simplecache::file://{scene_of('append').files[0]}"
    forger.save_manifest()
    (problem,) = dcdask.validate(store, sources=True).problems
    assert (problem.kind, "simplecache" in problem.cause) == ("source", True)


@pytest.mark.parametrize("trick", ["object type", "huge chunk", "negative count", "long count", "wider than stored"])
def test_no_description_makes_the_loader_touch_other_memory(store, trick):
    forger = Forger(store)
    description = forger.array("lists_float32")
    if trick == "object type":
        forger.save_array("lists_float32", description | {"data_type": "object"})
    elif trick == "huge chunk":
        description["codecs"][0]["configuration"]["chunk_shape"][1] = 10**12
        forger.save_array("lists_float32", description)
    elif trick == "wider than stored":
        forger.manifest["fields"]["id"]["shape"] = [100_000]
        forger.save_manifest()
    else:
        from numcodecs import blosc

        counts = np.zeros(forger.array("part_pt_count")["codecs"][0]["configuration"]["chunk_shape"], "i4")
        counts[:2] = (2**30, -(2**30)) if trick == "negative count" else (2**31 - 1, 0)
        forger.save_shard("part_pt_count", [blosc.compress(counts, b"lz4", 1)])
    with pytest.raises(dcdask.DamagedStoreError):
        everything(store)


@pytest.mark.parametrize("name", ["zarr.json", "versions/000001.json", "parts/*/*/label/c.0"])
@pytest.mark.parametrize("thing", ["pipe", "endless"])
@pytest.mark.slow
def test_a_file_that_never_ends_is_an_error(store, name, thing):
    (path := next(store.glob(name))).unlink()
    os.mkfifo(path) if thing == "pipe" else path.symlink_to("/dev/zero")
    with pytest.raises(dcdask.DamagedStoreError):
        everything(store)


def test_json_nested_without_end_is_an_error(store):
    body = b'", "files": ' + b"[" * 10**6
    (store / "versions/000001.json").write_bytes(b'{"checksum": "' + digest(body).encode() + body)
    with pytest.raises(dcdask.DamagedStoreError, match="not as dcdask writes it"):
        dcdask.open(store)


def test_a_lease_from_the_future_or_without_sense_holds_nothing_up(store, scene_of, monkeypatch):
    monkeypatch.setattr("dcdask.store.leases._RENEWAL", 0.01)
    (store / "leases/a.json").write_bytes(sealed({"kind": "gc", "started": 0, "renewed": 1e18, "state": {}}))
    (store / "leases/b.json").write_bytes(sealed({"kind": "gc", "renewed": "soon"}))
    assert convert(WEIGHTED, scene_of("append").files[2], store, append=True).version == 2
