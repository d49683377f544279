"""The pipeline as a whole."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from dcdask.errors import PipelineError, suggest
from dcdask.expressions.evaluate import check_definitions
from dcdask.pipeline.inputs import Input, Target
from dcdask.pipeline.schema import Expression, Name, OneOrMany, Section, explained, refusal, short_for
from dcdask.pipeline.source import Constant, Sample, Source
from dcdask.pipeline.truth import Labels, Weights

TRAIN = "train"
PROVENANCE = ("source_file", "source_entry", "source_element", "source_id")


class Splits(Section):
    by: Annotated[list[Name], OneOrMany, Field(min_length=1)]
    fractions: dict[str, Annotated[float, Field(gt=0, le=1)]] | None = None
    seed: int = 0
    values: dict[str, Annotated[list[Constant], OneOrMany]] | None = None
    optional: Annotated[list[str], OneOrMany] = Field(default_factory=list)  # splits that may be empty

    @property
    def names(self) -> list[str]:
        return list(self.fractions or dict.fromkeys([TRAIN, *(self.values or {})]))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.fractions) == bool(self.values):
            raise refusal("give either `fractions` or `values`.")
        if self.fractions and abs(sum(self.fractions.values()) - 1) > 1e-6:
            raise refusal(f"they add up to {sum(self.fractions.values()):g}. Make them add up to 1.", "fractions")
        listed = [str(value) for values in (self.values or {}).values() for value in set(values)]
        if len(set(listed)) < len(listed):
            raise refusal("a value is listed under two splits. Keep it in one.", "values")
        if not set(self.optional) <= set(self.names) - {TRAIN}:
            raise refusal("list only splits of this pipeline here, and not `train`.", "optional")
        if self.values and len(self.by) > 1:
            raise refusal("`values` needs a single column in `by`.", "by")
        return self


def key_columns(by: Collection[str]) -> list[str]:
    """The columns to hash for the key `by`. A file counts by its content, not by its path."""
    stands_for = {"source_file": ["source_id"], "source_entry": ["source_id", "source_entry"]}
    return list(dict.fromkeys(name for each in by for name in stands_for.get(each, [each])))


def _cuts(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(cut, int | float) and not isinstance(cut, bool) for cut in value[1:]):
        raise ValueError("a bare number is no cut. A comma separates cuts, so write 2.4 and not 2,4.")
    return value


Cuts = Annotated[list[Expression], OneOrMany, BeforeValidator(_cuts)]


class PipelineSections(Section):
    source: Source = Field(default_factory=Source)
    samples: dict[str, Sample] = Field(default_factory=dict)
    define: dict[Name, Expression] = Field(default_factory=dict)
    select: Cuts = Field(default_factory=list)
    test_select: Cuts | None = None
    inputs: Annotated[dict[str, Annotated[Input, short_for("columns")]], Field(min_length=1)]
    labels: Labels | None = None
    targets: dict[str, Annotated[Target, short_for("value")]] = Field(default_factory=dict)
    metadata: Annotated[list[Name], OneOrMany] = Field(default_factory=list)
    weights: Weights | None = None
    splits: Splits | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        try:
            check_definitions(self.define)
        except PipelineError as error:
            raise refusal(str(error), "define") from None
        for name in self.define.keys() & PROVENANCE:
            raise refusal(f"dcdask sets '{name}' itself. Choose another name.", "define", name)
        for name, target in self.targets.items():
            if target.like is not None and target.like not in self.inputs:
                cause = f"there is no input '{target.like}'. {suggest(target.like, self.inputs)}"
                raise refusal(cause, "targets", name, "like")
        for name, keys in self.samples.items():
            if lacking := {key for other in self.samples.values() for key in other} - keys.keys():
                raise refusal(f"other samples have '{min(lacking)}'. Give it here too.", "samples", name)
        owners: dict[str, str] = {}
        for key, place in self._batch_keys():
            if owners.setdefault(key, ".".join(place)) != ".".join(place):
                raise refusal(f"the batch key '{key}' is also that of {owners[key]}. Rename one.", *place)
        if self.weights:
            self._check_weight_classes(self.weights)
        return self

    def _batch_keys(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        if self.labels:
            yield "label", ("labels",)
        if self.weights:
            yield "weight", ("weights",)
        for name, spec in self.inputs.items():
            is_list = not spec.grid and (spec.length or spec.where or spec.sort_by)
            ends = ["", *["_mask"] * spec.mask, "_offsets"] if is_list else [""]
            yield from ((name + end, ("inputs", name)) for end in ends)
        for name, target in self.targets.items():
            yield from ((name + end, ("targets", name)) for end in (["", "_mask", "_offsets"] if target.like else [""]))

    def _check_weight_classes(self, weights: Weights) -> None:
        known = weights.classes or (self.labels.classes if self.labels else {})
        shares = weights.class_shares if isinstance(weights.class_shares, dict) else {}
        for key, names in ("reference", [weights.reference] if weights.reference else []), ("class_shares", shares):
            for name in names:
                if known is not None and name not in known:
                    raise refusal(f"there is no class '{name}'. {suggest(name, known)}", "weights", key)


class Pipeline(PipelineSections):
    """What to read, compute and deliver. The keys are those of a pipeline file (docs/pipelines.md)."""

    def __init__(self, /, **sections: Any) -> None:
        checked = validated(sections, "Pipeline")
        self.__setstate__(checked.__getstate__())

    @classmethod
    def from_dict(cls, data: Any, origin: str = "Pipeline") -> "Pipeline":
        pipeline = cls.__new__(cls)
        pipeline.__setstate__(validated(data, origin).__getstate__())
        return pipeline

    def to_dict(self) -> dict[str, Any]:
        """The keys that were given, as strict JSON values."""
        return json.loads(self.model_dump_json(exclude_unset=True, by_alias=True))

    def to_yaml(self) -> str:
        from dcdask.pipeline.yaml_text import dump

        return dump(self.to_dict())

    def _repr_html_(self) -> str:
        from dcdask.pipeline.display import pipeline_card

        return pipeline_card(self)

    @property
    def row_key(self) -> tuple[str, ...]:
        """The columns that tell rows apart."""
        return ("source_id", "source_entry", *(["source_element"] if self.source.rows else []))

    @property
    def split_names(self) -> list[str]:
        return self.splits.names if self.splits else [TRAIN]

    def changed(self, **sections: Any) -> "Pipeline":
        """A copy with these sections replaced; None removes one."""
        return Pipeline.from_dict(self.to_dict() | sections)

    def for_test_data(self) -> "Pipeline":
        """The cuts of `test_select`, and every row in `test`."""
        by = self.splits.by if self.splits else "source_entry"
        select = self.select if self.test_select is None else self.test_select
        return self.changed(select=select, splits={"by": by, "fractions": {"test": 1}})

    def without_truth(self, absent: Collection[str] = ()) -> "Pipeline":
        """No labels, targets or weights, and none of the metadata in `absent`."""
        splits = self.to_dict().get("splits")
        if self.splits and len(self.splits.names) == 1 and set(self.splits.by) & set(absent):
            splits = {"by": "source_entry", "fractions": {self.splits.names[0]: 1}}
        metadata = [name for name in self.metadata if name not in absent]
        return self.changed(labels=None, targets=None, weights=None, metadata=metadata, splits=splits)


def validated(data: Any, origin: str) -> PipelineSections:
    try:
        return PipelineSections.model_validate(data)
    except ValidationError as error:
        raise explained(error, data, origin) from None
