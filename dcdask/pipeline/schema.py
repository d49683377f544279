"""The base class and value types of the pipeline model, and messages for what they refuse."""

import reprlib
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from dcdask.errors import PipelineError, suggest
from dcdask.expressions import column_name, parse


class Section(BaseModel):
    """A mapping with fixed keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, ser_json_inf_nan="strings", defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, Mapping) else ():
            if key not in known:
                raise refusal(f"unknown key '{key}'. {suggest(str(key), known)}", key)
        return data


def refusal(message: str, *keys: object) -> PydanticCustomError:
    """A validation error that points at `keys` inside the section that raises it."""
    return PydanticCustomError("refused", "{message}", {"keys": keys, "message": message})


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, bool) else value


def _parsed(text: str) -> str:
    try:
        parse(text)
    except PipelineError as error:
        if text.count("(") > text.count(")"):
            raise ValueError(f"{error} Inside {{ }} or [ ], quote an expression that holds a comma.") from None
        raise
    return text


def _bare(text: str) -> str:
    if not text.strip() or "`" in text.strip("`"):
        raise ValueError("a name must not be empty or hold a backtick")
    return column_name(text) or text if text.startswith("`") else text


def plain(value: Any) -> Any:
    """A NumPy number as Python's. Pydantic would take any of them for a float, and round a wide integer."""
    return value.item() if isinstance(value, np.generic) else value


def _listed(value: Any) -> Any:
    many = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping | Set)
    return list(map(plain, value if many else [] if value is None else [value]))


def _dtype(value: Any) -> str:
    try:
        dtype = np.dtype(object if value is None else value)
    except (TypeError, ValueError, SyntaxError):
        dtype = np.dtype(object)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError(f"'{value}' is not a number type. Use one such as float32, float16, int64, uint8 or bool")
    return dtype.name


Expression = Annotated[str, BeforeValidator(_text), AfterValidator(_parsed)]
Name = Annotated[str, BeforeValidator(_text), AfterValidator(_bare)]
DType = Annotated[str, BeforeValidator(_dtype)]
OneOrMany = BeforeValidator(_listed)


def short_for(key: str) -> BeforeValidator:
    """Let a plain value stand for the mapping `{key: value}`."""
    return BeforeValidator(lambda value: value if isinstance(value, Mapping | BaseModel) else {key: value})


def explained(error: ValidationError, data: Any, origin: str) -> PipelineError:
    """One line for each fault, with its place in `data`: also the line, if `data` came from YAML."""
    lines: dict[str, str] = {}
    for fault in error.errors()[:20]:
        keys, line = _follow(data, [*fault["loc"], *fault.get("ctx", {}).get("keys", ())])
        cause, given = fault["msg"].removeprefix("Value error, "), reprlib.repr(fault["input"])
        if fault["type"] == "missing":
            cause = f"the key '{fault['loc'][-1]}' is required. Add it."
        elif fault["type"] in ("model_type", "dict_type"):
            cause = f"{given} must be a mapping of `key: value` lines. Check the indentation and the spaces."
        elif cause.startswith("Input should"):  # which here would seem to speak of `inputs`
            cause = f"{given}{cause.removeprefix('Input').partition(', unable')[0]}."
        place = origin + (f", line {line}" if line else "") + (f", {'.'.join(map(str, keys))}" if keys else "")
        lines.setdefault(place, f"{place}: {cause}")
    return PipelineError("\n".join(lines.values()))


def _follow(data: Any, path: Sequence[Any]) -> tuple[list[Any], int | None]:
    keys, line = [], None
    for key in path:
        if (isinstance(data, Mapping) and key in data) or (isinstance(data, list) and key in range(len(data))):
            if place := (getattr(getattr(data, "lc", None), "data", None) or {}).get(key):
                line = place[0] + 1
            keys.append(key)
            data = data[key]
    return keys, line
