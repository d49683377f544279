"""A DeepJetCore collection: a run of pickles, of which only the plain lists at the start are read."""

import itertools
import os
from collections import Counter
from pathlib import Path
from typing import Any

from dcdask.errors import DataError, UsageError, listing
from dcdask.migration.imported import Imported
from dcdask.sources import access
from dcdask.unpickle import pickles

ENDINGS = (".dc", ".djcdc")
_HEAD_BYTES = 64_000_000  # the lists come first


def import_collection(path: Path) -> Imported:
    files = _source_files(path)
    for name in files:
        if not name.isprintable() or name != name.strip() or not name:
            raise DataError(f"{path} names the file {name!r}, which a list of files cannot hold. Write the list anew.")
    files = [name if access.is_url(name) else os.path.abspath(path.parent / name) for name in files]
    differences = [
        "Only the list of ROOT files is recovered. The collection's class, means and weighter are not: convert the "
        "list with `deepflavour`, `deepcsv` or a pipeline of your own (docs/from-deepjetcore.md)."
    ]
    if repeated := [name for name, count in Counter(files).items() if count > 1]:
        differences.append(f"Named several times, and listed once: {listing(repeated, 3)}.")
    files = list(dict.fromkeys(files))
    if absent := [name for name in files if not access.is_url(name) and not os.path.exists(name)]:
        differences.append(f"{len(absent):,} of the {len(files):,} files are not found here: {listing(absent, 3)}.")
    return Imported("".join(f"{name}\n" for name in files), differences, files=files)


def _source_files(path: Path) -> list[str]:
    """The converted files come first. Older versions follow them with their row counts, then with their sources."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise UsageError(f"Cannot read the collection {path}: {error.strerror}. Check the path.") from None
    run = pickles(head, str(path))
    if isinstance(next(run, None), list):  # empty if no file was finished
        for value in itertools.islice(run, 2):
            if _is_names(value):
                return value
    raise DataError(
        f"{path} does not start with lists of converted files and their ROOT files, so it is empty or is no "
        "DeepJetCore collection. Give the dataCollection.dc or snapshot.dc of a conversion."
    )


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)
