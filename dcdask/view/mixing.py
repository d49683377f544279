"""The rows of several views with different keys, classes or statistics, as one."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dcdask.columns import Array, Field
from dcdask.errors import DataError, UsageError, listing
from dcdask.hashing import row_hash, text_word
from dcdask.pipeline import Contents, Pipeline
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.pipeline.model import TRAIN, key_columns
from dcdask.pipeline.outputs import outputs
from dcdask.view.adding import chained, require_held_out, require_whole_samples
from dcdask.view.blocks import item_bytes
from dcdask.view.choosing import drawn
from dcdask.view.gathering import gathered
from dcdask.view.pooling import pooled_columns, with_pooled_truth
from dcdask.view.recasting import Computed, Recast
from dcdask.view.schemas import SECTIONS, Renaming, Schema, keys_of, renaming, slots
from dcdask.view.slabs import ORIGIN, SHARE, class_numbers
from dcdask.view.sorting import by_split
from dcdask.view.view import View

ORDERS = ("sequential", "reversed", "random")
SPLIT_KEY = "split_key"  # where the collections split by different columns: the hash of each row's own


def mixed(
    views: Mapping[str, View],
    shares: Mapping[str, float] | None,
    keys: Mapping[str, Renaming],
    origin: str,
    order: str,
    redraw: bool,
    seed: int,
) -> View:
    members = list(views.values())
    names = [_names(view, keys.get(name), name) for name, view in views.items()]
    classes = list(dict.fromkeys(name for view in members for name in view.classes))
    schema = _schema(members, names, origin, classes)
    pipeline = schema.pipeline()
    sources = [_sources(schema, number, view, pipeline) for number, view in enumerate(members)]
    computed = [
        _computed(view, number, name, own, pipeline, origin, classes)
        for number, ((name, view), own) in enumerate(zip(views.items(), sources, strict=True))
    ]
    fields = _fields(views, sources, computed, pipeline, Contents(pipeline).metadata[origin])
    keep = _keep_probabilities(views, shares)
    require_held_out(views)
    require_whole_samples(views.values())
    if any(value < 1 for value in keep.values()):
        fields[SHARE] = Field("float64")
    row_key = tuple(dict.fromkeys([*(name for view in members for name in view.row_key), origin]))
    outputs(pipeline, fields)  # refuses keys that collide
    stats = pooled_columns(list(zip(members, names, strict=True)), pipeline, fields)
    stats = with_pooled_truth(stats, members, pipeline, classes)
    common: dict[str, Any] = {"pipeline": pipeline, "classes": classes, "fields": fields, "row_key": row_key}
    recast = []
    for (name, view), own, made in zip(views.items(), sources, computed, strict=True):
        steps = {split: _step(view, fields, own, made, keep.get((name, split), 1.0)) for split in view.splits}
        member = view.then_by_split(steps, stats=stats, executor=members[0].executor, **common)
        recast.append(member if redraw or shares is None else drawn(member, seed))
    result = functools.reduce(chained, recast[:: -1 if order == "reversed" else 1])
    if shares is not None and TRAIN in result.splits:
        result = result.with_stats(result.split(TRAIN).yielding(stats))
    return _interleaved(result, seed) if order == "random" else result


def _names(view: View, keys: Renaming | None, name: str) -> dict[str, str]:
    """Metadata comes along whether it is chosen or not."""
    if keys is None:
        return {key: key for key in keys_of(view)}
    chosen = renaming(keys, keys_of(view), f"The collection '{name}'")
    rest = Contents(view.pipeline).metadata.keys() - {*view.pipeline.inputs, *view.pipeline.targets, *chosen.values()}
    return {key: key for key in keys_of(view) if key in rest} | chosen


def _schema(members: Sequence[View], names: Sequence[Mapping[str, str]], origin: str, classes: list[str]) -> Schema:
    first = members[0]
    if any(view.pipeline.weights != first.pipeline.weights for view in members):
        raise UsageError("Cannot mix collections whose pipelines differ in `weights`. Convert them with the same.")
    whole = names[0] == {key: key for key in keys_of(first)}
    schema = Schema(first, keys=whole)
    splits = [view.pipeline.splits and view.pipeline.splits.by for view in members]
    alike = all(by == splits[0] for by in splits)
    for number, view in enumerate(members):
        if number or not whole:
            schema.add(number, view, names[number])
        own = {slot: name for slot, name in slots(view.pipeline).items() if slot[0] not in SECTIONS}
        schema.fillings[number] = {
            slot: name for slot, name in (schema.fillings[number] | own).items() if alike or slot[0] != "splits"
        }
    if not alike:
        every = list(dict.fromkeys(name for view in members for name in view.pipeline.split_names))
        schema.data["splits"] = {"by": SPLIT_KEY, "fractions": dict.fromkeys(every, 1 / len(every))}
    if not schema.is_free(origin) and not any(origin in view.row_key for view in members):
        raise UsageError(f"The collections have a column '{origin}' already. Name this one otherwise: origin=NAME.")
    schema.add_metadata(origin)
    if classes and list(first.classes) != classes:
        schema.data["labels"] = {"column": "label", "unmatched": "keep"}
    return schema


def _sources(schema: Schema, number: int, view: View, pipeline: Pipeline) -> dict[str, str]:
    """The view's column for each of the mix's that it has."""
    used = set(slots(view.pipeline).values()) - {*view.row_key, "source_file"}
    sources = {name: name for name in view.fields if name not in used} | schema.sources(number, pipeline)
    for key, stored in Contents(pipeline).inputs.items():
        lists = [name for name in stored if name in sources and view.fields[sources[name]].is_list]
        if lists and not sources.keys() >= set(stored):
            raise UsageError(
                f"The input '{key}' shares the list '{lists[0]}' with a key that more collections have. Leave it out "
                "with `keys`, or convert them all with it."
            )
    return sources


def _computed(
    view: View, number: int, name: str, sources: Mapping[str, str], pipeline: Pipeline, origin: str, classes: list[str]
) -> dict[str, Computed]:
    stored = Contents(pipeline).metadata[origin]
    computed = {
        ORIGIN: Computed.constant(number),
        stored: Computed(_within, name, (sources[stored],)) if stored in sources else Computed.constant(name),
    }
    if view.pipeline.labels and list(view.classes) != classes[: len(view.classes)]:
        computed["label"] = Computed(_looked_up, class_numbers(view.classes, classes).tolist(), ("label",))
    if SPLIT_KEY in Contents(pipeline).keys and SPLIT_KEY not in sources:
        by = key_columns(Contents(view.pipeline).keys or ["source_entry"])
        computed[SPLIT_KEY] = Computed(_hashed, 0, tuple(by))
    return computed


def _within(name: str, inner: Array) -> Array:
    return f"{name}/" + inner


def _looked_up(numbers: list[int], labels: Array) -> Array:
    return np.array(numbers)[labels]


def _hashed(seed: int, *keys: Array) -> Array:
    return row_hash(keys, seed)


def _times(factor: float, values: Array) -> Array:
    return factor * values


def _plus(term: int, values: Array) -> Array:
    return term + values


def _fields(
    views: Mapping[str, View],
    sources: Sequence[Mapping[str, str]],
    computed: Sequence[Mapping[str, Computed]],
    pipeline: Pipeline,
    origin: str,
) -> dict[str, Field]:
    """Types that hold each view's values, and the mark of a missing value where a view has none."""
    inputs = {name for stored in Contents(pipeline).inputs.values() for name in stored}
    fields = {}
    for name in dict.fromkeys(name for own in sources for name in own):
        found = [view.fields[own[name]] for view, own in zip(views.values(), sources, strict=True) if name in own]
        first = found[0]
        if len(found) < len(views) and not first.is_list and not first.is_text and np.dtype(first.dtype).kind != "f":
            found.append(Field("float32" if name in inputs else "int8", first.shape, span=(-1, 0)))
        try:
            alike = [replace(field, arrangement=first.arrangement) for field in found]
            fields[name] = first if all(field is first for field in found) else Field.common(name, alike)
        except DataError as error:
            raise UsageError(f"Cannot mix {listing(views)}: {error} Give them different names with `keys`.") from None
    if any("label" in own for own in computed):
        fields["label"] = replace(fields["label"], dtype="int64")
    if any(SPLIT_KEY in own for own in computed):
        fields[SPLIT_KEY] = Field("uint64")
    return fields | {origin: Field("object"), ORIGIN: Field("int64", span=(0, len(views) - 1))}


def _step(
    view: View, fields: Mapping[str, Field], sources: Mapping[str, str], made: Mapping[str, Computed], keep: float
) -> Recast:
    absent = {name: field for name, field in fields.items() if name not in sources}
    computed = {name: Computed.constant(_missing(field)) for name, field in absent.items()} | dict(made)
    if SHARE in fields:
        computed[SHARE] = Computed(_times, keep, (SHARE,)) if SHARE in view.fields else Computed.constant(keep)
    added = sum(item_bytes(field) for field in absent.values() if not field.is_list)
    computed[ROW_BYTES] = Computed(_plus, added, (ROW_BYTES,))
    return Recast(fields, {new: old for new, old in sources.items() if new != old}, computed)


def _missing(field: Field) -> Any:
    return "" if field.is_text else math.nan if np.dtype(field.dtype).kind == "f" else -1


def _keep_probabilities(views: Mapping[str, View], shares: Mapping[str, float] | None) -> dict[tuple[str, str], float]:
    """By collection and split. In each split, the collection that has the fewest rows for its share keeps them all."""
    if shares is None:
        return {}
    supply: dict[str, dict[str, float]] = {}
    for name, view in views.items():
        if not len(view) and shares[name]:
            raise UsageError(f"The collection '{name}' has no rows to fill its share with. Leave it out of the mix.")
        for split in view.splits:
            supply.setdefault(split, {})[name] = view.split(split).expected_rows
    keep: dict[tuple[str, str], float] = {}
    for split, rows in supply.items():
        if lacking := [name for name in views if shares[name] and not rows.get(name)]:
            raise UsageError(
                f"The collection '{lacking[0]}' has no rows in the split '{split}', so the shares cannot hold there. "
                f'Take one split of each first, such as dc["train"].'
            )
        unit = min(rows[name] / shares[name] for name in rows if shares[name])
        keep |= {(name, split): min(round(unit * shares[name] / (rows[name] or 1), 12), 1.0) for name in rows}
    return keep


def _interleaved(view: View, seed: int) -> View:
    """Each row comes from a collection drawn in proportion to the rows that it has left. Each keeps its own order."""
    origins = view.read([ORIGIN])[ORIGIN].values
    turns = origins[np.argsort(row_hash([np.arange(len(origins))], text_word(f"mix {seed}")))]
    rows = np.empty(len(origins), np.int64)
    rows[np.argsort(turns, kind="stable")] = np.argsort(origins, kind="stable")
    return gathered(view, rows[by_split(view, rows)])
