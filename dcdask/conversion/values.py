"""Computing the columns that a part stores."""

import functools
from collections.abc import Mapping

import numpy as np

from dcdask.columns import Array, Column, Columns, broadcast, exact, owners
from dcdask.errors import PipelineError
from dcdask.expressions import Scope, lists
from dcdask.expressions.elementwise import delta_phi, truth
from dcdask.hashing import fingerprint
from dcdask.pipeline import Stored
from dcdask.pipeline.inputs import Grid
from dcdask.stats.missing import is_missing


def stored_columns(stored: Mapping[str, Stored], scope: Scope) -> Columns:
    maker = _Maker(scope)
    return {name: maker.column(name, each) for name, each in stored.items()}


class _Maker:
    """Columns that share a `where` and `sort_by` share the work of arranging their elements."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._evaluate = functools.cache(scope.evaluate)
        self._arranged: dict[tuple[str | None, str | None, int], tuple[Array, Array, Array]] = {}

    def column(self, name: str, stored: Stored) -> Column:
        if stored.grid:
            column = self._image(name, stored, stored.grid)
        elif stored.where or stored.sort_by:
            column = self._arrange(name, stored)
        else:
            column = self.scope.evaluate(stored.value)
        if stored.dtype and column.is_text:
            raise PipelineError(f"'{name}' holds text, and cannot be stored as {stored.dtype}. Remove the dtype.")
        return column.with_values(exact(column.values, stored.dtype, name)) if stored.dtype else column

    def _lists(self, name: str, stored: Stored, texts: list[str]) -> tuple[dict[str, Array], Array]:
        """The values of the column and of these expressions, element by element; and the lists' offsets."""
        every = [*texts, stored.value]
        columns = dict(zip(every, broadcast([(text.strip("`"), self._evaluate(text)) for text in every]), strict=True))
        offsets = next(iter(columns.values())).offsets
        if offsets is None or any(columns[text].values.ndim > 1 for text in texts):
            raise PipelineError(
                f"'{name}': `where`, `sort_by` and `grid` act on lists, with one number for each element. "
                "To leave out whole rows, use `select`."
            )
        return {text: column.values for text, column in columns.items()}, offsets

    def _arrange(self, name: str, stored: Stored) -> Column:
        where, keys = stored.where, stored.sort_by
        values, offsets = self._lists(name, stored, [text for text in (where, keys) if text])
        key = (where, keys, id(offsets))
        if key not in self._arranged:  # holding the offsets keeps their id from being reused
            arranged = lists.arrange(offsets, truth(values[where]) if where else None, values[keys] if keys else None)
            self._arranged[key] = (offsets, *arranged)
        _, elements, kept = self._arranged[key]
        arrangement = fingerprint(*map(self.scope.program.digest, (where, keys)))[:12]
        return Column(values[stored.value].take(elements, axis=0), kept, arrangement)

    def _image(self, name: str, stored: Stored, grid: Grid) -> Column:
        """(rows, eta, phi, 1). Pixels are closed on the left, the last on both sides; missing values are left out."""
        values, offsets = self._lists(name, stored, [grid.eta, grid.phi, *grid.axis, *filter(None, [stored.where])])
        if any(each.dtype == object or each.ndim > 1 for each in values.values()):
            raise PipelineError(f"'{name}': an image is made of lists of numbers, not of text or arrays.")
        eta, phi, axis_eta, axis_phi, value = (
            values[t].astype(np.float64) for t in (grid.eta, grid.phi, *grid.axis, stored.value)
        )
        inside = ~is_missing(values[stored.value], stored.missing) & (
            truth(values[stored.where]) if stored.where else True
        )
        pixel = owners(offsets)
        with np.errstate(invalid="ignore"):
            distances = eta - axis_eta, delta_phi(phi, axis_phi)
        for distance, pixels, half in zip(distances, grid.pixels, grid.half_width, strict=True):
            inside &= np.abs(distance) <= half
            pixel = pixel * pixels + np.searchsorted(np.linspace(-half, half, pixels + 1)[1:-1], distance, side="right")
        size = (len(offsets) - 1) * grid.pixels[0] * grid.pixels[1]
        image: Array = np.bincount(pixel[inside], None if stored.reduce == "count" else value[inside], size)
        if stored.reduce == "mean":
            image = image / np.maximum(np.bincount(pixel[inside], minlength=size), 1)
        return Column(image.astype(np.float32).reshape(-1, *grid.pixels, 1))
