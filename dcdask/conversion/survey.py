"""A first look at a file: which columns the pipeline reads, and how to cut the entries into ranges."""

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any

from dcdask.columns import Field
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.rows import convert_entries
from dcdask.pipeline.outputs import outputs
from dcdask.sources.rows import RowSource
from dcdask.view.slabs import CONSTANT_FIELDS
from dcdask.view.writing import PART_BYTES

# An expression's temporaries are each about as large as the widest column. A range is converted in steps, in which
# that takes at most this share of a part.
_WIDEST_SHARE = 1 / 12


def survey(recipe: Recipe, origin: RowSource) -> dict[str, Any]:
    """Converts no entry, which finds every mistake that does not depend on values.

    A task is a run of ranges: `starts` gives the first range of each. `total` is what another table
    of the file holds for `weights.per_sample.sum`. `listed` is what the list of files says about it.
    """
    table, per_sample = origin.table, recipe.weights.per_sample
    total = table.total(per_sample.sum.strip("`")) if per_sample else None
    if not table.entries:
        return {"used": [], "defaulted": [], "ranges": [], "starts": [], "total": total} | table.path.kept()
    fields = {
        name: Field.of(column)
        for name, column in convert_entries(recipe, origin, [0, 0], total is None).columns.items()
    }
    outputs(recipe.pipeline, CONSTANT_FIELDS | fields)
    whole, widest = _entry_bytes(recipe, origin, list(fields.values()))
    entries = max(1, int(PART_BYTES / whole))
    edges = _cut(table.boundaries(origin.used), 0, table.entries, entries, 2 * entries)
    return {
        "used": sorted(origin.used),
        "defaulted": sorted(origin.defaulted),
        "ranges": [list(pair) for pair in itertools.pairwise(edges)],
        "starts": [number for number, edge in enumerate(edges[:-1]) if not number or table.can_seek(edge)],
        "total": total,
        "step": max(1, int(PART_BYTES * _WIDEST_SHARE / widest)),
        **({"codings": codings} if (codings := table.codings(origin.used)) else {}),
        **({"revision": table.revision} if table.revision else {}),
        **table.path.kept(),
    }


def steps_of(boundaries: Sequence[int], found: dict[str, Any], start: int, stop: int) -> list[int]:
    """The edges of the steps in a range. They cut no basket, which would be decompressed twice."""
    return _cut(boundaries, start, stop, found["step"], stop - start)


def limited(found: dict[str, Any], entries: int) -> dict[str, Any]:
    """The survey for a file's first entries."""
    ranges = [[start, min(stop, entries)] for start, stop in found["ranges"] if start < entries]
    return found | {"ranges": ranges, "starts": [number for number in found["starts"] if number < len(ranges)]}


def _entry_bytes(recipe: Recipe, origin: RowSource, fields: Sequence[Field]) -> tuple[float, float]:
    """About how much memory an entry takes, as read or as stored; and how much in its widest column."""
    table, collection = origin.table, recipe.pipeline.source.rows
    sizes = {name: table.nbytes(name) / table.entries for name in origin.used}
    rows = max(sizes[origin.first_list(collection, recipe.program.names)] / 2, 1) if collection else 1
    lists = [size for name, size in sizes.items() if origin.is_list(name)]
    own = set(origin.members(collection)) if collection else set()
    repeated = [size * (rows - 1) for name, size in sizes.items() if name not in own and origin.is_list(name)]
    derived = max(sum(field.is_list for field in fields) - len(lists), 0) * sum(lists) / max(len(lists), 1)
    fixed = [rows * (64 if each.is_text else each.empty().values.itemsize) * math.prod(each.shape) for each in fields]
    columns = [*sizes.values(), *repeated, *fixed]
    return max(sum(columns) + derived, 1), max(1, *columns)


def _cut(boundaries: Sequence[int], start: int, stop: int, size: int, largest: int) -> list[int]:
    """Edges for pieces of about equal `size`: on the nearest boundaries, unless those are over `largest` apart."""
    usable = [start, *boundaries[bisect.bisect_right(boundaries, start) : bisect.bisect_left(boundaries, stop)], stop]
    count = math.ceil((stop - start) / size)
    chosen = {start, stop}
    for wanted in (start + (stop - start) * number // count for number in range(1, count)):
        after = bisect.bisect_right(usable, wanted)
        chosen.add(min(usable[after - 1 : after + 1], key=lambda edge: abs(edge - wanted)))
    edges = [start]
    for low, high in itertools.pairwise(sorted(chosen)):
        count = math.ceil((high - low) / size) if high - low > largest else 1
        edges += [low + (high - low) * number // count for number in range(1, count + 1)]
    return edges
