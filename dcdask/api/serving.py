"""From a collection to a model in production."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dcdask.api.base import Facade
from dcdask.api.keywords import options_from
from dcdask.loader import Batch
from dcdask.serving.options import PredictOptions
from dcdask.view.stored import Location

if TYPE_CHECKING:
    from dcdask.serving.models import ModelLike
    from dcdask.serving.predict import Predictions
    from dcdask.serving.preprocess import Preprocessor


class Serving(Facade):
    @functools.cached_property
    def preprocessor(self) -> "Preprocessor":
        """`preprocess` as a small function to send to other processes. It needs no access to the store."""
        from dcdask.serving.preprocess import Preprocessor

        return Preprocessor(self.view.pipeline, self.view.stats, self.view.fields)

    def preprocess(self, arrays: Any, *, select: bool = False, ragged: bool = False) -> Batch:
        """The inputs of a batch from raw columns in memory: Awkward records, a dict of arrays, or a DataFrame.

        It gives a row for each entry or, with `source.rows`, for each element of that collection. `select` applies
        the cuts for test data, and adds `source_entry` (and `source_element`) to say which rows are left.
        """
        return self.preprocessor(arrays, select=select, ragged=ragged)


def predict(
    dc: Facade | Location, model: "ModelLike", out: Location, *, client: Any = None, **options: Any
) -> "Predictions":
    """Run a function of a batch, or an ONNX file, on every row. The same call again resumes.

    `out` is a folder, for a ROOT friend tree for each source file; or ends in .parquet, for one table.
    The options are those of `dcdask predict --help`, such as `names=["score"]` or `metadata=["label"]`.
    """
    from dcdask.serving import predict

    return predict.predict(_opened(dc).view, model, out, client, options_from(PredictOptions, options))


def export(
    dc: Facade | Location, out: Location, *, names: Sequence[str] = (), cmssw: bool = True, arranged: bool = False
) -> list[Path]:
    """Write pipeline.yaml, with the statistics frozen, and CMSSW's preprocess.json into a folder.

    `names` are the model's outputs. `arranged` says that CMSSW's producer applies each `where` and `sort_by`.
    """
    from dcdask.serving import export

    dc = _opened(dc)
    listed = [names] if isinstance(names, str) else list(names)
    return export.export(dc.view, f"{Path(dc.store).name}@{dc.version}", out, listed, cmssw, arranged)


def _opened(dc: Facade | Location) -> Facade:
    from dcdask.api.collection import open

    return dc if isinstance(dc, Facade) else open(dc)
