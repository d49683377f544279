"""Collections made of other collections, or of pieces of rows."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

from dcdask.api.base import Facade
from dcdask.api.choosing import Choosing
from dcdask.errors import UsageError, listing, suggest
from dcdask.loader.options import whole_number
from dcdask.view import View, joining, mixing, sorting
from dcdask.view.borrowing import made_on_dask
from dcdask.view.frames import frame_view
from dcdask.view.matching import Tags
from dcdask.view.pairing import KEY_BYTES
from dcdask.view.schemas import Renaming
from dcdask.view.segments import segmented

F = TypeVar("F", bound=Facade)


class Composing(Choosing):
    def segments(
        self, size: int, step: int | None = None, *, keys: str | Sequence[str] | None = None, tails: bool = True
    ) -> Self:
        """A row for each piece of `size` elements that starts at a multiple of `step` (default: `size`).

        Lists that line up with the first input are cut together, unless `keys` names those to cut. Everything else
        is repeated, and `segment_start` gives the position. `tails=False` leaves out the pieces that are too short.
        """
        size = whole_number("size", size, 1)
        step = size if step is None else whole_number("step", step, 1)
        return self._of(segmented(self.view, size, step, [keys] if isinstance(keys, str) else keys, bool(tails)))

    def take(self, tags: Tags, on: str = "seq_tag") -> Self:
        """The rows that have these values in the column `on`, in this order within each split.

        `tags` is a list, or the path of a file that `dcdask.read_tags` reads.
        """
        return self._of(sorting.taken(self.view, on, tags)[0])

    def join(
        self,
        other: Any,
        on: joining.On = None,
        *,
        keys: Renaming | None = None,
        tags: Tags | None = None,
        other_tags: Tags | None = None,
        targets: bool = True,
        stats_from: Facade | None = None,
    ) -> Self:
        """Each row with the inputs, targets and metadata of the row of `other` that has the same key.

        `on` is a column, several, or `{own: other's}`; by default, rows match that come from the same entry.
        `keys` lists what to take, or maps it to new names. `tags` chooses and orders rows as in `take`, and
        `other_tags` gives what each is called in `other`. The columns of a DataFrame become metadata and, unless
        `targets` is False, those of numbers become targets too. `stats_from`, the same join of training data, lends
        its statistics. A join of over 1 GB runs on the current Dask client, if `open` was given none.
        """
        import pandas as pd

        if isinstance(other, Facade):
            nbytes = int(other.view.blocks.nbytes.sum())
        elif isinstance(other, pd.DataFrame | pd.Series) and on:
            nbytes = int(pd.DataFrame(other).memory_usage().sum())
        else:
            raise UsageError('join takes a collection, or a DataFrame and its key: dc.join(frame, on="seq_tag").')
        # They may be read twice, if the cluster fails.
        tags, other_tags = (list(each) if isinstance(each, Iterator) else each for each in (tags, other_tags))

        def make(ours: View) -> View:
            if isinstance(other, Facade):
                theirs, taken = other.view, keys
            else:
                theirs, taken = frame_view(ours, pd.DataFrame(other), joining.key_pairs(on, ()).values(), keys, targets)
            return joining.joined(ours, theirs, on, taken, tags, other_tags, lent=stats_from is not None)

        both = self._of(made_on_dask(make, self.view, nbytes + KEY_BYTES * len(self.view)))
        return both if stats_from is None else both.with_stats(stats_from)


def mix(
    collections: Mapping[str, F],
    shares: Mapping[str, float] | None = None,
    *,
    keys: Mapping[str, Renaming] | None = None,
    origin: str = "origin",
    order: str = "sequential",
    redraw: bool = False,
    seed: int = 0,
) -> F:
    """The rows of several collections, with the column `origin` naming each row's.

    With `shares`, rows are drawn in these proportions. `redraw=True` keeps all, and draws each epoch. `keys` gives,
    for a collection, the inputs and targets to take, or maps them to new names. A key that a collection lacks is an
    empty list or a missing value in its rows. `order` is the stored one: "sequential", "reversed" (the last
    collection first) or "random".
    """
    named = isinstance(collections, Mapping) and all(isinstance(name, str) for name in collections)
    if not named or not collections or not all(isinstance(each, Facade) for each in collections.values()):
        raise UsageError('mix takes collections by name, such as dcdask.mix({"signal": a, "background": b}).')
    if not isinstance(origin, str):
        raise UsageError(f"origin names a column. Give text, in place of {origin!r:.60}.")
    if order not in mixing.ORDERS:
        raise UsageError(f"There is no order '{order}'. {suggest(str(order), mixing.ORDERS)}")
    if keys is not None and not (isinstance(keys, Mapping) and keys.keys() <= collections.keys()):
        raise UsageError(f"keys takes a mapping from some of {listing(collections)} to the keys to take from each.")
    if shares is not None and not _are_shares(shares, collections):
        raise UsageError(f"shares takes a number, 0 or more, for each of {listing(collections)}, and not all 0.")
    views = {name: each.view for name, each in collections.items()}
    view = mixing.mixed(views, shares, keys or {}, origin, order, redraw, whole_number("seed", seed, 0))
    return next(iter(collections.values()))._of(view)


def _are_shares(shares: Any, names: Mapping[str, Any]) -> bool:
    if not isinstance(shares, Mapping) or shares.keys() != names.keys():
        return False
    values = shares.values()
    return all(isinstance(each, numbers.Real) and 0 <= float(each) < math.inf for each in values) and any(values)
