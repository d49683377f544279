"""A view's rows in the order of a list."""

import numpy as np

from dcdask.columns import Array
from dcdask.view.gathering import gathered, split_numbers
from dcdask.view.matching import Faults, Index, Keys, Tags, hashes_of, key_column
from dcdask.view.view import View


def listed_view(view: View, column: str, tags: Tags) -> View:
    """The rows with these values of `column`, in this order, even where that mixes splits."""
    return gathered(view, _listed_rows(view, column, tags)[0])


def taken(view: View, column: str, tags: Tags) -> tuple[View, Array]:
    """The same with each split's rows together; and the place of each row's tag in the list."""
    rows, places = _listed_rows(view, column, tags)
    order = by_split(view, rows)
    return gathered(view, rows[order]), places[order]


def _listed_rows(view: View, column: str, tags: Tags) -> tuple[Array, Array]:
    stored = key_column(view, column)
    listed = Keys.listed(tags, view.fields[stored], "the list of tags")
    index = Index(listed.hashes)
    repeated = np.unique(index.firsts[index.firsts != np.arange(len(index.firsts))])
    Faults.of(repeated).refuse(f"are repeated in {listed.where}", listed.value, "List each once.")
    first, found = 0, [np.empty((2, 0), np.int64)]
    for places in map(index.places, hashes_of(view, [stored])):
        found.append(np.stack([first + np.flatnonzero(places >= 0), places[places >= 0]]))
        first += len(places)
    rows, places = np.concatenate(found, axis=1)
    Faults.of(np.flatnonzero(np.bincount(places, minlength=len(listed.hashes)) == 0)).refuse(
        f"of {listed.where} are absent from '{column}'",
        listed.value,
        "Take them out of the list, or check that it belongs to this data and split.",
    )
    order = np.argsort(places, kind="stable")
    return rows[order], places[order]


def by_split(view: View, rows: Array) -> Array:
    """The stable order that puts these rows of each split together."""
    return np.argsort(split_numbers(view, rows), kind="stable")
