"""Keyword arguments into a class of options."""

import dataclasses
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from dcdask.errors import UsageError, suggest

T = TypeVar("T")
_TYPES: dict[object, tuple[Any, str]] = {
    bool: (Integral | np.bool_ | None, "True or False"),
    int | None: (Integral | None, "a whole number"),
    float: (Real, "a number"),
}


def options_from(kind: type[T], keywords: dict[str, Any]) -> T:
    known = {field.name: field.type for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    for name in keywords:
        if name not in known:
            raise UsageError(f"There is no option '{name}'. {suggest(name, known)}")
    options = kind(**keywords)
    for name, value in keywords.items():
        types, wanted = _TYPES.get(known[name], (object, ""))
        if not isinstance(value, types):  # such as prune="no", which is true
            raise UsageError(f"{name} is {value!r}. Give {wanted}.")
    return options
