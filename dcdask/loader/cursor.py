"""Where a loader stands, and its form as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from dcdask.errors import UsageError, listing
from dcdask.loader.cut import Deal

FORMAT = 1
_DIGESTS = {
    "data": "the rows (the store, its version, the split or a filter)",
    "statistics": "the statistics or weights",
    "pipeline": "the pipeline's inputs, labels or targets",
}


@dataclass(frozen=True)
class Cursor:
    """What has been handed out in an epoch. `windows` is fixed by the epoch's first batch."""

    epoch: int = 0
    windows: int = 0
    deals: tuple[Deal, ...] = ()
    finished: bool = False  # the loop over this epoch has ended

    def dealing(self, deal: Deal) -> "Cursor":
        """Going on under `deal`."""
        if self.deals and self.deals[-1].is_like(deal):
            return replace(self, finished=False)
        return replace(self, deals=(*(each for each in self.deals if each.steps), deal), finished=False)

    def stepped(self) -> "Cursor":
        *earlier, last = self.deals
        return Cursor(
            self.epoch,
            self.windows,
            (*earlier, Deal(last.world_size, last.batch_size, last.drop_last, last.even, last.steps + 1)),
        )

    @property
    def steps(self) -> int:
        return sum(deal.steps for deal in self.deals)

    def to_state(self, about: Mapping[str, Any]) -> dict[str, Any]:
        return {"format": FORMAT, **about, **asdict(self), "deals": list(map(asdict, self.deals))}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], about: Mapping[str, Any]) -> "Cursor":
        """Refuses a state of other data or options than those in `about`."""
        try:
            if state["format"] > FORMAT:
                raise UsageError(
                    f"This loader state has format {state['format']}, and this dcdask reads {FORMAT}. Upgrade dcdask."
                )
            differ = [
                _DIGESTS.get(key) or f"{key} ({state[key]} then, {own} now)"
                for key, own in about.items()
                if state[key] != own
            ]
            cursor = cls(
                state["epoch"], state["windows"], tuple(Deal(**deal) for deal in state["deals"]), state["finished"]
            )
            least = [(cursor.epoch, 0), (cursor.windows, int(cursor.steps > 0))]
            least += [pair for d in cursor.deals for pair in ((d.world_size, 1), (d.batch_size, 1), (d.steps, 0))]
            if not all(type(value) is int and low <= value < 2**40 for value, low in least):
                raise TypeError("a number is out of range")
        except (KeyError, TypeError) as error:
            raise UsageError(
                f"This is not a whole dcdask loader state ({error}). Pass what `state_dict()` returned."
            ) from None
        if differ:
            raise UsageError(
                f"This state is of another loader. What differs: {listing(differ)}. Make the loader as it was, "
                "with STORE@N for an earlier version, or start a new epoch with `set_epoch` instead."
            )
        return cursor
