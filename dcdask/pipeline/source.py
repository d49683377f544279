"""The sections on where rows come from: `source` and `samples`."""

import codecs
import datetime
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NaiveDatetime, PositiveInt, model_validator

from dcdask.pipeline.schema import Expression, Name, OneOrMany, Section, plain, refusal, short_for

IMAGE_PIXELS = 2**26


def _constant(value: Any) -> Any:
    """YAML makes a date of 2016-04-07, and dcdask has dates only as text."""
    return value.isoformat() if type(value) is datetime.date else plain(value)


Constant = Annotated[bool | int | float | str, BeforeValidator(_constant)]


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


def _encoding(name: str) -> str:
    try:
        b"".decode(name), "".encode(name)
    except LookupError:
        raise ValueError(f"'{name}' is no text encoding. Give one such as utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


def _size(size: tuple[int, int]) -> tuple[int, int]:
    if size[0] * size[1] > IMAGE_PIXELS:
        raise ValueError(f"an image has at most {IMAGE_PIXELS:,} pixels. Give a smaller [height, width]")
    return size


def _as_text(value: Any) -> Any:
    if not isinstance(value, str | datetime.date):
        raise ValueError("write a time as 2016-04-07, or as 2016-04-07T04:59")
    return str(value)


Keys = Annotated[list[Expression], OneOrMany]
Time = Annotated[NaiveDatetime, BeforeValidator(_as_text)]


class Timeline(Section):
    """Places each file in time, among those that agree with it in `within`."""

    time: Name = "time"
    within: Keys = Field(default_factory=list)
    starts: dict[str, Time] = Field(default_factory=dict)  # by the value of the first of `within`
    ends: dict[str, Time] = Field(default_factory=dict)


class Cap(Section):
    most: PositiveInt
    per: Keys = Field(default_factory=list)


class HoldOut(Section):
    share: Annotated[float, Field(gt=0, lt=1)]
    by: Expression | None = None  # files that agree in it stay together
    per: Keys = Field(default_factory=list)


class FileChoice(Section):
    """What is decided for whole files, from their paths and before any is read."""

    timeline: Timeline | None = None
    select: Keys = Field(default_factory=list)
    cap: Annotated[Cap, short_for("most")] | None = None
    hold_out: Annotated[HoldOut, short_for("share")] | None = None
    seed: int = 0


class Source(Section):
    format: str | None = None
    rows: str | None = None
    lists: dict[str, IndexTable] = Field(default_factory=dict)
    defaults: dict[Name, Annotated[Default, short_for("value")]] = Field(default_factory=dict)
    path_pattern: Annotated[str, AfterValidator(_compiles)] | None = None
    files: FileChoice | None = None
    # A format names those of the following that are its own in `Table.keys`.
    tree: str | None = None
    group: str | None = None
    delimiter: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    header: Annotated[list[Name], Field(min_length=1)] | None = None
    text: Annotated[list[Name], OneOrMany] = Field(default_factory=list)
    rename: dict[Name, Name] = Field(default_factory=dict)
    steps: PositiveInt | None = None
    resize: Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_size)] | None = None
    channels: Literal[1, 3] | None = None
    box_classes: list[str] = Field(default_factory=list)

    def own_keys(self) -> set[str]:
        """The keys that were given, and that only some formats take."""
        shared = {"format", "rows", "lists", "defaults", "path_pattern", "files"}
        return set(self.model_dump(exclude_defaults=True, exclude=shared))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.lists and not self.rows:
            raise refusal("`lists` gives each element of `rows` its own list. Add `rows`, such as Jet.", "lists")
        return self
