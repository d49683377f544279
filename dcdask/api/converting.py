"""`convert` and `plan`."""

import os
from typing import Any

from dcdask.api.base import Facade
from dcdask.api.collection import DataCollection, open
from dcdask.api.keywords import options_from
from dcdask.conversion import planning
from dcdask.conversion.job import Job, Lender
from dcdask.conversion.options import ConvertOptions
from dcdask.conversion.run import run
from dcdask.errors import UsageError
from dcdask.execution import Threads
from dcdask.execution.clusters import executor_for
from dcdask.pipeline import PipelineLike
from dcdask.sources.listing import Files
from dcdask.view.stored import Location

_INSTEAD = {"dry_run": "dcdask.plan", "functions": "dcdask.register", "json": "the result's `run`"}


def convert(
    pipeline: PipelineLike | DataCollection, files: Files, store: Location, client: Any = None, **options: Any
) -> DataCollection:
    """Convert files into a store, and open the resulting version. The same call again resumes.

    `pipeline` is a YAML file, a shipped name, a dict or a Pipeline; or a store or collection, to make test
    data for it. The options are those of `dcdask convert --help`, such as `workers=4` or `skip_bad=True`.
    The result's `run` says what was done.
    """
    done = run(_job(pipeline, files, store, options), client, "dcdask.convert")
    collection = open(done.store, done.version)
    collection.run = done
    return collection


def plan(
    pipeline: PipelineLike | DataCollection, files: Files, store: Location, client: Any = None, **options: Any
) -> planning.Plan:
    """What `convert` would do, and why. It opens the files that may have changed, and writes nothing."""
    return planned(_job(pipeline, files, store, options), client)


def planned(job: Job, client: Any) -> planning.Plan:
    if client is None and job.options.scheduler is None:
        return planning.plan(job, Threads(0))
    with executor_for(client, scheduler=job.options.scheduler) as executor:
        return planning.plan(job, executor)


def _job(pipeline: PipelineLike | DataCollection, files: Files, store: Location, options: dict[str, Any]) -> Job:
    for name in _INSTEAD.keys() & options:
        raise UsageError(f"`{name}` is an option of the command only. In Python, use {_INSTEAD[name]}.")
    lender = _lender(options.pop("stats_from")) if isinstance(options.get("stats_from"), Facade) else None
    options = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in options.items()}
    source = _lender(pipeline) if isinstance(pipeline, Facade) else pipeline
    return Job.of(source, files, store, options_from(ConvertOptions, options), lender)


def _lender(collection: Facade) -> Lender:
    return Lender.of(collection.view, f"{collection.store}@{collection.version}")
