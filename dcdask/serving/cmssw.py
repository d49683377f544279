"""CMSSW's preprocess.json. For each variable it computes, in float32, `clamp((x - median) * norm_factor)`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dcdask.columns import Field
from dcdask.errors import UsageError, warn
from dcdask.pipeline import Contents
from dcdask.pipeline.inputs import Input, InputColumn
from dcdask.pipeline.outputs import Output, outputs
from dcdask.stats.statistics import Line
from dcdask.view import View

TOLERANCE = 1e-5
_UNBOUNDED = 3e38  # JSON has no infinity, and float32 little more than this
_FINITE = 1e32  # CMSSW takes anything larger for infinite
_OWN_KEYS = ("input_names", "output_names")
# Every real element of a variable comes out as 1, so a mask needs no variable of its own from the producer.
_MASK = {"median": -1e38, "norm_factor": 1, "replace_inf_value": 0, "lower_bound": 0, "upper_bound": 1, "pad": 0}


def preprocess_json(view: View, output_names: list[str], arranged: bool) -> dict[str, Any]:
    """Refuses, all at once, the settings that would make CMSSW compute other values than the loader."""
    pipeline, stored = view.pipeline, Contents(view.pipeline).inputs
    inputs = [output for output in outputs(pipeline, view.fields) if output.role == "input"]
    groups, masks, faults = {}, {}, []
    for output in inputs:
        name, spec, infos = output.key, pipeline.inputs[output.key], dict[str, Any]()
        fields = [view.fields[each] for each in stored[name]]
        faults += [f"inputs.{name}{fault}" for fault in _input_faults(spec, output, fields, arranged)]
        if any(field.shape for field in fields):
            continue
        for label, column, field in zip(spec.labels(), spec.resolved(), fields, strict=True):
            info = _info(column, *view.stats.scaling(name, label, column))
            own = _column_faults(column, info, field, view.stats.inputs[name].get(label, {}), output)
            faults += [f"inputs.{name}, column {column.name}: {fault}" for fault in own]
            if infos.setdefault(column.name, info) != info:
                faults.append(f"inputs.{name}, column {column.name}: it is there twice, with different settings")
        names = [column.name for column in spec.columns]
        groups[name] = {"var_names": names, "var_length": output.length or 1, "var_infos": infos}
        if output.masked:
            masks[f"{name}_mask"] = groups[name] | {"var_names": names[:1], "var_infos": {names[0]: _MASK}}
    if faults:
        raise UsageError(
            "CMSSW's preprocess.json cannot express:\n" + "".join(f"  {fault}.\n" for fault in faults)
            + "Change the pipeline and train again, or export the pipeline alone with --no-cmssw."
        )  # fmt: skip
    for output in inputs:
        if output.is_list and output.layout != "channels_first":
            warn(
                f"CMSSW feeds '{output.key}' as (1, {output.item[-1]}, {output.length}), and the batches have the "
                f"`layout` {output.layout}. The ONNX model must rearrange it, or be trained on channels_first."
            )
    return {"input_names": [*groups, *masks], "output_names": output_names, **groups, **masks}


def _info(column: InputColumn, center: float, scale: float) -> dict[str, float]:
    low, high = column.clip or (None, None)
    return {
        "median": center,
        "norm_factor": scale,
        "replace_inf_value": center,  # it is replaced before normalising, and must come out as 0
        "lower_bound": -_UNBOUNDED if low is None else max(low, -_UNBOUNDED),
        "upper_bound": _UNBOUNDED if high is None else min(high, _UNBOUNDED),
        "pad": column.pad,
    }


def _input_faults(spec: Input, output: Output, fields: list[Field], arranged: bool) -> Iterator[str]:
    if output.key in _OWN_KEYS:
        yield ": the file uses this name itself"
    if any(field.shape for field in fields):
        yield f"{'.grid' if spec.grid else ''}: it knows numbers and lists of them, and no images or fixed arrays"
        return
    if spec.pad == "wrap":
        yield ".pad: it pads with a constant, and cannot `wrap`"
    if output.is_list and spec.length is None:
        yield ".length: it needs one"
    if spec.dtype != "float32":
        yield f".dtype: it delivers float32, not {spec.dtype}"
    if spec.store_dtype == "float16":
        yield ".store_dtype: it does not round values to float16"
    for key in ("where", "sort_by"):
        if getattr(spec, key) and not arranged:
            yield (
                f".{key}: it takes lists as the producer fills them. "
                f'If yours already applies "{getattr(spec, key)}", say so with --arranged'
            )


def _column_faults(
    column: InputColumn, info: dict[str, float], field: Field, line: Line, output: Output
) -> Iterator[str]:
    low, high = info["lower_bound"], info["upper_bound"]
    if sentinels := [value for value in column.missing if abs(value) <= _FINITE]:
        yield f"`missing` is {sentinels}, and it takes only NaN and infinity for missing"
    if not low <= 0 <= high:
        yield "`clip` leaves out 0, so it would not deliver 0 for a missing value"
    elif not low <= column.pad <= high:
        yield f"`pad` is {column.pad}, and it needs a finite one within `clip`"
    if output.is_list and not field.is_list:
        yield "it does not repeat a row's value over a list. Make it a list in `define`"
    if max(abs(line.get(end) or 0) for end in ("min", "max")) > _FINITE:
        yield f"it takes values beyond {_FINITE:g} for missing. List them in `missing`"
    elif (error := _rounding(info["median"], field) * abs(info["norm_factor"])) > TOLERANCE:
        yield (
            f"with the center {info['median']:g}, its float32 would be off by {error:.1g} after `normalize`. "
            "Subtract a round offset in `define`"
        )


def _rounding(center: float, field: Field) -> float:
    """How far `x - center` is off for values near the center, once both are float32."""
    if abs(center) > _FINITE:
        return math.inf
    is_exact = field.dtype != "float64" and max(map(abs, field.span)) <= 2**24
    return abs(float(np.float32(center)) - center) + (0 if is_exact else float(np.spacing(np.float32(abs(center)))) / 2)
