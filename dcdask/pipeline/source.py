"""The sections on where rows come from: `source` and `samples`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from dcdask.pipeline.schema import Name, Section, refusal, short_for

Constant = bool | int | float | str


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return pattern


def _sample(keys: dict[str, Any]) -> dict[str, Any]:
    patterns = keys.get("match")
    if not patterns or not all(
        isinstance(each, str) for each in (patterns if isinstance(patterns, list) else [patterns])
    ):
        raise ValueError('a sample needs `match`: a pattern for its files\' paths, such as "*/DY*", or a list of them')
    if any(isinstance(value, list) for key, value in keys.items() if key != "match"):
        raise ValueError("a sample's values are single numbers or strings")
    return keys


Sample = Annotated[dict[str, Constant | list[str]], short_for("match"), AfterValidator(_sample)]


class IndexTable(Section):
    """A row's own list: the lines of `table` whose `owner` is the row, and what they point at."""

    table: str = Field(alias="from")
    owner: str
    take: dict[str, str] = Field(default_factory=dict)


class Default(Section):
    value: Constant
    like: Name | None = None


class Source(Section):
    format: str | None = None
    tree: str | None = None
    rows: str | None = None
    lists: dict[str, IndexTable] = Field(default_factory=dict)
    defaults: dict[Name, Annotated[Default, short_for("value")]] = Field(default_factory=dict)
    path_pattern: Annotated[str, AfterValidator(_compiles)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.lists and not self.rows:
            raise refusal("`lists` gives each element of `rows` its own list. Add `rows`, such as Jet.", "lists")
        return self
