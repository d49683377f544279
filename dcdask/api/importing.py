"""`import_config`."""

import os
from pathlib import Path

from dcdask.api.new_file import write_new
from dcdask.errors import UsageError
from dcdask.migration import deepjetcore
from dcdask.migration.imported import Imported
from dcdask.migration.weaver import import_weaver


def import_config(
    config: str | os.PathLike[str], output: str | os.PathLike[str] | None = None, *, force: bool = False
) -> Imported:
    """Translate a weaver data config into a pipeline, or recover the ROOT files of a DeepJetCore collection (.dc).

    The result has the `pipeline` or the `files`, and the `differences` that remain. With `output` it is also
    saved there; `force` replaces a file that exists. Neither kind of file can run code.
    """
    path = Path(config).expanduser()
    is_collection = path.suffix.lower() in deepjetcore.ENDINGS
    if output is not None and is_collection and Path(output).suffix.lower() != ".txt":
        raise UsageError(f"A collection gives a list of files, and {output} would not be read as one. End it in .txt.")
    imported = deepjetcore.import_collection(path) if is_collection else import_weaver(path)
    if output is not None:
        write_new(output, imported.text, force, made_from=[path])
    return imported
