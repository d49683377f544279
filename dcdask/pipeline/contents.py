"""Which columns a pipeline stores, and under which names."""

from dataclasses import dataclass

from dcdask.errors import PipelineError
from dcdask.expressions import column_name, quoted
from dcdask.pipeline.inputs import Grid, Input, InputColumn
from dcdask.pipeline.model import PROVENANCE, Pipeline

WEIGHT_COLUMNS = ("weight_class", "weight_value", "weight_scale")
ROW_BYTES = "row_bytes"  # stored with each row, so that a filtered view knows its size without reading its lists


@dataclass(frozen=True)
class Stored:
    """How one stored column is computed. Nothing that is applied while loading is in here."""

    value: str
    where: str | None = None
    sort_by: str | None = None
    dtype: str | None = None
    grid: Grid | None = None
    reduce: str | None = None
    missing: tuple[float, ...] = ()  # of an image: they must be left out before values are summed

    def expressions(self) -> list[str]:
        grid = [self.grid.eta, self.grid.phi, *self.grid.axis] if self.grid else []
        return [text for text in (self.value, self.where, self.sort_by, *grid) if text is not None]


class Contents:
    """Each distinct `Stored` once: under its own name where that is free, else as `owner.name`."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.stored: dict[str, Stored] = {}
        self._names: dict[Stored, str] = {}
        self._reserved = {"split", ROW_BYTES, *PROVENANCE, *WEIGHT_COLUMNS, *(["label"] if pipeline.labels else [])}
        own = {*PROVENANCE, *(["label"] if pipeline.labels else [])}
        keys = pipeline.splits.by if pipeline.splits else []
        self.metadata = {name: self._plain(name, "metadata") for name in pipeline.metadata if name not in own}
        self.keys = [name if name in PROVENANCE else self._plain(name, "splits") for name in keys]
        bins = pipeline.weights.bins if pipeline.weights else {}
        self.bins = [self._add(column_name(text) or text, "weights", Stored(_canonical(text))) for text in bins]
        self.inputs: dict[str, list[str]] = {}
        # Plain columns get their names first, and the order of the inputs changes no name.
        for name, spec in sorted(pipeline.inputs.items(), key=lambda item: (_is_derived(pipeline, item[0]), item[0])):
            self.inputs[name] = [
                self._add(
                    f"{name}.{column.reduce}.{column.name}" if spec.grid else column.name,
                    name,
                    _stored(spec, column),
                )
                for column in spec.resolved()
            ]
        self.targets: dict[str, str] = {}
        for name, target in pipeline.targets.items():
            like = pipeline.inputs[target.like] if target.like else None
            where, sort_by = (like.where, like.sort_by) if like else (None, None)
            stored = Stored(_canonical(target.value), where, sort_by, target.dtype)
            self.targets[name] = self._add(name, "targets", stored)

    def _plain(self, name: str, owner: str) -> str:
        return self._add(name, owner, Stored(quoted(name)))

    def _add(self, name: str, owner: str, stored: Stored) -> str:
        if stored not in self._names:
            if name in self.stored or name in self._reserved:
                name = f"{owner}.{name}"
            if name in self.stored:
                raise PipelineError(f"two different columns would be stored as '{name}'. Rename one with `define`.")
            self.stored[name], self._names[stored] = stored, name
        return self._names[stored]


def _stored(spec: Input, column: InputColumn) -> Stored:
    image = (spec.grid, column.reduce, tuple(column.missing)) if spec.grid else ()
    value = f"as_list({quoted(column.name)})" if spec.as_list else quoted(column.name)
    return Stored(value, spec.where, spec.sort_by, spec.store_dtype, *image)


def _is_derived(pipeline: Pipeline, name: str) -> bool:
    spec = pipeline.inputs[name]
    return bool(spec.where or spec.sort_by or spec.store_dtype or spec.grid or spec.as_list)


def _canonical(text: str) -> str:
    name = column_name(text)
    return text if name is None else quoted(name)
