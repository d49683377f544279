"""A collection's statistics, rows and files as DataFrames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dcdask.api.base import Facade
from dcdask.columns import Column
from dcdask.pipeline import Contents
from dcdask.pipeline.outputs import stored_name
from dcdask.view.slabs import SEVERAL

_STATS = ["count", "mean", "std", "min", "max", "missing"]


class Tables(Facade):
    @property
    def stats(self) -> Any:
        """A line for each (input, column), over the training rows. `robust` columns add median and spread."""
        import pandas as pd

        lines = {(name, channel): line for name, own in self.view.stats.inputs.items() for channel, line in own.items()}
        names = _STATS + ["median", "spread"] * any("median" in line for line in lines.values())
        index = pd.MultiIndex.from_tuples(list(lines), names=["input", "column"])
        return pd.DataFrame(list(lines.values()), index, names, float).astype({"count": "int64", "missing": "int64"})

    def metadata(self, *more: str | Sequence[str]) -> Any:
        """A line for each row, in stored order: the pipeline's metadata, provenance, label, split and `more`."""
        import pandas as pd

        view = self.view
        own = [name for name in view.row_key if name != "source_id"]
        names = [
            *Contents(view.pipeline).metadata,
            *(name for each in more for name in ([each] if isinstance(each, str) else each)),
            "source_file",
            *own,
            *["label"] * bool(view.pipeline.labels),
            "split",
        ]
        stored = {name: stored_name(view.pipeline, view.fields, name) for name in names}
        columns = view.read(set(stored.values()))
        frame = pd.DataFrame({name: _cells(columns[source]) for name, source in stored.items()})
        return frame.astype({"label": "int64"}) if view.pipeline.labels else frame

    @property
    def files(self) -> Any:
        """A line for each source file: its entries, and its rows in this view."""
        import pandas as pd

        rows = self.view.rows_by_file()
        lines = [
            (
                file.path,
                file.entries,
                rows.get(file.identity, 0),
                len(file.parts),
                sum(part.nbytes for part in file.parts),
                file.sample,
                file.identity,
            )
            for file in self.view.files
            if file.identity != SEVERAL
        ]
        return pd.DataFrame(lines, columns=["path", "entries", "rows", "parts", "stored_bytes", "sample", "identity"])

    @property
    def ledger(self) -> Any:
        """What became of each file's rows in the conversion: read = each cut + unmatched + kept."""
        import pandas as pd

        files = [file for file in self.view.files if file.ledger]
        index = pd.Index([file.path for file in files], name="file")
        return pd.DataFrame([file.ledger for file in files], index, list(self.view.ledger))


def _cells(column: Column) -> Any:
    if column.is_scalar:
        return column.values
    rows = column.values if column.offsets is None else np.split(column.values, column.offsets[1:-1])
    return np.fromiter(rows, object, len(column))
