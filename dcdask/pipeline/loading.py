"""From whatever names a pipeline to the model."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dcdask.errors import UsageError, listing
from dcdask.pipeline.model import Pipeline

PipelineLike = Pipeline | Mapping[str, Any] | str | os.PathLike[str]
Changes = Mapping[str, Any] | Iterable[str]
_NAMED = ("inputs", "targets", "define", "samples")  # sections from which null removes one entry


def shipped() -> dict[str, Path]:
    """The pipelines that come with dcdask, by name."""
    return {path.stem: path for path in sorted((Path(__file__).parents[1] / "pipelines").glob("*.yaml"))}


def load_pipeline(pipeline: PipelineLike, changes: Changes = ()) -> Pipeline:
    """The pipeline in a file, a dict or a shipped name, after `changes` such as "inputs.jet.length=8"."""
    from dcdask.pipeline import yaml_text

    if isinstance(pipeline, Pipeline | Mapping):
        data = pipeline.to_dict() if isinstance(pipeline, Pipeline) else copy.deepcopy(dict(pipeline))
        origin = "Pipeline"
    else:
        origin = os.fspath(pipeline)
        path = Path(origin).expanduser()
        if not path.is_file():
            if origin not in shipped():
                raise UsageError(
                    f"There is no pipeline file {origin}. "
                    f"Give a YAML file, a store, or one of: {listing(shipped(), 40)}."
                )
            path = shipped()[origin]
        data = yaml_text.read(path, "pipeline")
    if not isinstance(changes, Mapping):
        pairs = [change.partition("=") for change in ([changes] if isinstance(changes, str) else changes)]
        for key, _, _ in (pair for pair in pairs if not pair[1]):
            raise UsageError(f"--set {key} has no value. Write KEY=VALUE, such as inputs.jet.normalize=robust.")
        changes = {key.strip(): yaml_text.parse(value, f"--set {key}") for key, _, value in pairs}
    for key, value in changes.items():
        try:
            data = _with(data, key.split("."), value, key)
        except UsageError:  # the key may lie inside a short form, such as `jet: [pt, eta]`
            data = _with(Pipeline.from_dict(data, origin).to_dict(), key.split("."), value, key)
    return Pipeline.from_dict(data, origin)


def _with(data: Any, keys: list[str], value: Any, whole: str) -> Any:
    """`data` with one value replaced. What is on the way is copied, since YAML aliases share it."""
    if not keys:
        return value
    data = {} if data is None else copy.copy(data)
    if isinstance(data, list) and keys[0].isdigit() and int(keys[0]) < len(data):
        data[int(keys[0])] = _with(data[int(keys[0])], keys[1:], value, whole)
    elif not isinstance(data, dict):
        raise UsageError(f"--set {whole}: there is no '{keys[0]}' in {data!r}. Set the key above it as a whole.")
    else:
        words = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in data), 1)  # such as Jet.PT
        key = ".".join(keys[:words])
        if value is None and key in data and whole in (f"{section}.{key}" for section in _NAMED):
            del data[key]
        else:
            data[key] = _with(data.get(key), keys[words:], value, whole)
    return data
