"""What each key of a batch is made of, once the types of the stored columns are known."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dcdask.columns import Field
from dcdask.errors import PipelineError, UnknownNameError, suggest
from dcdask.pipeline.contents import ROW_BYTES, Contents
from dcdask.pipeline.inputs import Input, Target, fits
from dcdask.pipeline.model import Pipeline

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class Output:
    """One key of a batch. `item` is the shape of a row's value or, in a list, of one element."""

    key: str
    role: Literal["input", "label", "weight", "target", "metadata"]
    columns: tuple[str, ...]
    dtype: str
    item: tuple[int, ...] = ()
    is_list: bool = False
    length: int | None = None
    layout: str = "channels_last"
    pad: tuple[float, ...] = (0,)  # one value, or one for each channel
    wrap: bool = False
    mask: bool = True

    @property
    def masked(self) -> bool:
        """Whether a padded batch also has the key NAME_mask."""
        return self.is_list and self.mask

    @functools.cached_property
    def item_bytes(self) -> int:
        return math.prod(self.item) * np.dtype(self.dtype).itemsize

    @property
    def shape(self) -> Shape:
        """Without the batch axis. None stands for the longest list of the batch."""
        shape = (self.length, *self.item) if self.is_list else self.item
        if self.layout == "squeezed" and shape[-1] == 1:
            return shape[:-1]
        if self.layout == "flat":
            return (math.prod(size or 0 for size in shape) or None,)
        return (shape[-1], *shape[:-1]) if self.layout == "channels_first" else shape


def channel_count(field: Field) -> int:
    """A fixed array's last axis holds its channels."""
    return field.shape[-1] if field.shape else 1


def stored_name(pipeline: Pipeline, fields: Mapping[str, Field], name: str) -> str:
    """The stored column that a user means by `name`."""
    metadata = Contents(pipeline).metadata
    if metadata.get(name, name) not in fields:
        known = [*metadata, *(each for each in fields if each != ROW_BYTES and "`" not in each)]
        raise UnknownNameError(
            f"The store has no column '{name}'. {suggest(name, known)} "
            "To keep another column, add it to the pipeline's `metadata`."
        )
    return metadata.get(name, name)


def outputs(pipeline: Pipeline, fields: Mapping[str, Field], metadata: Iterable[str] = ()) -> list[Output]:
    """The keys of a batch. Refuses a pipeline that does not fit the types of its columns."""
    contents = Contents(pipeline)
    found = [_input(name, spec, contents.inputs[name], fields) for name, spec in pipeline.inputs.items()]
    found += [Output("label", "label", ("label",), "int64")] if pipeline.labels else []
    found += [Output("weight", "weight", (), "float32")] if pipeline.weights else []
    for name, target in pipeline.targets.items():
        found.append(_target(name, target, contents.targets[name], fields[contents.targets[name]], pipeline))
    for name in dict.fromkeys(metadata):
        stored = stored_name(pipeline, fields, name)
        field = fields[stored]
        if not any(each.key == name and each.role != "input" and each.columns == (stored,) for each in found):
            found.append(Output(name, "metadata", (stored,), field.dtype, field.shape, field.is_list))
    owners: dict[str, Output] = {}
    for output in found:
        for key in (output.key + end for end in ["", *["_mask"] * output.masked, *["_offsets"] * output.is_list]):
            if (other := owners.setdefault(key, output)) is not output:
                raise PipelineError(
                    f"The batch key '{key}' belongs to both the {other.role} '{other.key}' and the {output.role} "
                    f"'{output.key}'. Rename one in the pipeline."
                )
    return found


def _input(name: str, spec: Input, stored: list[str], fields: Mapping[str, Field]) -> Output:
    own = [fields[each] for each in stored]
    for column, field in zip(spec.columns, own, strict=True):
        if field.is_text:
            raise PipelineError(
                f"inputs.{name}: '{column.name}' holds text. "
                "Turn it into a number in `define`, or keep it in `metadata`."
            )
        if field.shape[:-1] != own[0].shape[:-1]:
            raise PipelineError(
                f"inputs.{name}: '{spec.columns[0].name}' is {own[0].describe()} and '{column.name}' is "
                f"{field.describe()}. Give each an input of its own."
            )
    is_list = any(field.is_list for field in own)
    if spec.length and not is_list:
        raise PipelineError(f"inputs.{name} has a `length`, but none of its columns is a list. Remove `length`.")
    pad = tuple(c.pad for c, field in zip(spec.resolved(), own, strict=True) for _ in range(channel_count(field)))
    item = (*own[0].shape[:-1], len(pad))
    wrap = spec.pad == "wrap"
    return Output(
        name, "input", tuple(stored), spec.dtype, item, is_list, spec.length, spec.layout, pad, wrap, spec.mask
    )


def _target(name: str, target: Target, stored: str, field: Field, pipeline: Pipeline) -> Output:
    if target.like and not field.is_list:
        raise PipelineError(f"targets.{name} has `like`, but is {field.describe()}, not a list. Remove `like`.")
    pad = 0 if target.pad == "wrap" else target.pad
    dtype = np.dtype(field.dtype)
    if not field.is_text:
        if target.missing:
            dtype = np.result_type(dtype, np.float32)
        if field.is_list and not fits(pad, dtype.name):
            wide = np.int64 if isinstance(pad, int) and dtype.kind != "f" else np.float64
            dtype = np.dtype(wide)
    length = pipeline.inputs[target.like].length if target.like else None
    return Output(
        name, "target", (stored,), dtype.name, field.shape, field.is_list, length, pad=(pad,), wrap=target.pad == "wrap"
    )
