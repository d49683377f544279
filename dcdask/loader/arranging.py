"""The options that choose or order the rows of a whole view, once for a loader."""

import numpy as np

from dcdask.loader.lengths import Measures, Ruler, first_of_each, group_of, lists_of
from dcdask.loader.options import LoaderOptions
from dcdask.view import View
from dcdask.view.choosing import at_most
from dcdask.view.gathering import gathered
from dcdask.view.sorting import listed_view


def arranged(view: View, options: LoaderOptions) -> View:
    """The view whose stored order, shuffled or not, gives what the options ask for."""
    if not isinstance(options.order, str | None):
        view = listed_view(view, options.tag_column, options.order)
    if options.max_length is not None:
        view = at_most(view, [name for name, _ in lists_of(view, options)], options.max_length)
    sign = 1 if options.order == "sorted" else -1 if options.order == "sorted_reverse" else 0
    ruler = Ruler(lists_of(view, options) if sign else [], group_of(view, options))
    if not (sign or ruler.group) or not len(view):
        return view
    length, group, _ = Measures.concatenate(ruler.over(view))
    return gathered(view, np.lexsort([sign * length, *([] if group is None else [first_of_each(group)])]))
