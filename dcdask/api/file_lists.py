"""A collection's files as a list that `convert` reads again."""

import os
from pathlib import Path

from dcdask.api.base import Facade
from dcdask.errors import UsageError
from dcdask.pipeline import Contents
from dcdask.pipeline.outputs import stored_name


class FileLists(Facade):
    def save_file_list(self, path: str | os.PathLike[str], *, animal: str | None = None) -> None:
        """Write a `path,label,rows,animal` line for each file and label, in stored order.

        `animal` names a metadata column; by default it is `animal`, where there is one. A view that has only
        some of a file's rows is refused, since the list would bring the others back.
        """
        import pandas as pd

        from dcdask.sources.file_lists import HEADER

        view = self.view
        animal = animal or ("animal" if "animal" in Contents(view.pipeline).metadata else None)
        names = {"path": "source_file"} | ({"label": "label"} if view.pipeline.labels else {})
        names |= {"animal": stored_name(view.pipeline, view.fields, animal)} if animal else {}
        columns = view.read(set(names.values()))
        frame = pd.DataFrame({key: columns[name].values for key, name in names.items()})
        rows = frame["path"].value_counts()
        for file in view.files:
            if file.ledger and 0 < rows.get(file.path, 0) < file.ledger[-1]:
                raise UsageError(
                    f"This view has {rows[file.path]:,} of the {file.ledger[-1]:,} rows of {file.path}, which a list "
                    'of files cannot say. Split by whole files, such as with by="source_file".'
                )
        lines = frame.groupby(list(names), sort=False, dropna=False).size().reset_index(name="rows")
        lines = lines.reindex(columns=HEADER, fill_value="")
        lines["animal"] = lines["animal"].map(_as_text)
        try:
            lines.to_csv(Path(path).expanduser(), index=False)
        except OSError as error:
            raise UsageError(f"Cannot write {os.fspath(path)}: {error}. Check the folder.") from None


def _as_text(value: object) -> object:
    """A leading space keeps a spreadsheet from taking a name for a formula; reading the list strips it."""
    return f" {value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@")) else value
