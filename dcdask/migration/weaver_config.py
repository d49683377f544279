"""The keys of a weaver data config, with weaver's defaults."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveInt, ValidationError, model_validator

from dcdask.pipeline import yaml_text
from dcdask.pipeline.schema import OneOrMany, Section, explained

_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_ORDER = ("name", "center", "scale", "min", "max", "pad_value")


class _Part(Section):
    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, Mapping) else data


class Variable(Section):
    """`length` and `pad_mode` come only in `preprocess.params`, and repeat those of the input."""

    name: str = ""
    center: float | Literal["auto"] | None = None
    scale: float | None = 1
    min: float | None = -5
    max: float | None = 5
    pad_value: float = 0
    length: int | None = None
    pad_mode: str | None = None


def _variable(value: Any) -> Any:
    fields = value if isinstance(value, list) else [value]
    if not 1 <= len(fields) <= len(_ORDER):
        raise ValueError(f"a variable is a name, or a list of up to these: {', '.join(_ORDER)}")
    return dict(zip(_ORDER, fields, strict=False))


class Group(_Part):
    vars: Annotated[list[Annotated[Variable, BeforeValidator(_variable)]], Field(min_length=1)]
    length: PositiveInt | None = None
    pad_mode: Annotated[Literal["constant", "wrap"], _Lower] = "constant"


class Preprocess(_Part):
    method: Annotated[str, _Lower] = "manual"
    data_fraction: float = 0.1
    params: dict[str, Variable] = Field(default_factory=dict)


class Labels(_Part):
    type: str = "simple"
    value: list[str] | dict[str, str]


class Weights(_Part):
    use_precomputed_weights: bool = False
    weight_branches: Annotated[list[str], OneOrMany] = Field(default_factory=list)
    reweight_method: Literal["flat", "ref"] | None = None
    reweight_basewgt: str | None = None
    reweight_vars: dict[str, list[float]] = Field(default_factory=dict)
    reweight_classes: list[str] = Field(default_factory=list)
    class_weights: list[float] | None = None
    reweight_threshold: float = 10
    reweight_discard_under_overflow: bool = True
    reweight_hists: Any = None


class Config(_Part):
    treename: str | None = None
    branch_magic: dict[str, str] = Field(default_factory=dict)
    file_magic: dict[str, dict[str, bool | int | float]] = Field(default_factory=dict)
    selection: str | None = None
    test_time_selection: str | None = None
    preprocess: Preprocess = Field(default_factory=Preprocess)
    new_variables: dict[str, str] = Field(default_factory=dict)
    inputs: Annotated[dict[str, Group], Field(min_length=1)]
    labels: Labels | None = None
    observers: list[str] = Field(default_factory=list)
    monitor_variables: list[str] = Field(default_factory=list)
    weights: Weights | None = None
    bucketing: Any = None


def read_config(path: Path) -> Config:
    data = yaml_text.read(path, "weaver config")
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        raise explained(error, data, str(path)) from None
