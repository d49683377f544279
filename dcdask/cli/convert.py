"""`dcdask convert` and `dcdask info`."""

import contextlib
import sys
from dataclasses import asdict, dataclass
from typing import Annotated

from cyclopts import Parameter

from dcdask.cli.common import Functions, Json, Output, command_line, failures_as_json, print_json, run_functions, show
from dcdask.conversion.options import ConvertOptions


@dataclass(frozen=True, kw_only=True)
class _Flags(ConvertOptions):
    progress: Annotated[bool, Parameter(negative="--no-progress")] = True


Options = Annotated[_Flags | None, Parameter(name="*")]


def convert(
    pipeline: str,
    /,
    *files: str,
    output: Output,
    options: Options = None,
    functions: Functions = (),
    dry_run: bool = False,
    as_json: Json = False,
) -> int:
    """Convert files into a store. The same command again resumes.

    Parameters
    ----------
    pipeline
        A YAML file or the name of a shipped pipeline; or a store, to make test data for it.
    files
        Files, folders, globs, URLs, or a .txt list of them.
    output
        The store.
    dry_run
        Show the tasks and their reasons, and write nothing.
    """
    from dcdask.api import summary
    from dcdask.api.converting import planned
    from dcdask.conversion.job import Job
    from dcdask.conversion.run import run

    blank: dict[str, object] = {"version": None, "rows": None, "tasks_run": None, "tasks_reused": None, "skipped": []}
    with failures_as_json(as_json, **blank), contextlib.redirect_stdout(sys.stderr):  # users' functions may print
        run_functions(functions)
        job = Job.of(pipeline, files, output, options or ConvertOptions())
        plan = planned(job, None) if dry_run else None
        done = None if dry_run else run(job, command=command_line())
    if plan:
        print_json(blank | plan.to_json()) if as_json else show(plan)
        return int(bool(plan.problems) and not job.options.skip_bad)
    assert done is not None
    if as_json:
        print_json(asdict(done))
        return 0
    show(summary.describe(summary.info(f"{done.store}@{done.version}")) + "\n")
    for reason, count in done.reasons.items():
        show(f"{count:,} task(s) ran: {reason}")
    for path in done.waiting[:10]:
        show(f"Still changing, so left for later: {path}")
    ending = f"Published version {done.version}" if done.published else f"Nothing to do: version {done.version} stands"
    show(f"{ending}. {done.tasks_run:,} task(s) run and {done.tasks_reused:,} reused in {done.seconds:.1f} s.")
    return 0


def info(store: str, /, *, as_json: Json = False) -> None:
    """Describe a store.

    Parameters
    ----------
    store
        STORE, STORE@3 or STORE@tag.
    """
    from dcdask.api import summary

    with failures_as_json(as_json):
        facts = summary.info(store)
    print_json(facts) if as_json else show(summary.describe(facts))
