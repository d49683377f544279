"""Looking at a collection. Matplotlib and the report's code load when they are first used."""

import functools
import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dcdask.api.base import Facade
from dcdask.errors import UsageError, suggest
from dcdask.loader.options import whole_number
from dcdask.view import View
from dcdask.view.stored import Location

if TYPE_CHECKING:
    from dcdask.api.collection import DataCollection
    from dcdask.report.cards import ShownWeighter
    from dcdask.report.page import Report
    from dcdask.report.rows import Rows


class Display(Facade):
    @functools.cached_property
    def weighter(self) -> "ShownWeighter | None":
        """`keep[name]` and `counts[name]` for each class, `bins`, `factor` and `plot()`. None without `weights`."""
        from dcdask.report.cards import ShownWeighter

        return ShownWeighter.of(self.view.stats.weighter) if self.view.stats.weighter else None

    def report(self, path: Location | None = None, *, compare: "Facade | Location | int | None" = None) -> "Report":
        """One page of findings and plots, written to `path` if that is given. A notebook shows the result.

        `compare` is a collection, a store, a version of this store (3, "@tag") or one of this view's splits,
        which is then left out of the rest of the page.
        """
        from dcdask.report import page

        if path is not None:
            page.checked_path(path)
        sides = [self] if compare is None else self._sides(compare)
        names = _names(sides)
        made = page.report(self.store, self.version, {name: dc.view for name, dc in zip(names, sides, strict=True)})
        if path is not None:
            made.save(path)
        return made

    def _sides(self, other: "Facade | Location | int") -> list[Facade]:
        view = self.view
        if isinstance(other, Facade):
            return [self, other]
        if not isinstance(other, str | int | os.PathLike):
            raise UsageError("compare takes a collection, a store, a version or the name of a split.")
        if isinstance(other, str) and other in [*view.splits, *view.pipeline.split_names]:
            if other not in view.splits or len(view.splits) < 2:
                raise UsageError(
                    f"To be compared with its split '{other}', a view needs rows both in and outside it. "
                    f'Give that split as a collection, such as compare=dc["{other}"].'
                )
            return [self._of(_without(view, other)), self._of(view.split(other))]
        return [self, open_compared(self, other)]

    def plot(
        self,
        column: str,
        *,
        by: str | None = "label",
        bins: int | Sequence[float] | None = None,
        range: tuple[float, float] | None = None,
        weighted: bool = False,
        normalize: bool = False,
        log: bool | None = None,
        ax: Any = None,
        **style: Any,
    ) -> Any:
        """A histogram of stored values, with a curve for each value of `by`. Returns the Matplotlib axes.

        `column` is a column or an expression. `bins` and `range` are NumPy's. `normalize` shows each curve's
        shares, not its counts. `style`, such as `linestyle="--"`, goes to each curve.
        """
        from dcdask.report.plotting import plot

        return plot(self.view, column, by, bins, range, weighted, normalize, log, ax, style)

    def show(self, n: int = 3) -> "Rows":
        """The first `n` rows as they are stored: tables and images in a notebook, text with `print`."""
        from dcdask.report.rows import Rows

        return Rows(self.view, whole_number("n", n, 0))

    def _repr_html_(self) -> str:
        from dcdask.report.cards import collection_card

        return collection_card(self.view, _store_name(self))


def open_compared(dc: Facade, other: Location | int) -> "DataCollection":
    """Another store, or another version of the collection's own."""
    from dcdask.api.collection import open_with

    if isinstance(other, int) or (isinstance(other, str) and (other.isdecimal() or other.startswith("@"))):
        return open_with(dc.view.executor, dc.store, str(other).removeprefix("@"))
    if isinstance(other, str) and other.isidentifier() and not os.path.exists(other):
        raise UsageError(f"There is no store or split '{other}' to compare with. {suggest(other, dc.view.splits)}")
    return open_with(dc.view.executor, other, None)


def _without(view: View, split: str) -> View:
    return view.only(np.array([slab.split != split for slab in view.slabs])[view.blocks.slab])


def _store_name(dc: Facade) -> str:
    return f"{os.path.basename(dc.store.rstrip('/'))}@{dc.version}"


def _names(sides: Sequence[Facade]) -> list[str]:
    """Short names that tell the sides apart."""
    names = []
    for dc in sides:
        is_partial = len(dc.view.splits) < len(dc.view.pipeline.split_names)
        names.append(_store_name(dc) + f" {', '.join(dc.view.splits)}" * is_partial)
    return names if len(set(names)) == len(names) else [names[0], f"the other {names[1]}"]


def watch(store: Location, *, every: float = 2, wait: float = 0) -> dict[str, Any]:
    """Show a conversion that runs elsewhere until it ends, and return its last `dcdask.status`.

    The display is renewed `every` so many seconds. `wait` is how many seconds to wait for a run to begin, as for
    a job that is still queued. Interrupting ends the watching, not the conversion.
    """
    from dcdask.api.farm import status
    from dcdask.report import watching

    if not (0 < every < math.inf and wait >= 0):
        raise UsageError(f"every is {every} and wait is {wait}. Give seconds: `every` above 0, and `wait` 0 or more.")
    return watching.watch(functools.partial(status, store), every, wait)
