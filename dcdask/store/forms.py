"""The form of what higher layers keep in a store as plain dicts and arrays. Each check runs under `decoding`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from dcdask import limits
from dcdask.columns import Array
from dcdask.store.sealed import Count, demand, from_json

NUMBER_TYPES = r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)"
BLOCK_ROWS = 2**20
ITEM_VALUES = 2**31  # in one fixed array
_Pair = Field(min_length=2, max_length=2)


class _Form(BaseModel):
    """Strict, since the data is used as it came. Further members are ignored."""

    model_config = ConfigDict(strict=True, defer_build=True)


class _Field(_Form):
    dtype: Annotated[str, Field(pattern=f"^(object|{NUMBER_TYPES})$")]
    shape: Annotated[list[Count], Field(max_length=32)]
    is_list: bool
    arrangement: str
    nbytes: Count
    span: Annotated[list[int], _Pair]

    def model_post_init(self, context: Any) -> None:
        demand(np.prod(np.maximum(self.shape, 1), dtype=float) <= ITEM_VALUES, "a smaller shape")


class _Line(_Form):
    count: Count
    missing: Count
    mean: float | None
    std: float | None
    min: float | None
    max: float | None
    median: float = 0
    spread: float = 0

    def model_post_init(self, context: Any) -> None:
        demand(not self.count or None not in (self.mean, self.std, self.min, self.max), "numbers")


class _Weighter(_Form):
    bins: dict[str, list[float | Literal["inf", "-inf"]]]
    outside: str
    counts: dict[str, Any]
    keep: Annotated[dict[str, Any], Field(min_length=1)]
    factor: float
    unmatched: Annotated[float, Field(ge=0, le=1)] = 1

    def model_post_init(self, context: Any) -> None:
        shape = tuple(len(edges) - 1 for edges in self.bins.values())
        for tables, most in (self.counts, np.inf), (self.keep, 1 + 1e-9):
            for table in map(np.array, tables.values()):
                fits = table.shape == shape and table.size and table.dtype.kind in "if"
                demand(fits and table.min() >= 0 and table.max() <= most, "tables that fit the bins")


class _Stats(_Form):
    inputs: dict[str, dict[str, _Line]]
    target_missing: dict[str, Count]
    yields: list[float]
    weighter: _Weighter | None
    classes: list[str] = []


class _Listed(_Form):
    values: dict[str, Any] = {}
    companions: dict[str, str | None] = {}
    notes: dict[str, Any] = {}
    members: str = ""


class _Survey(_Form):
    used: list[str]
    defaulted: list[str]
    ranges: list[Annotated[list[Count], _Pair]]
    starts: list[Count]
    total: float | None
    step: Count = 0
    sum: float
    names: list[str]
    classes: Annotated[int, Field(ge=0, le=limits.CLASSES)]
    listed: _Listed | None = None
    split_values: list[str] = []
    revision: str = ""


class _Facts(_Form):
    ledger: Annotated[list[Count], Field(min_length=2)]
    sum: float
    class_names: list[str] = []
    split_values: list[str] = []
    classes: Annotated[int, Field(ge=0, le=limits.CLASSES)] = 0


class _Options(_Form):
    stats_from: str | None = None
    draws: Count = 0


class _Described(_Form):
    fields: dict[str, _Field]
    stats: _Stats
    options: _Options


class _About(_Form):
    fields: dict[str, _Field]
    names: list[str] | None


def check_described(fields: Mapping[str, Any], stats: Mapping[str, Any], options: Mapping[str, Any]) -> None:
    _Described.model_validate({"fields": fields, "stats": stats, "options": options})


def check_survey(survey: Mapping[str, Any], entries: int, parts: int) -> None:
    found = _Survey.model_validate(survey)
    demand(parts in (0, len(found.ranges)), "a range for each part")
    demand(all(found.step and start < stop <= entries for start, stop in found.ranges), "ranges of the file's entries")


def check_facts(facts: Mapping[str, Any]) -> None:
    _Facts.model_validate(facts)


def _check_array(arrays: Mapping[str, Array], name: str, kinds: str, shape: tuple[int, ...], least: float) -> None:
    """-1 in `shape` stands for any length."""
    values = arrays[name]
    fits = values.ndim == len(shape) and all(size in (-1, own) for size, own in zip(shape, values.shape, strict=True))
    demand(fits and values.dtype.kind in kinds and not (values < least).any(), f"another '{name}'")


def check_side(side: Mapping[str, Array]) -> None:
    from_json(_About, side["about"].tobytes())
    _check_array(side, "blocks", "i", (-1, 4), 0)
    _check_array(side, "classes", "i", (-1, 3), -1)
    if "tally" in side:
        _check_array(side, "moments", "f", (-1, 6), -np.inf)
        _check_array(side, "target_missing", "i", (-1,), 0)
        _check_array(side, "cells", "i", (-1, 3), -1)
        _check_array(side, "sums", "fi", (len(side["cells"]), 2), 0)
        counts = side["moments"][:, [0, 5]]
        demand(((counts >= 0) & (counts < 2**63)).all() and not (side["moments"][:, 2] < 0).any(), "other moments")


def check_blocks(table: Mapping[str, Array], parts: int, split_rows: list[int]) -> None:
    """The loader sizes its buffers by this table."""
    slab, start, stop, rows = (table[name] for name in ("slab", "start", "stop", "total"))
    for name in {*table, "nbytes", "dominant", "shares"}:
        kind, shape = ("f", (len(slab), -1)) if name.endswith("shares") else ("i", (len(slab),))
        _check_array(table, name, kind, shape, -name.endswith("dominant"))
        demand(np.isfinite(table[name]).all(), f"finite '{name}'")
    demand(np.all((stop - start == rows) & (rows > 0) & (rows <= BLOCK_ROWS)), "rows from start to stop")
    demand(np.all(slab < parts * len(split_rows)), "blocks of this version's parts")
    by_split = np.bincount(slab % max(len(split_rows), 1), rows, len(split_rows))
    demand(by_split.tolist() == split_rows, "the manifest's number of rows")
