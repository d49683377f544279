"""Remote sources and the cache, against a small web server that can misbehave."""

import collections
import http.server
import os
import random
import socket
import threading
import time

import numpy as np
import pytest
from farm_helpers import assert_same_rows
from helpers import PIPELINE, convert, jet_files, jets, write_root
from real_services import aws_variables

from dcdask.errors import DataError, StoreError, UsageError
from dcdask.remote import base, pages, remote_at
from dcdask.remote.cache import Cache
from dcdask.sources import access
from dcdask.store.storage import storage_at


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path, fault = server.folder / self.path.partition("?")[0][1:], server.faults and server.faults.popleft()
        data, status, headers = path.read_bytes() if path.exists() else None, 200, {}
        if data is None or isinstance(fault, int):
            data, status = b"", fault or 404
        elif server.has_ranges and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            status, headers = 206, {"Content-Range": f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"}
            data = data[first : last + 1]
        server.sent.append(len(data))
        self.answer(status, headers | {"Content-Length": len(data)}, data[:-1] if fault == "cut" else data)

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, {"Content-Length": 0}, b"")

    def answer(self, status, headers, data):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.has_ranges, server.sent, server.faults = tmp_path, True, [], collections.deque()
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}", lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    base._outages.clear()


@pytest.fixture
def as_s3(server, monkeypatch):
    """An object on the server, which stands in for S3."""
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in aws_variables(server.server_port).items():
        monkeypatch.setenv(name, value)
    (server.folder / "test").mkdir()
    (server.folder / "test" / "digits").write_bytes(b"0123456789")
    return remote_at("s3://test/digits")


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_conversion_equals_a_local_one_and_keeps_no_credential(server, tmp_path, has_ranges):
    files, server.has_ranges = jet_files(tmp_path, [40, 50]), has_ranges
    urls = [f"{server.url.replace('//', '//me:p@ss-hidden@')}/{path.name}?token=hidden" for path in files]
    assert_same_rows(convert(PIPELINE, urls, tmp_path / "remote"), convert(PIPELINE, files, tmp_path / "local"))
    assert not [path for path in (tmp_path / "remote").rglob("*") if path.is_file() and b"hidden" in path.read_bytes()]


def test_reads_are_few_and_leave_out_unused_branches(server, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE", 2**15)
    unused = {"unused": np.random.default_rng(0).random((8000, 60))}
    path = write_root(tmp_path / "wide.root", jets(8000) | unused, basket=2000)
    convert(PIPELINE, f"{server.url}/wide.root", tmp_path / "remote")
    assert len([size for size in server.sent if size > 4096]) < 20  # for 32 baskets, and two openings
    assert sum(server.sent) < path.stat().st_size / 3


def test_any_reads_and_seeks_give_the_files_bytes(server, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE", 1000)
    monkeypatch.setattr(pages, "_HELD_PAGES", 40)
    rng = random.Random(0)
    (tmp_path / "bytes").write_bytes(data := rng.randbytes(200_500))
    with access.open_file(f"{server.url}/bytes") as file:
        assert file.read() == data
        assert len(server.sent) < 15
        for _ in range(60):
            start, size = rng.randrange(len(data) + 2000), rng.choice([0, 1, 999, 1000, 50_000])
            access.announce(file, [(rng.randrange(-5, len(data)), start)] * rng.randrange(2))
            assert (file.seek(start), file.read(size)) == (start, data[start : start + size])


def test_passing_faults_are_outlasted(server, tmp_path):
    (path,) = jet_files(tmp_path, [40])
    server.faults += [503, None, None, "cut", None, 429]
    assert len(convert(PIPELINE, f"{server.url}/{path.name}", tmp_path / "remote")) == 40
    assert not server.faults


def test_a_dead_server_is_waited_for_once_and_not_for_each_file(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DCDASK_RETRY_SECONDS", "0.3")
    server.faults += [503] * 1000
    with pytest.raises(DataError, match="503") as caught:
        convert(PIPELINE, [f"{server.url}/{number}.root?token=hidden" for number in range(30)], tmp_path / "remote")
    assert len(server.sent) < 60
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(("status", "message"), [(404, "no such file"), (403, "403 Forbidden.*Check the access")])
def test_a_refusal_is_not_retried(server, tmp_path, status, message):
    server.faults += [status] * 5
    with pytest.raises(DataError, match=message):
        convert(PIPELINE, f"{server.url}/a.root", tmp_path / "remote")
    assert len(server.sent) == 1


def test_the_cache_serves_a_second_conversion_but_no_replaced_file(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DCDASK_CACHE", str(tmp_path / "cache"))
    path, url = write_root(tmp_path / "a.root", jets(400)), f"{server.url}/a.root"
    convert(PIPELINE, url, tmp_path / "first")
    server.sent.clear()
    assert_same_rows(convert(PIPELINE, url, tmp_path / "second"), tmp_path / "first")
    assert max(server.sent) <= 4096
    write_root(path, jets(400, seed=1))
    assert_same_rows(convert(PIPELINE, url, tmp_path / "first"), convert(PIPELINE, path, tmp_path / "local"))


def test_the_cache_keeps_to_its_size_and_drops_the_damaged_and_the_old(tmp_path, monkeypatch):
    def held():
        return [path for path in tmp_path.glob("*/*") if path.is_file()]

    monkeypatch.setattr("dcdask.remote.cache._DRAWER_BYTES", 5000)
    cache = Cache(tmp_path, 20_000)
    for number in range(100):
        cache.put(str(number), bytes([number]) * 996)
        assert sum(path.stat().st_size for path in held()) <= 20_000
    assert (len(held()), cache.get("0"), cache.get("99")) == (20, None, b"c" * 996)
    for path in held():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert cache.get("99") is None
    Cache(tmp_path, 10_000).sweep()
    assert len(held()) == 10
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, time.time() - 15 * 86400))
    Cache(tmp_path, 10_000).sweep()
    assert not held()


def test_an_s3_server_that_ignores_conditions_is_refused(as_s3):
    with pytest.raises(StoreError, match="ignores If-None-Match"):
        storage_at("s3://test/store").create("zarr.json", b"{}")


def test_an_s3_server_that_ignores_ranges_gives_no_wrong_bytes(server, as_s3):
    server.has_ranges = False
    assert as_s3.read(0, 2) == b"01"
    with pytest.raises(ConnectionError, match="other bytes"):
        as_s3.read(5, 2)


def test_a_signed_request_that_is_refused_later_is_signed_anew(server, as_s3):
    server.faults += [None, None, 403, None, "cut"]
    assert [as_s3.read(start, 2) for start in (0, 3, 6)] == [b"01", b"34", b"67"]
    with pytest.raises(ConnectionError):
        as_s3.read(1, 2)


@pytest.mark.parametrize("url", ["https://127.0.0.1:{}?token=hidden", "s3://test/a"])
def test_a_tls_connection_that_is_cut_may_be_tried_again(url, as_s3, monkeypatch):
    def hang_up():
        with listener.accept()[0] as connection:
            connection.recv(2**16)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(name, f"https://127.0.0.1:{port}")
        threading.Thread(target=hang_up, daemon=True).start()
        with pytest.raises(ConnectionError) as caught:
            remote_at(url.format(port)).facts()
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("url", ["simplecache::file://a.root", "reference://a.root", "s3://me:hidden@bucket/a.root"])
def test_other_urls_are_refused(url):
    with pytest.raises(UsageError) as caught:
        access.open_file(url)
    assert "hidden" not in str(caught.value)
