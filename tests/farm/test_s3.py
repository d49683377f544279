"""Against a real MinIO."""

import concurrent.futures
import functools
import itertools
import json
import multiprocessing
import pickle
import threading

import botocore.auth
import botocore.session
import numpy as np
import pytest
from farm_helpers import ODD, assert_same_rows, needs
from helpers import PIPELINE, command, convert, ids, jet_files
from real_services import SECRET, running

import dcdask
from dcdask.errors import DamagedStoreError, StoreError
from dcdask.remote.s3 import S3Object
from dcdask.store.storage import storage_at

pytestmark = needs("s3")


@pytest.fixture(scope="module")
def minio():
    with running("s3") as service, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in service.variables.items():
            patch.setenv(name, value)
        yield service


@pytest.fixture
def place(minio, tmp_path):
    return f"s3://test/{tmp_path.name}"


def upload(paths, folder):
    for path in paths:
        S3Object(f"{folder}/{path.name}").put(path.read_bytes())
    return [f"{folder}/{path.name}" for path in paths]


def everything_in(store):
    storage = storage_at(store)
    return b"".join(map(storage.read, storage.sizes("")))


def test_a_bucket_behaves_as_a_folder_does(place, tmp_path):
    def story(storage):
        storage.write({"a/b/one": [b"12", memoryview(b"345")], "a/bb": [], f"a/{ODD}": [b"x"]})
        yield storage.create("a/new", b"first"), storage.create("a/new", b"first"), storage.create("a/new", b"other")
        yield [storage.read("a/b/one", *span) for span in [(0,), (2,), (1, 2), (3, 9), (5, 1), (9, 1), (0, 0)]]
        yield storage.read("a/new"), storage.read("a/bb"), storage.read("a/bb", 0, 4)
        storage.replace("a/new", b"2")
        yield storage.names(), storage.names("a"), storage.names("none"), storage.sizes("a"), storage.sizes("a/b")
        storage.delete("a/b")
        storage.delete("none")
        yield storage.sizes("")
        with pytest.raises(FileNotFoundError):
            storage.read("a/b/one")
        with pytest.raises(DamagedStoreError):
            storage.read("../other")

    assert list(story(storage_at(place))) == list(story(storage_at(tmp_path)))


def test_one_of_many_creates_a_file(place):
    storage, start = storage_at(place), threading.Barrier(8)

    def race(key, number):
        start.wait()
        return storage.create(key, bytes([number]))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for key in "abcdefghij":
            won = list(pool.map(functools.partial(race, key), range(8)))
            assert (sum(won), storage.read(key)) == (1, bytes([won.index(True)]))


def test_a_creation_whose_answer_was_lost_still_counts(place, monkeypatch):
    put_new = S3Object.put_new

    def lossy(*arguments):
        if put_new(*arguments):
            raise ConnectionError
        return False

    monkeypatch.setattr(S3Object, "put_new", lossy)
    assert [storage_at(place).create("key", b"same") for _ in range(2)] == [True, False]


def test_from_s3_to_s3_equals_local_and_a_rerun_adds_nothing(place, conversion):
    upload(conversion.files, f"{place}/in")
    arguments = conversion.arguments("--workers", 0, "--json", files=f"{place}/in/", store=f"{place}/out.zarr")
    runs = [json.loads(command("convert", *arguments).out) for _ in range(2)]
    assert [(run["version"], run["tasks_run"]) for run in runs] == [(1, 5), (1, 0)]
    conversion.assert_equals_local(f"{place}/out.zarr@1")
    assert SECRET.encode() not in everything_in(f"{place}/out.zarr")
    assert dcdask.status(f"{place}/out.zarr")["state"] == "done"
    assert [command(name, f"{place}/out.zarr").status for name in ("gc", "validate")] == [0, 0]


def test_folders_and_globs_name_what_they_name_on_disk(place, tmp_path):
    from dcdask.pipeline.source import Source
    from dcdask.sources.listing import list_files

    for name in ("a.root", "b.root", "notes.md", ".part.root", "x/a.root", "x-1/c.root", "x/y/d.root"):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        S3Object(f"{place}/in/{name}").put(b"")
    for item in ("in", "in/", "in/*.root", "in/*/*.root", "in/**/[ad]*.root"):
        remote = [url.removeprefix(place) for url in list_files(f"{place}/{item}", Source())]
        assert sorted(remote) == sorted(p.removeprefix(str(tmp_path)) for p in list_files(tmp_path / item, Source()))
    with pytest.raises(dcdask.DataError, match="No source file"):
        list_files(f"{place}/in/*.h5", Source())


def test_signed_urls_work_and_their_signature_is_kept_nowhere(place, conversion):
    client = botocore.session.Session().create_client("s3")
    keys = [url.removeprefix("s3://test/") for url in upload(conversion.files, place)]
    urls = [client.generate_presigned_url("get_object", {"Bucket": "test", "Key": key}) for key in keys]
    convert(conversion.pipeline, urls, conversion.store)
    conversion.assert_equals_local()
    assert b"Signature" not in everything_in(conversion.store)


def test_conversion_and_loading_outlast_a_restart_of_the_server(minio, place, conversion_in, tmp_path):
    conversion, store = conversion_in(tmp_path, 20_000), f"{place}/out.zarr"
    upload(conversion.files, f"{place}/in")
    conversion.shut()
    run = conversion.start("--workers", 1, files=f"{place}/in/", store=store)
    conversion.waiting()
    minio.do("down")
    conversion.open()
    with pytest.raises(TimeoutError):  # it is waiting for the server
        concurrent.futures.ThreadPoolExecutor(1).submit(run.wait).result(3)
    minio.do("up")
    assert (run.communicate()[1], run.returncode) == ("", 0)
    conversion.assert_equals_local(store)

    batches = iter(dcdask.open(store).batches(500, shuffle=False, metadata="id", memory="5MB"))
    seen = ids([next(batches)])
    minio.do("down")
    restart = threading.Timer(2, minio.do, ["up"])
    restart.start()
    seen += ids(batches)
    restart.join()
    assert seen == list(range(100_000))


def test_two_writers_racing_lose_nothing(place, tmp_path, monkeypatch):
    files, store = jet_files(tmp_path, [20] * 6), f"{place}/out.zarr"
    create, both, raced = type(storage_at(store)).create, threading.Barrier(2), []

    def at_the_same_time(storage, key, data):
        if key != "versions/000001.json":
            return create(storage, key, data)
        both.wait(60)
        raced.append(won := create(storage, key, data))
        return won

    monkeypatch.setattr(type(storage_at(store)), "create", at_the_same_time)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda own: convert(PIPELINE, own, store, append=True), [files[:4], files[2:]]))
    assert (sorted(raced), dcdask.open(store).version) == ([False, True], 2)
    assert sorted(dcdask.open(store).metadata()["id"]) == list(range(120))


def test_the_cache_spares_the_server_and_hides_no_damage(place, tmp_path, monkeypatch):
    store, local = f"{place}/out.zarr", convert(PIPELINE, jet_files(tmp_path, [50, 60]), tmp_path / "local.zarr")
    local.save(store)
    monkeypatch.setenv("DCDASK_CACHE", str(tmp_path / "cache"))
    assert_same_rows(store, local)
    read, asked = S3Object.read, []
    monkeypatch.setattr(S3Object, "read", lambda self, *span: asked.append(self.key) or read(self, *span))
    assert_same_rows(store, local)
    assert not [key for key in asked if "/parts/" in key]
    storage = storage_at(store)
    shard = max((sizes := storage.sizes("parts")), key=lambda key: sizes[key] * ("/c." in key))
    storage.replace(shard, bytes(sizes[shard]))
    with pytest.raises(DamagedStoreError):
        dcdask.open(store).to_numpy()


def test_an_epoch_asks_once_for_each_small_file_and_a_new_opening_sees_damage(
    place, tmp_path, monkeypatch, small_blocks
):
    convert(PIPELINE, jet_files(tmp_path, [150, 160]), store := f"{place}/out.zarr")
    read, asked = S3Object.read, []
    monkeypatch.setattr(S3Object, "read", lambda self, *span: asked.append(self.url) or read(self, *span))
    assert sorted(ids(dcdask.open(store).batches(16, shuffle=True, metadata="id"))) == list(range(310))
    of_parts = [url for url in asked if "/parts/" in url]
    assert len(of_parts) == len(set(of_parts)) > 10
    S3Object(next(url for url in of_parts if "/c." in url)).put(b"damaged")
    with pytest.raises(DamagedStoreError):
        list(dcdask.open(store).batches(16, shuffle=True, metadata="id"))


def test_any_range_of_a_parts_file_is_right_and_is_signed_once(place, monkeypatch):
    storage, rng, signed = storage_at(place), np.random.default_rng(0), []
    add_auth = botocore.auth.S3SigV4Auth.add_auth
    monkeypatch.setattr(botocore.auth.S3SigV4Auth, "add_auth", lambda *own: signed.append(add_auth(*own)))
    for length in (0, 2**18 - 1, 2**18, 2**18 + 1, 600_000):
        storage.replace(key := f"parts/a/b/{ODD}{length}", data := rng.bytes(length))
        signed.clear()
        for start, size in itertools.product([0, 7, 2**18 - 1, 2**18, 700_000], [None, 1, 2, 300_000]):
            assert storage.read(key, start, size) == data[start:][:size]
    assert len(signed) < 10  # of 20 reads. One beyond the end is refused, and so is signed anew


def test_a_forked_child_reads_too(place, tmp_path):
    collection = convert(PIPELINE, jet_files(tmp_path, [50]), f"{place}/out.zarr")
    expected, result = collection.to_numpy()["jet"], tmp_path / "result"
    child = multiprocessing.get_context("fork").Process(
        target=lambda: result.write_bytes(pickle.dumps(collection.to_numpy()["jet"]))
    )
    child.start()
    child.join()
    np.testing.assert_array_equal(pickle.loads(result.read_bytes()), expected)


def test_mistakes_are_named(place, conversion, monkeypatch):
    with pytest.raises(StoreError, match="no bucket 'absent'"):
        dcdask.open("s3://absent/out.zarr")
    with pytest.raises(StoreError, match="no dcdask store"):
        dcdask.open(place)
    with pytest.raises(dcdask.DataError, match="no such file"):
        convert(PIPELINE, f"{place}/absent.root", conversion.store)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreError, match="SignatureDoesNotMatch"):
        convert(PIPELINE, conversion.files, f"{place}/out.zarr")
