"""`cluster`, `status` and `submit`."""

import contextlib
import datetime
import json
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dcdask.errors import PipelineError, UsageError
from dcdask.store import leases
from dcdask.store.versions import Store

if TYPE_CHECKING:
    from dcdask.execution.cluster_file import ClusterLike
    from dcdask.execution.farm import Submission
    from dcdask.pipeline import Pipeline, PipelineLike
    from dcdask.sources.listing import Files
    from dcdask.view.stored import Location

_SILENT_SECONDS = 30


def cluster(settings: "ClusterLike") -> Any:
    """Start the cluster of a file or dict, and return its Dask client, which becomes the current one.

    Workers come when there is work for them. Closing the client, or leaving its `with` block, ends all its jobs.
    """
    from dcdask.execution.cluster_file import load_cluster
    from dcdask.execution.owning import start_cluster

    return start_cluster(load_cluster(settings), set_as_default=True)


def status(store: "Location") -> dict[str, Any]:
    """The latest `version`, the `runs` that are at work or ended badly, and one word for it all: `state`.

    That is running, failed, stalled (a run has gone silent), done, or empty.
    """
    found = Store.locate(store)[0]
    found.require()
    held = sorted(leases.leases(found.storage).values(), key=lambda lease: lease["started"])
    runs = [_run(lease) for lease in held if "phase" in lease["state"]]
    version = max(found.versions(), default=None)
    if version and any(run["state"] != "running" for run in runs):  # a later version has made up for an earlier end
        published = datetime.datetime.fromisoformat(found.manifest(version).time).timestamp()
        runs = [run for run in runs if run["state"] == "running" or run["renewed"] >= published]
    states = [*(run["state"] for run in runs), "done" if version else "empty"]
    state = min(states, key=["running", "failed", "stalled", "done", "empty"].index)
    return {"store": str(found), "state": state, "version": version, "runs": runs}


def _run(lease: dict[str, Any]) -> dict[str, Any]:
    is_heard = leases.is_live(lease) and time.time() - lease["renewed"] < _SILENT_SECONDS
    state = "failed" if "error" in lease else "running" if is_heard else "stalled"
    return lease["state"] | {"state": state} | {key: lease.get(key) for key in ("renewed", "error", "host", "pid")}


def submit(
    pipeline: "PipelineLike", files: "Files", store: "Location", cluster: "ClusterLike", **options: Any
) -> "Submission":
    """Run `convert` as a job of the cluster, and return at once with its `job`, `logs` and `cancel` command.

    The job takes along the pipeline, the cluster's settings and the registered functions as they are now.
    """
    from dcdask.api.keywords import options_from
    from dcdask.conversion.job import Job
    from dcdask.conversion.options import ConvertOptions
    from dcdask.conversion.recipe import Recipe
    from dcdask.execution.cluster_file import Batch, Local, load_cluster
    from dcdask.execution.farm import forwarded
    from dcdask.execution.owning import farm_of
    from dcdask.pipeline import Pipeline, load_pipeline, shipped
    from dcdask.pipeline.styled import styled

    site = load_cluster(cluster)
    if isinstance(site, Local):
        raise UsageError("A local cluster takes no jobs. Give the file of a farm, or use `convert`.")
    options = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in options.items()}
    chosen = options_from(ConvertOptions, options)
    if chosen.workers is not None or chosen.scheduler:
        raise UsageError("A submitted run takes its workers from the cluster file. Leave out workers and scheduler.")
    is_list = isinstance(files, Iterable) and not isinstance(files, str | Mapping) and not hasattr(files, "columns")
    items = [_name(item, "files") for item in (files if is_list else [files])]  # type: ignore[union-attr]
    name = None if isinstance(pipeline, Pipeline | Mapping) else _name(pipeline, "pipeline")
    if chosen.stats_from is not None:
        _name(chosen.stats_from, "stats_from")
    if isinstance(site, Batch):  # its nodes see what this machine sees, so mistakes are found now
        job = Job.of(pipeline, items, store, chosen)
        job.probe([] if job.store.exists() else job.paths, False)
    sent = {"cluster.yaml": styled(site.model_dump(mode="json", exclude_none=True))}
    if name is None or os.path.isfile(name):
        name, sent["pipeline.yaml"] = None, load_pipeline(pipeline).to_yaml()
    if not isinstance(site, Batch) and (name is None or name in shipped()):
        items = _with_lists_read(items, Recipe(load_pipeline(pipeline, chosen.set)).pipeline)
    request = {
        "directory": os.getcwd(),
        "environment": forwarded(site),
        "functions": _registered(),
        "pipeline": name,
        "arguments": [f"--output={Store.at(store)}", *_flags(asdict(chosen), asdict(ConvertOptions()))],
        "files": items,
    }
    return farm_of(site).submit_driver("dcdask.cli.submitted", sent | {"request.json": json.dumps(request)})


def _name(thing: object, what: str) -> str:
    if not isinstance(thing, str | os.PathLike):
        raise UsageError(f"{what}: a job cannot take along a {type(thing).__name__}. Give a path or URL.")
    return os.fspath(thing)


def _with_lists_read(items: list[str], pipeline: "Pipeline") -> list[str]:
    """A Pod cannot read this machine's lists. One that gives more than paths must be on a volume."""
    from dcdask.sources.listing import find_files

    paths: list[str] = []
    for item in items:
        found = find_files(item, pipeline.source) if item.lower().endswith(".txt") and os.path.isfile(item) else []
        paths += map(str, found) if found and not any(path.values or path.companions for path in found) else [item]
    return paths


def _registered() -> dict[str, str]:
    from dcdask.expressions.registry import REGISTERED, Snapshot

    found = {}
    for name in REGISTERED:
        with contextlib.suppress(PipelineError):  # if the pipeline used it, that was reported already
            found[name] = Snapshot.of(name).pickled.hex()
    return found


def _flags(options: dict[str, Any], defaults: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in options.items():
        flag = name.replace("_", "-")
        if value is True and not defaults[name]:
            flags.append(f"--{flag}")
        elif value != defaults[name] and not isinstance(value, bool):
            flags += [f"--{flag}={each}" for each in (value if isinstance(value, list | tuple) else [value])]
    return flags
