"""`dcdask submit`, `dcdask status` and `dcdask cluster check`."""

import contextlib
import shlex
import sys
import time
from dataclasses import asdict, fields
from typing import Annotated, Any

from cyclopts import App, Parameter

from dcdask.cli.common import Functions, Json, Output, failures_as_json, print_json, run_functions, show
from dcdask.cli.convert import Options
from dcdask.errors import UsageError

cluster = App(name="cluster")


def submit(
    pipeline: str,
    /,
    *files: str,
    output: Output,
    options: Options = None,
    functions: Functions = (),
    as_json: Json = False,
) -> None:
    """Run a conversion as a job of the cluster that --cluster names, so that you can log out.

    The arguments are those of `dcdask convert`.
    """
    from dcdask.api import farm

    with failures_as_json(as_json), contextlib.redirect_stdout(sys.stderr):
        if options is None or options.cluster is None:
            raise UsageError("Say where to submit the run, with --cluster FILE.yaml.")
        run_functions(functions)
        taken = farm.submit(pipeline, files, output, **asdict(options))
    if as_json:
        print_json(asdict(taken))
        return
    print(f"Submitted job {taken.job}.")
    print(f"  Progress, once it runs: dcdask status {shlex.quote(output)}")
    print(f"  Log: {taken.logs}\n  Cancel: {taken.cancel}")


def status(store: str, /, *, as_json: Json = False) -> int:
    """Show what is done, running and failed. The exit status is 1 if a run failed or went silent.

    Parameters
    ----------
    store
        The store.
    """
    from dcdask.api import farm
    from dcdask.store.versions import Store

    with failures_as_json(as_json):
        facts = farm.status(store)
        latest = Store.at(facts["store"]).manifest(facts["version"]) if facts["version"] else None
    facts["latest"] = latest and {
        "time": latest.time,
        "rows": sum(latest.rows.values()),
        "files": len(latest.files),
        "skipped": latest.skipped,
    }
    print_json(facts) if as_json else show("\n".join(_described(facts)))
    return int(facts["state"] in ("failed", "stalled"))


def _described(facts: dict[str, Any]) -> list[str]:
    from dcdask.conversion.progress import Progress

    lines = [f"{facts['store']}: {facts['state']}"]
    if latest := facts["latest"]:
        lines.append(
            f"Version {facts['version']} of {latest['time']}: {latest['rows']:,} rows, {latest['files']:,} files"
        )
        lines += [f"  left out {each['file']}: {each['error']}" for each in latest["skipped"][:10]]
    for run in facts["runs"]:
        progress = Progress(**{field.name: run[field.name] for field in fields(Progress) if field.name in run})
        who, silent = f"Process {run['pid']} on {run['host']}", time.time() - run["renewed"]
        if run["state"] == "running":
            lines += [f"{who} is {progress.phase}: {progress.line()}", *(f"  {each}" for each in progress.failures)]
            continue
        ending = f"failed {silent:,.0f} s ago" if run["error"] else f"has been silent for {silent:,.0f} s"
        lines.append(f"{who} {ending}, at {int(progress.files_done):,}/{progress.files:,} files")
        lines += [f"  {each}" for each in (run["error"] or "If it was killed, the same command resumes.").splitlines()]
    return lines


@cluster.command
def check(
    file: str,
    /,
    *files: str,
    output: Annotated[str | None, Parameter(name=["--output", "-o"])] = None,
    as_json: Json = False,
) -> int:
    """Start one worker, and check its versions and its access to sources and store.

    Parameters
    ----------
    file
        The cluster file.
    files
        Sources, as for convert. The worker opens the first, the middle and the last.
    output
        The store, or where it will be.
    """
    from dcdask.api.farm_check import check_cluster

    with failures_as_json(as_json, ok=False):
        found = check_cluster(file, files, output)
    if as_json:
        print_json(found)
    else:
        print(f"A worker on {found['host']} answered after {found['seconds']} s.")
        for line in found["checks"]:
            show(f"FAILED  {line['what']}: {line['problem']}" if line["problem"] else f"ok      {line['what']}")
    return int(not found["ok"])
