"""Where a loader stands, and its form as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from dcdask.errors import UsageError, listing
from dcdask.hashing import fingerprint
from dcdask.loader.cut import Deal
from dcdask.loader.options import MOST, MOST_RANKS, LoaderOptions
from dcdask.view import View

FORMAT = 1
_DIGESTS = {
    "data": "the rows (the store, its version, the split or a filter)",
    "statistics": "the statistics or weights",
    "pipeline": "the pipeline's inputs, labels or targets",
}
# The options that a resumed loader must share. A state holds those that differ from their defaults.
_SHAPING = [
    *("shuffle", "seed", "resample", "order", "bin_rows", "group_by", "buckets", "length_of", "max_length"),
    *("drop_share", "epochs_per_pass"),
]
_DEFAULTS = {field.name: field.default for field in fields(LoaderOptions) if field.name in _SHAPING}
_DEFAULTS |= {"shuffle": False, "length_of": [], "max_padded or max_elements": False}


def describe(view: View, options: LoaderOptions) -> dict[str, Any]:
    """What a state must agree in. `view` is the arranged one, so its identity stands for any list of tags."""
    given = view.pipeline.to_dict()
    values = {name: list(value) if isinstance(value := getattr(options, name), tuple) else value for name in _SHAPING}
    values["order"] = options.order if isinstance(options.order, str | None) else "tags"
    values["max_padded or max_elements"] = options.has_budget
    return {
        "data": view.identity,
        "statistics": view.stats.digest,
        "rounded": view.stats.rounded_digest,
        "pipeline": fingerprint([given.get(key) for key in ("inputs", "labels", "targets")]),
        "options": {name: value for name, value in values.items() if value != _DEFAULTS[name]},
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
        deals = tuple(each for each in self.deals if each.steps)
        return replace(self, deals=deals if deals and deals[-1].is_like(deal) else (*deals, deal), finished=False)

    def at(self, step: int) -> "Cursor":
        """With this many steps taken under the last deal."""
        return replace(self, deals=(*self.deals[:-1], replace(self.deals[-1], steps=step)))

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
            then, now = _DEFAULTS | dict(state["options"]), _DEFAULTS | about["options"]
            differ = [
                f"{name} ({then[name]} then, {now.get(name)} now)" for name in then if then[name] != now.get(name)
            ]
            excused = "statistics" if state.get("rounded") == about["rounded"] else None
            differ += [what for key, what in _DIGESTS.items() if state[key] != about[key] and key != excused]
            deals = tuple(Deal(**deal) for deal in state["deals"])
            cursor = cls(state["epoch"], state["windows"], deals, state["finished"])
            if not cursor._is_sound():
                raise TypeError("a value is out of range")
        except UsageError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"This is not a whole dcdask loader state ({error}). Pass what `state_dict()` returned."
            ) from None
        if differ:
            raise UsageError(
                f"This state is of another loader. What differs: {listing(differ)}. Make the loader as it was, "
                "with STORE@N for an earlier version, or start a new epoch with `set_epoch` instead."
            )
        return cursor

    def _is_sound(self) -> bool:
        ranges, flags = [(self.epoch, 0, MOST), (self.windows, int(self.steps > 0), MOST)], [self.finished]
        for deal in self.deals:
            limits = [each for each in (deal.batch_size, deal.max_padded, deal.max_elements) if each is not None]
            ranges += [(deal.world_size, 1, MOST_RANKS), (deal.steps, 0, MOST)]
            ranges += [(limit, 1, MOST) for limit in limits or [0]]
            flags += [deal.drop_last, deal.even]
        return all(type(flag) is bool for flag in flags) and all(
            type(value) is int and low <= value <= high for value, low, high in ranges
        )
