"""`dcdask import`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from dcdask.cli.common import Functions, Json, failures_as_json, print_json, run_functions


def import_config(
    config: str,
    /,
    *,
    output: Annotated[str | None, Parameter(name=["--output", "-o"])] = None,
    force: bool = False,
    functions: Functions = (),
    as_json: Json = False,
) -> None:
    """Translate a weaver data config into a pipeline, or recover the ROOT files of a DeepJetCore collection.

    Parameters
    ----------
    config
        A weaver YAML file, or a DeepJetCore .dc file.
    output
        The pipeline, or the .txt list of files. Default: standard output.
    force
        Replace the output if it exists.
    """
    from dcdask.api import importing

    with failures_as_json(as_json):
        run_functions(functions)
        imported = importing.import_config(config, output, force=force)
    if as_json:
        pipeline = imported.pipeline and imported.pipeline.to_dict()
        print_json({"pipeline": pipeline, "files": imported.files, "differences": imported.differences})
        return
    if output is None:
        print(imported.text, end="")
    elif imported.pipeline:
        print(f"Wrote {output}. Try it with: dcdask check {output} FILES\nWhat differs from weaver:")
    else:
        print(f"Wrote {output}, with {len(imported.files):,} ROOT file(s).")
    for difference in imported.differences if output or imported.files else ():  # a pipeline's text starts with them
        print(f"- {difference}", file=sys.stdout if output else sys.stderr)
