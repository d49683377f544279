"""Which keys of a batch a crop, flip or rotation moves, and which it may leave."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from dcdask.errors import UsageError, listing
from dcdask.loader import Batch
from dcdask.transforms.basic import Keys, value_of


@dataclass(frozen=True, kw_only=True)
class Scene:
    """The keys of a batch that move together. By default: those of these names that the batch has."""

    images: Keys = ("image", "paired")
    masks: Keys = ("mask",)
    boxes: Keys = ("boxes", "box_class")  # the boxes, then the lists that have a value for each box
    points: Keys = ()
    still: Keys = ()  # keys that say nothing of places in the image
    channels_first: bool | None = None  # None stands for False, unless the images' shape speaks against it
    fill: float = 0  # of an image, where nothing of the original lies
    mask_fill: int = 0

    def keys(self, role: str, batch: Batch) -> list[str]:
        given = getattr(self, role)
        if given is getattr(Scene, role):
            return [key for key in given if key in batch]
        return [name for name in _listed(given) if value_of(batch, name) is not None]

    def refuse_others(self, batch: Batch, moved: Collection[str]) -> None:
        """A key that might hold places must be named, or it would silently cease to match the image."""
        named = {*moved, *_listed(self.still), "label"}
        if others := [key for key in batch if key not in named and _may_hold_places(key, batch)]:
            raise UsageError(
                f"{listing(map(repr, others))} would not move with the images. Name each key in `scene`: as `images`, "
                f"`masks`, `boxes` or `points` to move it, or as in Scene(still={others}) to leave it."
            )


def _listed(keys: Keys) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


def _may_hold_places(key: str, batch: Batch) -> bool:
    """Whether it has several values for each row, or is one of a pair such as `xmin` and `ymin`."""
    values, (owner, _, end) = np.asarray(batch[key]), key.rpartition("_")
    if owner in batch and (end == "offsets" or (end == "mask" and values.dtype == bool and values.ndim == 2)):
        return False
    swaps = dict(zip("xyXY", "yxYX", strict=True))
    twins = (key[:at] + swaps[letter] + key[at + 1 :] for at, letter in enumerate(key) if letter in swaps)
    return values.ndim > 1 or f"{key}_offsets" in batch or any(twin in batch for twin in twins)
