"""The sections on labels and weights."""

import itertools
import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from dcdask import limits
from dcdask.expressions import quoted
from dcdask.pipeline.schema import Expression, Name, OneOrMany, Section, refusal


def _from_flags(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    names = [str(name).strip("`") for name in value]
    if len(set(names)) < len(names):
        raise ValueError("a class is listed twice. List each once.")
    return {name: name if name.isidentifier() else quoted(name) for name in names}


def _rising(edges: list[float]) -> list[float]:
    if len(edges) < 2 or not all(a < b for a, b in itertools.pairwise(edges)):
        raise ValueError("give two or more bin edges, in rising order")
    return edges


Classes = Annotated[
    dict[Name, Expression], BeforeValidator(_from_flags), Field(min_length=1, max_length=limits.CLASSES)
]


class Labels(Section):
    classes: Classes | None = None
    column: Name | None = None
    unmatched: Literal["error", "drop", "keep"] = "error"
    overlap: Literal["error", "first"] = "error"

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.classes is None) == (self.column is None):
            raise refusal("give either `classes` or `column`.")
        return self


class PerSample(Section):
    total: Expression
    sum: Expression


class Weights(Section):
    method: Literal["reference", "flat", "lowest"] | None = None
    reference: str | None = None
    bins: dict[Expression, Annotated[list[float], OneOrMany, AfterValidator(_rising)]] = Field(default_factory=dict)
    outside: Literal["edge", "zero"] = "edge"
    clip_percentile: Annotated[float, Field(ge=0, lt=100)] | None = None
    class_shares: dict[str, Annotated[FiniteFloat, Field(gt=0)]] | Literal["equal"] | None = None
    classes: Classes | None = None
    unmatched: Literal["error", "zero"] = "error"
    value: Expression | None = None
    negative: Literal["keep", "abs", "drop"] | None = None
    per_sample: PerSample | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(edges) - 1 for edges in self.bins.values())

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.method == "reference" and self.reference is None:
            raise refusal("the method `reference` needs `reference: CLASS`. Add it.", "method")
        if self.method != "reference" and self.reference is not None:
            raise refusal("`reference` only acts with `method: reference`. Add that, or remove this.", "reference")
        if self.clip_percentile is not None and self.method not in ("reference", "flat"):
            raise refusal("it only acts with the methods `reference` and `flat`. Remove it.", "clip_percentile")
        if self.unmatched != "error" and not self.classes:
            raise refusal("it only acts with `weights.classes`. Add those, or remove it.", "unmatched")
        if math.prod(self.shape) > limits.WEIGHT_BINS:
            raise refusal(f"there are more than {limits.WEIGHT_BINS:,} bins. Use fewer.", "bins")
        return self
