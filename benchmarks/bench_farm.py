"""The driver's cost for each of many files, and loading through a local cluster and from S3 (which needs root)."""

import asyncio
import contextlib
import multiprocessing
import os
import socket
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import psutil
from harness import CACHE, HERE, fresh, jetclass_store, peak_megabytes, race, rows_of, show

import dcdask

sys.path += [str(HERE.parent / "tests"), str(HERE.parent / "tests" / "farm")]
from helpers import PIPELINE, jets, write_root
from real_services import aws_variables, running

FILES = int(os.environ.get("DCDASK_BENCH_FILES", "10000"))
DELAY = 0.020
CONVERT = f"""
import pathlib, resource, sys, time, dcdask
dc = dcdask.convert({PIPELINE!r}, sys.argv[1], sys.argv[2], workers=2, progress=False)
assert len(dc) == 10 * dc.run.tasks_run == 10 * {FILES}
workers = resource.getrusage(resource.RUSAGE_CHILDREN)
pathlib.Path(sys.argv[3]).write_text(f"{{time.process_time()}} {{workers.ru_utime + workers.ru_stime}}")
"""


def small_files() -> Path:
    """Copies of one file of 10 jets, each with a UUID of its own."""
    import uproot

    folder = CACHE / f"small-{FILES}"
    if not (folder / f"{FILES - 1:06d}.root").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with uproot.open(model := write_root(fresh("model.root"), jets(10, kind=[0, 1, 2] * 3 + [0]))) as file:
            data, own = model.read_bytes(), file.file.uuid.bytes
        for number in range(FILES):
            (folder / f"{number:06d}.root").write_bytes(data.replace(own, uuid.UUID(int=number + 1).bytes))
    return folder


def many_files() -> None:
    seconds, store = fresh("seconds"), fresh()
    peak = peak_megabytes(CONVERT, small_files(), store, seconds)
    driver, workers = map(float, seconds.read_text().split())
    show(f"{FILES:,} small files: peak memory of driver and scheduler", peak, "MB", most=1000)
    show("  CPU of driver and scheduler", 1000 * driver / FILES, "ms a file")
    show("  CPU of the workers", 1000 * workers / FILES, "ms a file")
    show("  size of the manifest", (store / "versions" / "000001.json").stat().st_size / FILES, "bytes a file")


def local_cluster() -> None:
    def epoch(client: object) -> tuple[int, float]:
        before = sum(sum(worker.cpu_times()[:2]) for worker in workers)
        rows = rows_of(dcdask.open(store, client=client).batches(512, shuffle=True))
        return rows, sum(sum(worker.cpu_times()[:2]) for worker in workers) - before

    store = jetclass_store().store
    with dcdask.cluster({"kind": "local", "workers": 2}) as client:
        workers = list(map(psutil.Process, client.run(os.getpid).values()))
        timings = race({"by itself": lambda: epoch(None), "through 2 local workers": lambda: epoch(client)})
    for name, timing in timings.items():
        rows, theirs = timing.result
        show(f"one shuffled epoch of jetclass, {name}", rows / timing.wall, "rows/s")
        show("  CPU of the trainer, which also runs the scheduler", 1e6 * timing.cpu / rows, "us a row")
        show("  CPU of the workers", 1e6 * theirs / rows, "us a row")


def delaying_proxy(listener: socket.socket, port: int) -> None:
    """Holds up all that a client sends. A request for bytes is one packet."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(2**22):
                await asyncio.sleep(delay)
                writer.write(data)
                await writer.drain()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answers, requests = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
        await asyncio.gather(copy(reader, requests, DELAY), copy(answers, writer, 0))

    async def main() -> None:
        await (await asyncio.start_server(serve, sock=listener)).serve_forever()

    asyncio.run(main())


@contextlib.contextmanager
def delayed(port: int) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = multiprocessing.get_context("fork").Process(target=delaying_proxy, args=(listener, port))
        proxy.start()
        try:
            yield listener.getsockname()[1]
        finally:
            proxy.terminate()
            proxy.join()


def from_s3() -> None:
    def epoch(port: int, store: str = "s3://test/jets.zarr", **more: str) -> int:
        with mock.patch.dict(os.environ, aws_variables(port) | more):
            return rows_of(dcdask.open(store).batches(512, shuffle=True))

    with running("s3") as minio, delayed(minio.port) as slow:
        local, cache = jetclass_store(), str(fresh("cache"))
        with mock.patch.dict(os.environ, minio.variables):
            local.save("s3://test/jets.zarr")
        timings = race(
            {
                "disk": lambda: epoch(minio.port, local.store),
                "S3": lambda: epoch(minio.port),
                "S3 with 20 ms a request": lambda: epoch(slow),
                "S3 with 20 ms a request, cached": lambda: epoch(slow, DCDASK_CACHE=cache),
            }
        )
    for name, timing in timings.items():  # waiting is what is measured, so the clock is the wall's
        show(f"open and one shuffled epoch of jetclass, from {name}", timing.result / timing.wall, "rows/s")
    show("the client's CPU from S3 over that from disk", timings["S3"].cpu / timings["disk"].cpu)
    show(
        "rate with 20 ms a request over that without",
        timings["S3"].wall / timings["S3 with 20 ms a request"].wall,
        least=0.5,
    )


if __name__ == "__main__":
    for part in many_files, local_cluster, from_s3:
        if part is from_s3 and os.geteuid():
            print("Loading from S3 is left out: starting MinIO needs root.")
        elif part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
