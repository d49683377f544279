"""A collection's views."""

import numbers
from collections.abc import Sequence
from typing import Self

from dcdask.api.base import Facade
from dcdask.errors import UsageError
from dcdask.loader.options import whole_number
from dcdask.view import adding, choosing


class Choosing(Facade):
    def __getitem__(self, split: str) -> Self:
        if not isinstance(split, str):
            raise UsageError('A collection is indexed by a split, such as dc["train"]. For rows, use head or filter.')
        return self._of(self.view.split(split))

    def filter(self, expression: str) -> Self:
        """The rows that pass an expression of stored columns, `label` and `source_file`."""
        return self._of(choosing.filtered(self.view, expression))

    def sample(self, frac: float, *, seed: int = 0) -> Self:
        """Each row with probability `frac`. A row's fate does not depend on the other rows."""
        return self._of(choosing.sampled(self.view, _number("frac", frac), whole_number("seed", seed, 0)))

    def random_split(
        self,
        fraction: float,
        *,
        by: str | Sequence[str] | None = None,
        stratify: bool | str | None = None,
        seed: int = 0,
    ) -> tuple[Self, Self]:
        """Two disjoint views, both with the statistics of the first.

        Rows that agree in `by` (default: the pipeline's) stay together. `stratify` is an expression, or True
        for the label, for each of whose values the fraction holds to within one key.
        """
        fraction, seed = _number("The fraction", fraction), whole_number("seed", seed, 0)
        first, second = choosing.random_split(self.view, fraction, by, stratify, seed)
        return self._of(first), self._of(second)

    def folds(
        self,
        k: int,
        index: str | None = None,
        *,
        by: str | Sequence[str] | None = None,
        stratify: bool | str | None = None,
        seed: int = 0,
    ) -> list[tuple[Self, Self]]:
        """`k` pairs (training, held out), as for `random_split`. `index="event % 5"` replaces the hash."""
        k, seed = whole_number("k", k, 2), whole_number("seed", seed, 0)
        return [(self._of(a), self._of(b)) for a, b in choosing.folds(self.view, k, index, by, stratify, seed)]

    def recompute_stats(self) -> Self:
        """The same rows, normalised and weighted by statistics of their own.

        In a view that spans `train` and other splits, those are of its `train` rows.
        """
        view = self.view
        return self._of(view.with_stats((view.split("train") if "train" in view.splits else view).measured()))

    def with_stats(self, other: Facade) -> Self:
        """The same rows, normalised and weighted as those of `other`."""
        view = self.view
        if not isinstance(other, Facade):
            raise UsageError("with_stats takes a collection, such as dcdask.open(STORE).")
        return self._of(
            view.with_stats(other.view.stats.lent_to(view.pipeline, view.fields, view.classes, other.store))
        )

    def __add__(self, other: Facade) -> Self:
        return self._of(adding.added(self.view, other.view)) if isinstance(other, Facade) else NotImplemented

    def __radd__(self, other: int) -> Self:
        return self if other == 0 else NotImplemented  # `sum` starts from 0


def _number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        raise UsageError(f"{name} is {value!r}. Give one number between 0 and 1.")
    return float(value)
