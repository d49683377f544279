"""`inspect`, `init` and `check`."""

import os
import tempfile
from collections.abc import Sequence
from typing import Any

from dcdask.api.new_file import write_new
from dcdask.conversion.job import Job
from dcdask.conversion.options import ConvertOptions
from dcdask.errors import UsageError
from dcdask.execution.clusters import executor_for
from dcdask.pipeline import PipelineLike, load_pipeline
from dcdask.pipeline.source import Source
from dcdask.sources.listing import Files, list_files
from dcdask.starting import checking
from dcdask.starting.inspecting import Inspection, inspect_file
from dcdask.starting.starter import starter

_WORTH_A_CLUSTER = 100  # files


def _source(keys: dict[str, Any], changes: Sequence[str]) -> Source:
    given = {key: value for key, value in keys.items() if value is not None}
    return load_pipeline({"source": given, "inputs": {"entry": "source_entry"}}, changes).source


def inspect(file: Files, *, columns: str | Sequence[str] = (), set: Sequence[str] = (), **source: Any) -> Inspection:
    """A file's trees, and their columns with types and sizes. Of a folder or a list, its first file's.

    `columns` keeps the names that match a pattern such as "Jet_*". Further keywords are those of a pipeline's
    `source`, such as `tree` or `format`.
    """
    keys = _source(source, set)
    return inspect_file(list_files(file, keys)[0], keys, [columns] if isinstance(columns, str) else columns)


def init(
    file: Files,
    output: str | os.PathLike[str] | None = None,
    *,
    force: bool = False,
    set: Sequence[str] = (),
    **source: Any,
) -> str:
    """The text of a first pipeline, which converts the file as it stands. With `output` it is also saved there.

    `force` replaces an output that exists. Further keywords are those of a pipeline's `source`, such as `rows="Jet"`.
    """
    keys = _source(source, set)
    paths = list_files(file, keys)
    text = starter(paths, keys)
    if output is not None:
        write_new(output, text, force, made_from=[each for path in paths for each in path.files])
    return text


def check(
    pipeline: PipelineLike,
    files: Files,
    client: Any = None,
    *,
    entries: int = checking.ENTRIES,
    workers: int | None = None,
    set: Sequence[str] = (),
    no_truth: bool = False,
    stats_from: str | os.PathLike[str] | None = None,
) -> checking.Check:
    """Find what would fail in `convert`, and estimate rows and size. The result has `ok` and `problems`.

    It opens every file, and sends about `entries` entries in all through the cuts and labels. It writes nothing.
    """
    if entries < 1:
        raise UsageError(f"--entries is {entries}. Give 1 or more.")
    options = ConvertOptions(set=set, no_truth=no_truth, stats_from=stats_from and os.fspath(stats_from))  # type: ignore[arg-type]
    with tempfile.TemporaryDirectory() as nowhere:
        job = Job.of(pipeline, files, nowhere, options)
    if client is None and workers is None and len(job.paths) < _WORTH_A_CLUSTER:
        workers = 0
    with executor_for(client, workers=workers) as executor:
        return checking.check(job, executor, entries)
