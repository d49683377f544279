"""What a pipeline computes from each file, and the fingerprints of the parts that result."""

import functools
from collections.abc import Mapping
from typing import Any

from dcdask.errors import PipelineError
from dcdask.expressions import Program, quoted
from dcdask.hashing import fingerprint
from dcdask.pipeline import Contents, Pipeline, Stored
from dcdask.pipeline.model import TRAIN
from dcdask.pipeline.truth import Labels, Weights
from dcdask.sources.listed import Listed
from dcdask.sources.paths import PathValues, path_values
from dcdask.store.versions import FORMAT

UNMATCHED, NEGATIVE = "unmatched", "negative weight"


def path_ends(path: str) -> list[str]:
    """The names by which `splits.values` may list a file."""
    words = Listed.of(path).name.split("/")
    return ["/".join(words[first:]) for first in range(len(words))]


class Recipe:
    """It holds the code of the registered functions that it uses, so workers need none of them."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.contents = pipeline, Contents(pipeline)
        self.weights = weights = pipeline.weights or Weights()
        labels = pipeline.labels
        self.label_column = quoted(labels.column) if labels and labels.column else None
        texts = [
            *pipeline.select,
            *(text for stored in self.contents.stored.values() for text in stored.expressions()),
            *(labels.classes or {} if labels else {}).values(),
            *(weights.classes or {}).values(),
            *(
                text
                for text in (self.label_column, weights.value, weights.per_sample and weights.per_sample.sum)
                if text
            ),
        ]
        self.program = Program(texts, pipeline.define)
        self.total = Program([weights.per_sample.total], pipeline.define) if weights.per_sample else None
        if "source_element" in {*self.program.names, *self.contents.keys} and not pipeline.source.rows:
            raise PipelineError("'source_element' exists only with `source.rows`. Add that, or leave the column out.")
        self.ledger = ["read", *pipeline.select, UNMATCHED, *[NEGATIVE] * (weights.negative == "drop"), "kept"]

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        """All that a part depends on besides its file, by the name under which a change is reported."""
        pipeline, weights, digest = self.pipeline, self.weights, self.program.digest
        by_their_values = {"defaults", "path_pattern", "files"}
        source = pipeline.source.model_dump(mode="json", exclude=by_their_values, exclude_defaults=True)
        parts: dict[str, Any] = {
            "source": (FORMAT, source),
            "select": list(map(digest, pipeline.select)),
            "labels": pipeline.labels and self._labels(pipeline.labels),
            "weights": [
                list(map(digest, (weights.classes or {}).values())),
                digest(weights.value),
                weights.negative,
                weights.unmatched,
                digest(weights.per_sample.sum if weights.per_sample else None),
            ],
            "splits": pipeline.splits and pipeline.splits.model_dump(mode="json", exclude={"optional"}),
        }
        parts |= {f"column {name}": self._stored(stored) for name, stored in sorted(self.contents.stored.items())}
        return {name: fingerprint(value) for name, value in parts.items()}

    def _labels(self, labels: Labels) -> object:
        tests = [self.label_column] if self.label_column else (labels.classes or {}).values()
        return bool(self.label_column), list(map(self.program.digest, tests)), labels.unmatched, labels.overlap

    def _stored(self, stored: Stored) -> object:
        grid = stored.grid and (stored.grid.pixels, stored.grid.half_width, stored.reduce, stored.missing)
        return list(map(self.program.digest, stored.expressions())), bool(stored.where), stored.dtype, grid

    def constants(self, path: str) -> PathValues:
        return path_values(self.pipeline, Listed.of(path))

    def sample_of(self, path: str) -> str | None:
        """The sample of a file. A pack has none, since its members may differ."""
        sample = self.constants(path)["sample"] if self.pipeline.samples else None
        return sample if isinstance(sample, str) else None

    def split_of_file(self, path: str) -> int | None:
        """Where `splits.values` lists files: the split of this one."""
        if not self._listed_files:
            return None
        found = map(self._listed_files.get, path_ends(path))
        return min((number for number in found if number is not None), default=self.pipeline.split_names.index(TRAIN))

    @functools.cached_property
    def _listed_files(self) -> dict[str, int]:
        splits = self.pipeline.splits
        if not (splits and splits.values and splits.by == ["source_file"]):
            return {}
        return {str(end): splits.names.index(name) for name, ends in splits.values.items() for end in ends}

    def fingerprints(self, path: str, identity: str, survey: Mapping[str, Any]) -> list[str]:
        """One for each of the file's ranges. The path counts only through the values that are used of it."""
        path = Listed.of(path, survey)
        names = self.program.names | ({"source_file"} if path.members else set())  # a pack stores its members' paths
        used = {name: value for name, value in sorted(self.constants(path).items()) if name in names}
        defaults = [(name, repr(self.pipeline.source.defaults.get(name))) for name in survey["defaulted"]]
        shared = fingerprint(
            self.digest, identity + survey.get("revision", ""), used, defaults, self.split_of_file(path)
        )
        return [fingerprint(shared, start, stop) for start, stop in survey["ranges"]]

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.digests)
