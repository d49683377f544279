"""Keyword arguments into a class of options."""

import dataclasses
from typing import Any, TypeVar

from dcdask.errors import UsageError, suggest

T = TypeVar("T")


def options_from(kind: type[T], keywords: dict[str, Any]) -> T:
    known = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in keywords:
        if name not in known:
            raise UsageError(f"There is no option '{name}'. {suggest(name, known)}")
    return kind(**keywords)
