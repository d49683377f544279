"""The sections that shape a batch: inputs and targets."""

import math
from collections import Counter
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, PositiveInt, model_validator

from dcdask import limits
from dcdask.errors import suggest
from dcdask.pipeline.schema import DType, Expression, Name, OneOrMany, Section, refusal, short_for

_METHODS = ("standard", "robust", "none")


class Fixed(Section):
    center: FiniteFloat = 0.0
    scale: FiniteFloat = 1.0


def _normalize(value: Any) -> Any:
    if isinstance(value, str) and value not in _METHODS:
        raise ValueError(f"unknown normalisation '{value}'. {suggest(value, _METHODS)} Or give {{center, scale}}.")
    return Fixed.model_validate(value) if isinstance(value, dict) else "none" if value in (None, False) else value


def _ordered(ends: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    low, high = (-math.inf if ends[0] is None else ends[0]), (math.inf if ends[1] is None else ends[1])
    if not low <= high:
        raise ValueError("write [low, high], the smaller first")
    return ends


def _pair(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


Normalize = Annotated[Literal["standard", "robust", "none"] | Fixed, BeforeValidator(_normalize)]
Clip = Annotated[tuple[float | None, float | None], AfterValidator(_ordered)]
Sentinels = Annotated[list[int | float], OneOrMany]
Reduction = Literal["sum", "mean", "count"]


class Grid(Section):
    """A jet image: `pixels` in eta and phi, out to `half_width` on both sides of `axis`."""

    eta: Expression
    phi: Expression
    axis: tuple[Expression, Expression] = ("0", "0")
    pixels: Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_pair)]
    half_width: Annotated[tuple[FiniteFloat, FiniteFloat], BeforeValidator(_pair)]

    @model_validator(mode="after")
    def _sensible(self) -> Self:
        if math.prod(self.pixels) > limits.GRID_PIXELS:
            raise refusal(f"an image has at most {limits.GRID_PIXELS:,} pixels. Use fewer.", "pixels")
        if min(self.half_width) <= 0:
            raise refusal("it must be greater than 0.", "half_width")
        return self


class _Treatment(Section):
    """What an input sets for all its columns, and a column for itself."""

    normalize: Normalize = "standard"
    clip: Clip | None = None
    missing: Sentinels = Field(default_factory=list)
    reduce: Reduction = "sum"


class InputColumn(_Treatment):
    name: Name
    pad: int | float = 0


class Input(_Treatment):
    columns: Annotated[list[Annotated[InputColumn, short_for("name")]], OneOrMany, Field(min_length=1)]
    dtype: DType = "float32"
    store_dtype: DType | None = None
    where: Expression | None = None
    sort_by: Expression | None = None
    length: Annotated[int, Field(gt=0, le=limits.LIST_LENGTH)] | None = None
    pad: int | float | Literal["wrap"] = 0
    layout: Literal["channels_last", "channels_first", "flat", "squeezed"] = "channels_last"
    mask: bool = True
    as_list: bool = False
    grid: Grid | None = None

    @property
    def is_integer(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    def resolved(self) -> list[InputColumn]:
        """The columns, each with the input's settings where it has none of its own."""
        shared = {key: getattr(self, key) for key in _Treatment.model_fields}
        shared["pad"] = 0 if self.pad == "wrap" else self.pad
        if self.is_integer and "normalize" not in self.model_fields_set:
            shared["normalize"] = "none"
        return [
            column.model_copy(update={k: v for k, v in shared.items() if k not in column.model_fields_set})
            for column in self.columns
        ]

    def labels(self) -> list[str]:
        """A name for each column that is unique within the input."""
        seen: Counter[str] = Counter()
        names = []
        for column in self.resolved():
            name = f"{column.reduce}({column.name})" if self.grid else column.name
            seen[name] += 1
            names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
        return names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for column in self.resolved():
            if self.is_integer and column.normalize != "none":
                raise refusal(f"{self.dtype} cannot hold normalised values. Use a float dtype.", "dtype")
            if not fits(column.pad, self.dtype):
                raise refusal(f"{self.dtype} cannot hold the padding {column.pad}. Choose another.", "pad")
            if not self.grid and column.reduce != "sum":
                raise refusal("`reduce` belongs to an input with a `grid`. Add one, or remove it.", "reduce")
        if self.grid and (self.length or self.sort_by):
            raise refusal("an input with a `grid` is an image, and takes no `length` or `sort_by`.", "grid")
        return self


def fits(number: float, dtype: str) -> bool:
    """Whether the type holds the number, up to a float's rounding."""
    kind = np.dtype(dtype).kind
    if kind == "f":
        return not math.isfinite(number) or abs(number) <= float(np.finfo(dtype).max)
    low, high = (0, 1) if kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= number <= high and number == int(number)


class Target(Section):
    value: Expression
    like: str | None = None
    pad: int | float | Literal["wrap"] = 0
    missing: Sentinels = Field(default_factory=list)
    dtype: DType | None = None
