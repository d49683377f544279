"""Reading pickles, Python 2's included, without importing or calling anything that they name.

Plain containers, strings, numbers and NumPy arrays come back as themselves, and anything else as an inert `Record`.
"""

import io
import math
import pickle
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from dcdask.errors import DataError

PICKLE_BYTES = 2**30
DEPTH = 50
GROWTH = 8  # a pickle may unfold, through references to itself, to this many items for each of its bytes

_DTYPE = re.compile(r"[<>|=]?[biufcSUO]\d{0,7}")
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_SCALARS = (str, bytes, int, float, type(None), np.generic)
_MALFORMED = (pickle.UnpicklingError, struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(eq=False)
class Record:
    """A class or function that a pickle names, or the call of one. It holds what was to be passed, and does nothing."""

    name: str
    arguments: tuple[Any, ...] = field(default=(), repr=False)
    state: Any = field(default=None, repr=False)
    items: list[Any] = field(default_factory=list, repr=False)

    def extend(self, items: Iterable[Any]) -> None:
        self.items.extend(items)

    def append(self, item: Any) -> None:
        self.items.append(item)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))


def pickles(data: bytes, where: str, *, text: bool = True) -> Iterator[Any]:
    """Each of a run of pickles, read only when asked for. `where` names the file in errors.

    Python 2 has one type for text and bytes. Its values come as UTF-8 `str`, or with `text=False` as `bytes`, which
    is much lighter for pickles of large arrays.
    """
    if len(data) > PICKLE_BYTES:
        raise DataError(f"{where} is a pickle of more than {PICKLE_BYTES:,} bytes. Split it into several files.")
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        reader = _Reader(stream, len(data), text)
        try:
            value = reader.load()
            reader.measure(value)
        except (*_MALFORMED, EOFError) as error:
            cause = "it ends too early" if isinstance(error, EOFError) else f"{type(error).__name__}: {error}"[:200]
            raise DataError(
                f"{where} cannot be read as a pickle, at byte {stream.tell():,} ({cause}). "
                "Check that it is the right file, and whole."
            ) from None
        yield value


def unpickle(data: bytes, where: str, *, text: bool = True) -> Any:
    """The first of `pickles`."""
    for value in pickles(data, where, text=text):
        return value
    raise DataError(f"{where} is empty, where a pickle was expected. Check that it is the right file.")


def _checking(opcode: bytes, keys: Callable[[list[Any]], list[Any]]) -> Callable[["_Reader"], None]:
    """An opcode that hashes `keys` of the stack. Hashing a deep tuple would overflow the interpreter's own stack."""
    original: Any = pickle._Unpickler.dispatch[opcode[0]]

    def load(reader: "_Reader") -> None:
        reader.measure(keys(reader.stack))
        original(reader)

    return load


class _Reader(pickle._Unpickler):
    """Python's own interpreter of pickles, with each opcode that calls, hashes or allocates replaced."""

    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, stream: io.BytesIO, size: int, text: bool) -> None:
        super().__init__(stream, encoding="utf-8" if text else "bytes", errors="surrogateescape")
        self.allowance = GROWTH * size + 100_000

    def spend(self, items: int) -> None:
        self.allowance -= items
        if self.allowance < 0:
            raise ValueError(f"it unfolds to over {GROWTH} times its size")

    def measure(self, value: Any, depth: int = 0) -> None:
        """Refuse containers that hold themselves, or would take for ever to walk."""
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            value = value.ravel().tolist()
        if not isinstance(value, list | tuple | set | frozenset | dict):
            return
        if depth > DEPTH:
            raise ValueError(f"it is nested more than {DEPTH} deep")
        self.spend(len(value))
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            if not isinstance(item, _SCALARS):
                self.measure(item, depth + 1)

    def find_class(self, module: str, name: str) -> Record:
        module = _RENAMED.get(module, module).replace("numpy._core", "numpy.core")
        return Record(f"{module[:200]}.{name[:200]}")

    def get_extension(self, code: int) -> None:
        self.stack.append(Record(f"extension {code}"))

    def _instantiate(self, function: Record, arguments: Iterable[Any]) -> None:
        self.stack.append(self._call(function.name, tuple(arguments)))

    def _call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        self.spend(len(arguments))
        match name, arguments:
            case "numpy.dtype", (str() | bytes() as code, *_) if _DTYPE.fullmatch(_text(code)):
                return np.dtype(_text(code), False, True)
            case "numpy.core.multiarray._reconstruct", _:
                return np.empty(0, np.int8)
            case "numpy.core.multiarray.scalar", (np.dtype() as dtype, raw):
                return np.frombuffer(self._bytes(raw), dtype.str)[0] if dtype.itemsize else dtype.type()
            case "numpy.core.numeric._frombuffer", (raw, np.dtype() as dtype, shape, order):
                return np.frombuffer(self._bytes(raw), dtype.str).reshape(shape, order=order)
            case "_codecs.encode", (str() as letters, "latin1"):
                return self._bytes(letters.encode("latin1"))
            case (("builtins.bytes" | "builtins.bytearray"), (() | (bytes(),))):
                return self._bytes(b"".join(arguments))
            case (("builtins.set" | "builtins.frozenset"), (list() as items,)):
                self.measure(items)
                return set(items) if name == "builtins.set" else frozenset(items)
            case "collections.OrderedDict", (() | (list(),)):
                self.measure(arguments)
                return dict(*arguments)
            case "collections.defaultdict", _:
                return {}
        return Record(name, arguments)

    def _bytes(self, raw: Any) -> bytes:
        self.spend(len(raw))
        return raw.encode("utf-8", "surrogateescape") if isinstance(raw, str) else bytes(raw)

    def _reduce(self) -> None:
        arguments = self.stack.pop()
        self._instantiate(self.stack.pop(), arguments)

    def _new_with_keywords(self) -> None:
        self.stack.pop()
        self._reduce()

    def _build(self) -> None:
        """NumPy trusts the state that it is given, so that is made afresh from checked pieces."""
        state = self.stack.pop()
        match self.stack[-1], state:
            case Record() as record, _:
                record.state = state
            case np.dtype() as dtype, (_, order, *_) if _text(order) in ("<", ">", "|", "="):
                own: Any = dtype.__reduce__()[2]
                dtype.__setstate__((own[0], _text(order), *own[2:]))  # type: ignore[attr-defined]
            case np.ndarray() as array, (_, tuple() as shape, np.dtype() as dtype, fortran, raw) if len(shape) <= 32:
                values: Any = list(raw) if dtype.hasobject else self._bytes(raw)
                self.spend(len(values))
                each = 1 if dtype.hasobject else dtype.itemsize
                if (
                    not all(type(n) is int and n >= 0 for n in shape)
                    or len(values) != math.prod(shape) * each
                    or not each
                ):
                    raise ValueError("an array's shape does not match its values")
                array.__setstate__((1, shape, np.dtype(dtype.str), bool(fortran), values))  # type: ignore[arg-type]
            case target, _:
                raise ValueError(f"a {type(target).__name__} is given a state that it cannot take")

    def _bytearray(self) -> None:
        (size,) = struct.unpack("<Q", self.read(8))
        self.stack.append(self.read(size))

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        pickle.REDUCE[0]: _reduce,
        pickle.NEWOBJ[0]: _reduce,
        pickle.NEWOBJ_EX[0]: _new_with_keywords,
        pickle.BUILD[0]: _build,
        pickle.BYTEARRAY8[0]: _bytearray,
        pickle.SETITEM[0]: _checking(pickle.SETITEM, lambda stack: stack[-2:-1]),
        pickle.SETITEMS[0]: _checking(pickle.SETITEMS, lambda stack: stack[::2]),
        pickle.DICT[0]: _checking(pickle.DICT, lambda stack: stack[::2]),
        pickle.ADDITEMS[0]: _checking(pickle.ADDITEMS, list),
        pickle.FROZENSET[0]: _checking(pickle.FROZENSET, list),
    }


def _text(value: Any) -> Any:
    return value.decode("latin1") if isinstance(value, bytes) else value
