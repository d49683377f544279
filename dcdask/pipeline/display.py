"""A pipeline as a notebook shows it."""

from typing import TYPE_CHECKING

from dcdask.errors import listing
from dcdask.markup import card, counted, facts, folded, table, tag
from dcdask.pipeline.inputs import Input

if TYPE_CHECKING:
    from dcdask.pipeline.model import Pipeline


def pipeline_card(pipeline: "Pipeline") -> str:
    labels, weights, splits = pipeline.labels, pipeline.weights, pipeline.splits
    inputs = [[name, listing(spec.labels()), _treatment(spec)] for name, spec in pipeline.inputs.items()]
    columns = sum(len(spec.columns) for spec in pipeline.inputs.values())
    sections = {
        "select": "; ".join(pipeline.select),
        "classes": labels and (listing(labels.classes) if labels.classes else f"from the column {labels.column}"),
        "targets": listing(pipeline.targets),
        "metadata": listing(pipeline.metadata),
        "weights": weights and _settings(method=weights.method, bins=listing(weights.bins), value=weights.value),
        "splits": splits and f"{listing(splits.names)} by {listing(splits.by)}",
    }
    return card(
        "Pipeline",
        f"{counted(len(inputs), 'input')}, {counted(columns, 'column')}",
        table(["input", "columns", ""], inputs),
        facts(sections),
        folded("YAML", tag("pre", pipeline.to_yaml())),
    )


def _treatment(spec: Input) -> str:
    pixels = spec.grid and "{} x {}".format(*spec.grid.pixels)
    return _settings(where=spec.where, sort_by=spec.sort_by, length=spec.length, pixels=pixels)


def _settings(**values: object) -> str:
    return "; ".join(f"{key}: {value}" for key, value in values.items() if value)
