"""`dcdask inspect`, `init` and `check`."""

import contextlib
import shlex
import sys
from typing import Annotated

from cyclopts import Parameter

from dcdask.cli.common import Functions, Json, failures_as_json, print_json, run_functions

Tree = Annotated[str | None, Parameter(help="The tree of a ROOT file.")]
Format = Annotated[str | None, Parameter(help="The format, where the name does not show it, such as images.")]
SourceKeys = Annotated[tuple[str, ...], Parameter(help="Another key of `source`, such as source.delimiter=';'.")]


def inspect(
    file: str,
    /,
    *,
    columns: tuple[str, ...] = (),
    tree: Tree = None,
    format: Format = None,
    set: SourceKeys = (),
    as_json: Json = False,
) -> None:
    """List a file's trees, and their columns with types and sizes.

    Parameters
    ----------
    file
        A file or URL; or a folder or list, for its first file.
    columns
        Show only the names that match this pattern, such as 'Jet_*'.
    """
    from dcdask.api import starting

    with failures_as_json(as_json):
        found = starting.inspect(file, columns=columns, set=set, tree=tree, format=format)
    print_json(found.to_json()) if as_json else print(found)


def init(
    file: str,
    /,
    *more: str,
    output: Annotated[str | None, Parameter(name=["--output", "-o"])] = None,
    rows: str | None = None,
    tree: Tree = None,
    format: Format = None,
    set: SourceKeys = (),
    force: bool = False,
) -> None:
    """Write a first pipeline, with remarks, that converts the file as it stands.

    Parameters
    ----------
    file
        A file or URL; or a folder or list, for its first file.
    more
        Further files that the pipeline is for.
    output
        The pipeline file. Default: standard output.
    rows
        Make a row of each element of this collection, such as Jet.
    force
        Replace the output if it exists.
    """
    from dcdask.api import starting

    text = starting.init([file, *more], output, force=force, set=set, rows=rows, tree=tree, format=format)
    if output is None:
        print(text, end="")
    else:
        print(f"Wrote {output}. Edit it, then: dcdask check {shlex.join([output, file, *more[:3]])}")


def check(
    pipeline: str,
    /,
    *files: str,
    entries: int = 2_000_000,
    workers: int | None = None,
    set: tuple[str, ...] = (),
    no_truth: bool = False,
    stats_from: str | None = None,
    functions: Functions = (),
    as_json: Json = False,
) -> int:
    """Find what would fail in a conversion, and estimate its rows and size. Exits with 1 if there is a problem.

    Parameters
    ----------
    pipeline
        A YAML file or the name of a shipped pipeline; or a store, for test data.
    files
        Files, folders, globs, URLs, or a .txt list of them.
    entries
        How many entries, over all files, go through the cuts and labels.
    workers
        Start a local cluster of this many processes. Default: none, below 100 files.
    set
        KEY=VALUE, as for convert.
    no_truth
        As for convert.
    stats_from
        As for convert.
    """
    from dcdask.api import starting

    with failures_as_json(as_json, ok=False), contextlib.redirect_stdout(sys.stderr):  # users' functions may print
        run_functions(functions)
        options = {"entries": entries, "workers": workers, "set": set, "no_truth": no_truth, "stats_from": stats_from}
        found = starting.check(pipeline, files, **options)  # type: ignore[arg-type]
    print_json(found.to_json()) if as_json else print(found)
    return int(not found.ok)
