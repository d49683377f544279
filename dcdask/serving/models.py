"""What `predict` runs: a function of a batch, or an ONNX file."""

import contextlib
import functools
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dcdask.columns import Array
from dcdask.errors import UsageError, listing, suggest
from dcdask.expressions.registry import Reach, pickled
from dcdask.extras import require
from dcdask.hashing import digest, fingerprint
from dcdask.loader import Batch
from dcdask.serving.files import Location

ModelLike = Callable[[Batch], Any] | Location
_ONNX_FLOATS = {"float": "float32", "double": "float64"}


class Model(Protocol):
    digest: str  # differs for models that may give different results

    def __call__(self, batch: Batch) -> Any: ...


def model_of(model: ModelLike) -> Model:
    if isinstance(model, str | os.PathLike):
        return Onnx(Path(model).expanduser().absolute())
    if not callable(model):
        raise UsageError(f"The model is a {type(model).__name__}. Give a function of a batch, or an ONNX file.")
    return Function(model)


def as_array(values: Any) -> Array:
    """An array of NumPy, or a tensor of any framework, on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    return np.asarray(values)


class Function:
    """Workers get its code as it is now, never their own copy of a module that the user edits."""

    def __init__(self, function: Callable[[Batch], Any]) -> None:
        self.function, reach = function, _Weights()
        self.digest = fingerprint(reach.describe(function))
        self._modules = reach.modules

    def __call__(self, batch: Batch) -> Any:
        return self.function(batch)

    @functools.cached_property
    def packed(self) -> bytes:
        try:
            return pickled(self.function, self._modules)
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"The model cannot be sent to Dask workers ({error}). Create that object inside the function, "
                "or predict with workers=0."
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sent, (self.digest, self.packed)


class _Sent:
    def __init__(self, digest: str, packed: bytes) -> None:
        self.digest, self.packed = digest, packed

    def __call__(self, batch: Batch) -> Any:
        return _unpacked(self.packed)(batch)


_unpacked = functools.lru_cache(maxsize=1)(pickle.loads)


class _Weights(Reach):
    """Tensors and networks count by their numbers: their pickles hold addresses, which differ in every process."""

    def opaque(self, thing: Any) -> Any:
        kind = type(thing)
        if hasattr(kind, "state_dict"):
            return [self.opaque(each) for each in thing.state_dict().values()]
        if hasattr(kind, "get_weights"):
            return list(map(self.opaque, thing.get_weights()))
        if hasattr(kind, "__array__"):
            values = as_array(thing)
            return values.shape, digest(repr(values.tolist()).encode() if values.dtype == object else values.tobytes())
        if not kind.__module__.startswith("dcdask."):  # a collection's pickle differs each time that it is opened
            with contextlib.suppress(Exception):
                return super().opaque(thing)
        return kind.__name__  # for a session, a lock or a file, only the first batch's results can tell


class Onnx:
    """Each of its inputs gets the batch key of the same name."""

    def __init__(self, path: Path) -> None:
        require("onnxruntime", "onnx")
        try:
            self.path, self.digest = path, digest(path.read_bytes())
        except OSError as error:
            raise UsageError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from None
        self._opening = os.urandom(8)  # weights in a file beside it may change between runs

    def __call__(self, batch: Batch) -> Any:
        session = _session(self.path, self._opening)
        feed = {wanted.name: self._fitted(wanted, batch) for wanted in session.get_inputs()}
        rows = len(next(iter(batch.values())))
        size = next((w.shape[0] for w in session.get_inputs() if w.shape and isinstance(w.shape[0], int)), None)
        if size is None:
            results = self._run(session, feed)
        else:  # exported for one batch size: the last row fills up the last call
            picks = (np.minimum(np.arange(start, start + size), rows - 1) for start in range(0, rows, size))
            calls = [self._run(session, {name: values[pick] for name, values in feed.items()}) for pick in picks]
            results = [np.concatenate(own)[:rows] for own in zip(*calls, strict=True)]
        names = [output.name for output in session.get_outputs()]
        return results[0] if len(results) == 1 else dict(zip(names, results, strict=True))

    def _fitted(self, wanted: Any, batch: Batch) -> Array:
        if wanted.name not in batch:
            raise UsageError(
                f"{self.path} has the input '{wanted.name}', and the batches do not. {suggest(wanted.name, batch)} "
                "Name the model's inputs as the batch's keys."
            )
        values, shape = batch[wanted.name], wanted.shape
        if len(shape) == values.ndim + 1 and 1 in shape[1:]:  # CMSSW's (B, 1, L) for masks, (B, F, 1) for scalars
            values = np.expand_dims(values, shape.index(1, 1))
        sizes = zip(shape[1:], values.shape[1:], strict=False)
        if shape and (len(shape) != values.ndim or any(isinstance(a, int) and a != b for a, b in sizes)):
            raise UsageError(
                f"{self.path} takes '{wanted.name}' in the shape ({listing(shape)}), and the batches have "
                f"{batch[wanted.name].shape}. Use the pipeline that it was trained with: check `columns`, `length` "
                "and `layout`."
            )
        kind = wanted.type.removeprefix("tensor(").removesuffix(")")
        return values if kind == "string" else values.astype(_ONNX_FLOATS.get(kind, kind), copy=False)

    def _run(self, session: Any, feed: dict[str, Array]) -> list[Array]:
        try:
            return session.run(None, feed)
        except Exception as error:
            raise UsageError(f"{self.path} failed on a batch: {error} Export it with a free batch axis.") from None


@functools.lru_cache(maxsize=1)
def _session(path: Path, opening: bytes) -> Any:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)  # 1 on Dask workers and in farm slots
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [f"{kind}ExecutionProvider" for kind in ("CUDA", "CPU")]
    try:
        return runtime.InferenceSession(path, options, [p for p in providers if p in runtime.get_available_providers()])
    except Exception as error:
        raise UsageError(f"Cannot load {path} as an ONNX model: {error} Export it again, or check the path.") from None
