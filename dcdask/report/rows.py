"""`dc.show`: a few rows, as they are stored."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from dcdask.columns import Array, Column, take
from dcdask.errors import UsageError
from dcdask.markup import Figures, beside, card, counted, facts, number, soft, table, tag
from dcdask.pipeline import Contents
from dcdask.report.images import pictures
from dcdask.report.survey import thinned
from dcdask.view import View

MOST_ROWS = 200
_ELEMENTS, _IMAGE_SIDE = 10, 256


@dataclass(frozen=True)
class Row:
    title: str
    origin: str
    groups: dict[str, dict[str, Column]]  # the columns of each input, the targets and the metadata


class Rows:
    """The first rows of a view. A notebook shows tables and images, and `print` gives text."""

    def __init__(self, view: View, count: int) -> None:
        if count > MOST_ROWS:
            raise UsageError(f"show takes up to {MOST_ROWS} rows. For more, use head() or to_awkward().")
        pipeline, contents = view.pipeline, Contents(view.pipeline)
        inputs = pipeline.inputs.items()
        groups = {key: dict(zip(spec.labels(), contents.inputs[key], strict=True)) for key, spec in inputs}
        groups |= {
            f"({key})": own for key, own in [("targets", contents.targets), ("metadata", contents.metadata)] if own
        }
        own = ["source_file", "source_entry", "split", *["label"] * bool(pipeline.labels)]
        columns = view.read({*own, *(stored for group in groups.values() for stored in group.values())}, count)
        self._fields = {(key, label): view.fields[stored] for key in groups for label, stored in groups[key].items()}
        self._lengths = {key: spec.length for key, spec in inputs}
        self.rows = []
        for at in range(len(columns["split"])):
            row = take(columns, slice(at, at + 1))
            path, entry, split, *label = (row[name].values[0] for name in own)
            title = ": ".join([f"Row {at}", *([*view.classes, "unlabelled"][each] for each in label)])
            values = {key: {name: row[stored] for name, stored in group.items()} for key, group in groups.items()}
            self.rows.append(Row(title, f"{split}, entry {entry:,} of {path}", values))

    def __repr__(self) -> str:
        lines = []
        for row in self.rows:
            lines.append(f"{row.title} ({row.origin})")
            for key, group in row.groups.items():
                for name, column in group.items():
                    value = column.values[0] if column.offsets is None else column.values
                    lines.append(f"  {key}: {name} = {_text(value)}")
        return "\n".join(lines) or "No rows."

    def _repr_html_(self) -> str:
        blocks = ([self._block(key, group) for key, group in row.groups.items()] for row in self.rows)
        cards = (card(row.title, row.origin, beside(*own)) for row, own in zip(self.rows, blocks, strict=True))
        return "".join(cards) or card("No rows", "")

    def _block(self, key: str, group: Mapping[str, Column]) -> Markup:
        single, tables, images = {}, dict[int, dict[str, Array]](), list[tuple[str, Markup]]()
        for name, column in group.items():
            value = column.values[0] if column.offsets is None else column.values
            if np.ndim(value) == 3 and column.offsets is None:
                images += pictures(name, self._fields[key, name], {"": thinned(column.values, _IMAGE_SIDE)[0]})
            elif column.offsets is not None or np.ndim(value) > 1:
                tables.setdefault(len(value), {})[name] = value
            else:
                single[name] = _text(value)
        length = self._lengths.get(key)
        notes = (counted(size, "element") + f", cut at {length}" * (size > (length or size)) for size in tables)
        lists = (
            table(
                list(own), [list(map(_text, line)) for line in zip(*(v[:_ELEMENTS] for v in own.values()), strict=True)]
            )
            + (soft(f"and {size - _ELEMENTS:,} more") if size > _ELEMENTS else "")
            for size, own in tables.items()
            if size
        )
        head = tag("div", tag("b", key), " ", soft("; ".join(notes)))
        return tag("div", head, facts(single), *lists, *(plot for _, plot in images), style="max-width:100%")


def _text(value: object) -> str:
    if isinstance(value, np.ndarray):
        text = np.array2string(value, threshold=_ELEMENTS, formatter={"all": _text})
        return " ".join(text.split())
    if isinstance(value, np.integer | np.bool_):
        return Figures(value)
    return value if isinstance(value, str) else number(value)
