"""Trying a cluster with one worker, before a thousand depend on it."""

import contextlib
import functools
import importlib.metadata
import platform
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from dcdask.conversion.job import spread
from dcdask.errors import DcdaskError
from dcdask.execution.cluster_file import ClusterLike, load_cluster
from dcdask.execution.clusters import executor_for
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.listing import find_files
from dcdask.sources.table import reading
from dcdask.store.storage import Storage
from dcdask.store.versions import Store

# Tasks are pickled, and parts are the same only if these are.
_PACKAGES = ("dcdask", "dask", "distributed", "cloudpickle", "numpy", "awkward", "uproot", "numcodecs", "pydantic")


def check_cluster(cluster: ClusterLike, files: Sequence[str] = (), store: str | None = None) -> dict[str, Any]:
    """`checks` has a line for each thing tried: `what`, and a `problem` or None."""
    settings = load_cluster(cluster).model_dump(exclude_unset=True) | {"workers": 1}
    settings.pop("workers_per_job", None)
    paths = spread(find_files(files, Source())) if files else []
    output = Store.at(store) if store else None
    if output:
        output.check_usable()
    started = time.monotonic()
    with executor_for(cluster=settings) as executor:
        host, theirs = executor.call(_versions, None)
        seconds = time.monotonic() - started
        checks = [
            _line(f"{name} {own}", None if theirs[name] == own else f"the worker has {theirs[name]}. Install the same.")
            for name, own in _versions(None)[1].items()
        ]
        checks += [_tried(f"read {access.redacted(path)}", executor.call, _read, path) for path in paths]
        if output:
            checks.append(_tried(f"write {output}", _share, executor.call, output.storage))
    ok = not any(check["problem"] for check in checks)
    return {"ok": ok, "host": host, "seconds": round(seconds, 1), "checks": checks}


def _line(what: str, problem: str | None) -> dict[str, str | None]:
    return {"what": what, "problem": problem}


def _tried(what: str, function: Callable[..., object], *arguments: Any) -> dict[str, str | None]:
    try:
        function(*arguments)
    except DcdaskError as error:
        return _line(what, str(error))
    return _line(what, None)


def _versions(_: None) -> tuple[str, dict[str, str]]:
    versions = {"python": ".".join(platform.python_version_tuple()[:2])}
    return platform.node(), versions | {name: importlib.metadata.version(name) for name in _PACKAGES}


def _read(path: str) -> None:
    with reading(), access.open_file(path) as file:
        file.read(1)


def _share(call: Callable[..., Any], storage: Storage) -> None:
    """The worker writes a file as conversions do, and this process must see it."""
    key = f".draft-{uuid.uuid4().hex}"
    try:
        call(functools.partial(storage.create, key), b"probe")
        storage.read(key)
    except FileNotFoundError:
        raise DcdaskError("what the worker wrote is not to be seen here. Use a shared folder, or S3.") from None
    finally:
        with contextlib.suppress(DcdaskError):
            call(storage.delete, key)
