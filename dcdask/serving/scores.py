"""A model's results for a view's rows, as named columns."""

import contextlib
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dcdask.columns import Array, Column, Columns, concatenate, row_count, take
from dcdask.errors import UsageError, listing
from dcdask.execution import Threads
from dcdask.hashing import digest, fingerprint
from dcdask.loader import Assembler, Preparer
from dcdask.loader.assemble import Run, Window
from dcdask.loader.prepare import Prepared
from dcdask.serving.models import Model, as_array
from dcdask.view import View
from dcdask.view.slabs import Read


class Scorer:
    """Runs the model over blocks. It is small but for the model, and travels to wherever rows are read."""

    def __init__(
        self, view: View, model: Model, names: Sequence[str] | None, metadata: Sequence[str], batch_size: int
    ) -> None:
        pipeline = view.pipeline
        self.model, self.names, self.batch_size = model, names, batch_size
        self.classes, self.targets = list(view.classes), list(pipeline.targets)
        self.row_key = [name for name in view.row_key if name != "source_id"]
        self.metadata = list(dict.fromkeys(metadata))
        truth = {*pipeline.targets, *["weight"] * bool(pipeline.weights)}
        self.preparer = Preparer(pipeline, view.fields, view.stats, metadata=[n for n in metadata if n not in truth])
        self._about = [model.digest, names, self.metadata, pipeline.to_dict(), view.stats.digest, self.classes]

    def scored(self, reads: Sequence[Read], place: Sequence[str]) -> Generator[Columns, None, None]:
        """For each batch: the stored columns in `place`, the metadata, and the model's results."""
        assemble, names = Assembler(self.preparer), {*self.preparer.names, *place}
        first: list[str] = []

        def prepare(read: Read) -> tuple[Prepared, Columns]:
            columns = read[0].read(read[1], read[2], names)
            prepared = self.preparer(columns)
            own = {name: Column(*prepared.values[name]) for name in self.metadata}
            return prepared, {name: columns[name] for name in place} | own

        with contextlib.closing(Threads(1).stream(prepare, reads)) as blocks:
            for runs, kept in _batches(self.preparer, blocks, self.batch_size):
                results = self._results(self.model(assemble(runs)), kept)
                require_same_columns(first := first or list(results), list(results))
                yield kept | results

    def key(self, reads: Iterable[Read], first: Columns, *more: object) -> str:
        """Names the results for these blocks.

        Those of the first batch are part of it, since a model may take its weights from somewhere out of sight.
        """
        rows = [
            (slab.part.folder, slab.split, slab.weight_scale, [s.key for s in slab.steps], a, b) for slab, a, b in reads
        ]
        results = [(name, digest(c.values.tobytes())) for name, c in first.items() if not c.is_text]
        return fingerprint(self._about, rows, results, more)

    def _results(self, given: Any, kept: Columns) -> Columns:
        arrays = _arrays(given, row_count(kept))
        values = [column for array in arrays.values() for column in array.T]
        names = self._default_names(arrays, isinstance(given, Mapping)) if self.names is None else self.names
        if len(names) != len(values):
            raise UsageError(
                f"The model gives {len(values)} value(s) for each row, and there are {len(names)} names: "
                f"{listing(names)}. Give one in `names` for each value."
            )
        for at, name in enumerate(names):
            if name in names[:at] or name in kept:
                raise UsageError(f"Two columns of the output would be named '{name}'. Pass other `names`.")
        return {name: Column(column) for name, column in zip(names, values, strict=True)}

    def _default_names(self, arrays: Mapping[str, Array], is_named: bool) -> list[str]:
        if is_named:
            return [name for key, array in arrays.items() for name in _numbered(key, array.shape[1], self.classes)]
        return default_names(self.classes, self.targets, sum(array.shape[1] for array in arrays.values()))


def require_same_columns(first: Sequence[str], later: Sequence[str]) -> None:
    if differing := sorted({*first} ^ {*later}):
        raise UsageError(
            f"The model gives {listing(differing)} for some batches only. Return the same values for every row, "
            "and none for each element of a list."
        )


def default_names(classes: Sequence[str], targets: Sequence[str], count: int) -> list[str]:
    """For the values of a model that does not name them."""
    if classes or count == len(targets):
        return [_plain(f"{'prob' if classes else 'pred'}_{name}") for name in classes or targets]
    return _numbered("output", count, ())


def _numbered(key: str, count: int, classes: Sequence[str]) -> list[str]:
    ends = classes if count == len(classes) else range(count)
    return [_plain(key if count == 1 else f"{key}_{end}") for end in ends]


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _batches(
    preparer: Preparer, blocks: Iterable[tuple[Prepared, Columns]], size: int
) -> Iterator[tuple[list[Run], Columns]]:
    """The rows of the blocks, `size` at a time."""
    runs: list[Run] = []
    kept: list[Columns] = []
    lacking = size
    for prepared, columns in blocks:
        window, start = Window(preparer, prepared.rows, [prepared]), 0
        while start < prepared.rows:
            stop = min(start + lacking, prepared.rows)
            runs.append((window, np.arange(start, stop)))
            kept.append(take(columns, slice(start, stop)))
            start, lacking = stop, lacking - (stop - start)
            if not lacking:
                yield runs, concatenate(kept)
                runs, kept, lacking = [], [], size
    if runs:
        yield runs, concatenate(kept)


def _arrays(given: Any, rows: int) -> dict[str, Array]:
    """What a model returned, as arrays of (rows, values) that nothing else refers to."""
    is_several = isinstance(given, tuple | list) and all(len(getattr(each, "shape", ())) for each in given)
    parts = given if isinstance(given, Mapping) else dict(enumerate(given if is_several else [given]))
    arrays = {}
    for key, part in parts.items():
        values = as_array(part)
        if rows == 1 and values.shape[:1] != (1,) and values.ndim < 2:  # `squeeze` took the batch's axis too
            values = values[None]
        if values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16":
            raise UsageError(f"The model returned {type(part).__name__}. Return an array of numbers, or several.")
        if values.shape[:1] != (rows,) or sum(size > 1 for size in values.shape[1:]) > 1:
            raise UsageError(
                f"The model returned the shape {values.shape} for a batch of {rows} rows. "
                f"Return one value for each row, ({rows},), or several, ({rows}, K)."
            )
        arrays[str(key)] = values.reshape(rows, -1).astype(np.result_type(values.dtype, np.float32))
    if not any(array.size for array in arrays.values()):
        raise UsageError("The model returned no values. Return an array of numbers, or a dict of them.")
    return arrays
