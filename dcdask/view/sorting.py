"""A view's rows in the order of a list."""

import numpy as np

from dcdask.columns import Array
from dcdask.view.gathering import gathered, split_numbers
from dcdask.view.matching import Keys, Tags, key_column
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
    listed, own = Keys.listed(tags, view.fields[stored], "the list of tags"), Keys.of(view, [stored], f"'{column}'")
    places = listed.places(own, "List each once.")
    rows = np.flatnonzero(places >= 0)
    found = np.bincount(places[rows], minlength=len(listed.hashes)) > 0
    listed.require_in(own, found, "Take them out of the list, or check that it belongs to this data and split.")
    rows = rows[np.argsort(places[rows], kind="stable")]
    return rows, places[rows]


def by_split(view: View, rows: Array) -> Array:
    """The stable order that puts these rows of each split together."""
    return np.argsort(split_numbers(view)[rows], kind="stable")
