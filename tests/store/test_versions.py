import functools
import http.server
import json
import os
import threading

import numpy as np
import pytest
from faults.steps import CHANGES, steps_of
from helpers import PIPELINE, command, convert, jet_files, jets, write_root
from stores import WEIGHTED, assert_same_rows, contents, everything

import dcdask
from dcdask.store.versions import Store


@pytest.fixture
def store(tmp_path):
    convert(WEIGHTED, jet_files(tmp_path, [20]), tmp_path / "s")
    return tmp_path / "s"


def test_all_json_is_strict_and_no_array_is_pickled(tmp_path):
    columns = jets(20) | {"void": np.full(20, np.nan), "wide": np.array([np.inf, -np.inf] + [1.0] * 18)}
    weights = {"method": "flat", "bins": {"pt": [-np.inf, 50, np.inf]}}
    inputs = {"odd": {"columns": ["void", "wide"], "clip": [-np.inf, 3]}}
    pipeline = PIPELINE | {"inputs": inputs, "weights": weights, "source": {"defaults": {"other": np.nan}}}
    dcdask.tag(convert(pipeline, write_root(tmp_path / "a.root", columns), store := tmp_path / "s").store, "x")
    assert {path.suffix for path in store.rglob("*") if path.is_file()} == {".json", ".npz", ".copy", ".0"}
    for path in store.rglob("*.json"):
        json.loads(path.read_text("ascii"), parse_constant=pytest.fail)
    for path in store.rglob("*.npz"):
        assert dict(np.load(path, allow_pickle=False))
    assert dcdask.open(store).weighter.bins["pt"] == [-np.inf, 50, np.inf]


def test_a_moved_store_reads_repairs_and_redoes_nothing(store, tmp_path):
    expected = everything(store)
    assert not any(os.fsencode(store) in data for data in contents(store).values())
    moved = store.rename(tmp_path / "other place@2")
    assert_same_rows(moved, expected)
    assert_same_rows(f"{moved}@1", expected)
    assert dcdask.validate(moved, sources=True, repair=True)
    assert not convert(WEIGHTED, list(tmp_path.glob("*.root")), moved).run.published


def test_a_path_that_is_not_utf8_survives(tmp_path):
    (path,) = jet_files(tmp_path / "\udce9", [5])
    assert Store.at(convert(PIPELINE, path, tmp_path / "s").store).latest().files[0].path == str(path)
    assert command("remove", tmp_path / "s", "nothing").status == 2


def test_no_credential_of_a_url_reaches_the_store(tmp_path, monkeypatch):
    class Ranges(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if not os.path.exists(path := self.translate_path(self.path)):
                return self.send_error(404)
            with open(path, "rb") as file:
                data = file.read()
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            self.send_response(206)
            self.send_header("Content-Length", len(piece := data[first : last + 1]))
            self.send_header("Content-Range", f"bytes {first}-{first + len(piece) - 1}/{len(data)}")
            self.end_headers()
            return self.wfile.write(piece)

    (path,) = jet_files(tmp_path, [20])
    (tmp_path / "p.yaml").write_text(json.dumps(PIPELINE | {"metadata": ["source_file"]}))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Ranges, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        urls = [
            f"http://me:hunter2@127.0.0.1:{server.server_port}/{name}?token=hunter2" for name in (path.name, "no.root")
        ]
        arguments = ["convert", str(tmp_path / "p.yaml"), *urls, "-o", str(tmp_path / "s"), "--workers", "0"]
        monkeypatch.setattr("sys.argv", ["dcdask", *arguments])
        skipping, failing = command(*arguments, "--skip-bad"), command(*arguments)
        server.shutdown()
    assert (skipping.status, failing.status) == (0, 1), skipping.err
    assert "no.root" in dcdask.log(tmp_path / "s")[0].command
    assert [path for path in tmp_path.glob("s/**/*") if path.is_file() and b"hunter2" in path.read_bytes()] == []


def test_a_newer_format_is_refused_by_name_and_left_alone(store, tmp_path):
    root = json.loads((store / "zarr.json").read_text())
    (store / "zarr.json").write_text(json.dumps(root | {"attributes": {"dcdask_format": 2, "more": 1}}, indent=1))
    before, source = contents(store), next(tmp_path.glob("*.root"))
    (tmp_path / "p.yaml").write_text(json.dumps(PIPELINE))
    for arguments in (
        *([name, store] for name in ("info", "log", "diff")),
        ["validate", "--repair", "--drop", store],
        ["gc", "--delete", store],
        ["tag", store, "x"],
        ["remove", store, source],
        ["convert", tmp_path / "p.yaml", source, "-o", store],
    ):
        done = command(*arguments)
        assert (done.status, "has format 2, and this dcdask reads format 1" in done.err) == (1, True), arguments
    assert contents(store) == before


def test_the_loser_of_a_race_publishes_nothing(store):
    found = Store.at(store)
    manifest = found.latest()
    assert found.publish(manifest, found.blocks(manifest), after=1).version == 2
    assert found.publish(manifest, found.blocks(manifest), after=1) is None
    assert found.versions() == [1, 2]


def test_all_that_a_version_needs_is_on_disk_before_it_appears(store, tmp_path, monkeypatch):
    """A power cut keeps only what was synced: each file, and the folder that holds its name."""
    synced, at_publication, fsync, link = set(), set(), os.fsync, os.link

    def noted_link(source, target):
        if target.endswith("000002.json"):
            at_publication.update(synced)
        link(source, target)

    before = set(store.rglob("*"))
    monkeypatch.setattr("os.fsync", lambda descriptor: (fsync(descriptor), synced.add(os.fstat(descriptor).st_ino)))
    monkeypatch.setattr("os.link", noted_link)
    convert(WEIGHTED, jet_files(tmp_path, [5], first_id=20), store, append=True)
    new = {path for path in store.rglob("*") if path not in before and not path.name.endswith(".json.copy")}
    assert len(new) > 10
    assert [path for path in new if not {path.stat().st_ino, path.parent.stat().st_ino} <= at_publication] == []


def test_reading_changes_nothing(store):
    def read():
        everything(store), dcdask.info(store), dcdask.log(store), dcdask.validate(store), dcdask.gc(store)

    assert steps_of(store, CHANGES, read) == []
