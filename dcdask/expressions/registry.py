"""Users' Python functions, and fingerprints of their code."""

import contextlib
import functools
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from dcdask.errors import PipelineError, UsageError
from dcdask.expressions.elementwise import ELEMENTWISE
from dcdask.expressions.lists import OF_LISTS, REDUCTIONS
from dcdask.hashing import digest, fingerprint

F = TypeVar("F", bound=Callable[..., Any])
REGISTERED: dict[str, Callable[..., Any]] = {}
BUILT_IN = frozenset(ELEMENTWISE) | frozenset(REDUCTIONS) | frozenset(OF_LISTS)


@overload
def register(function: F, /, *, name: str | None = None) -> F: ...
@overload
def register(*, name: str | None = None) -> Callable[[F], F]: ...
def register(function: Any = None, /, *, name: str | None = None) -> Any:
    """Make a function of Awkward arrays callable in expressions. Also a decorator.

    It gets some of a file's rows at a time and returns one value or list for each. Its code, and
    the values and helper functions that the code refers to, go into the fingerprints of parts.
    """
    if function is None:
        return functools.partial(register, name=name)
    name = name or getattr(function, "__name__", "")
    if not name.isidentifier() or name in BUILT_IN:
        raise UsageError(f"A function cannot be registered as '{name}'. Pass another with name=.")
    REGISTERED[name] = function
    return function


@dataclass(frozen=True)
class Snapshot:
    """A registered function as it is now. Workers get this code, never their own copy of a module."""

    digest: str
    pickled: bytes

    @classmethod
    def of(cls, name: str) -> "Snapshot":
        reach = Reach()
        try:
            description = reach.describe(REGISTERED[name])
            return cls(fingerprint(description), pickled(REGISTERED[name], reach.modules))
        except (pickle.PicklingError, TypeError) as error:
            raise PipelineError(
                f"the function '{name}' refers to something that cannot be sent to workers ({error}). "
                "Create that object inside the function."
            ) from None

    def load(self) -> Callable[..., Any]:
        return _loaded(self.pickled)


_loaded = functools.lru_cache(maxsize=64)(pickle.loads)


def pickled(function: Callable[..., Any], modules: set[types.ModuleType]) -> bytes:
    import cloudpickle

    with contextlib.ExitStack() as stack:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(function)


def _is_installed(module_name: str | None) -> bool:
    """Whether a module is a library, as opposed to code that the user edits."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None)
    is_ours = module.__name__.partition(".")[0] == "dcdask"
    return file is None or "-packages" in file or file.startswith(sysconfig.get_path("stdlib")) or is_ours


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


class Reach:
    """Describes all that a function's result can depend on, leaving out file names and line numbers."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.modules: set[types.ModuleType] = set()

    def describe(self, thing: Any, names: tuple[str, ...] = ()) -> Any:
        match thing:
            case None | bool() | int() | float() | str() | bytes():
                return repr(thing)
            case list() | tuple():
                return [self.describe(item, names) for item in thing]
            case set() | frozenset():
                return sorted(repr(self.describe(item)) for item in thing)
            case dict():
                return self.describe(list(thing.items()), names)
            case types.CodeType():
                return self.describe([thing.co_code, thing.co_consts, thing.co_names, thing.co_argcount])
            case functools.partial():
                return self.describe([thing.func, thing.args, thing.keywords])
            case types.MethodType():
                return self.describe([thing.__func__, thing.__self__])
            case property():
                return self.describe(thing.fget)
            case types.ModuleType() if _is_installed(thing.__name__):
                return thing.__name__
            case types.ModuleType():
                self._note(thing.__name__)
                members = [(name, vars(thing)[name]) for name in names if name in vars(thing)]
                return self.describe(members, tuple(name for name in names if name not in dict(members)))
            case _ if callable(thing) and hasattr(thing, "__wrapped__") and not _is_own_function(thing):
                return self.describe(thing.__wrapped__)  # Numba, functools.cache, staticmethod
            case types.FunctionType() | type() if _is_installed(thing.__module__):
                return f"{thing.__module__}.{thing.__qualname__}"
        return self._describe_once(thing)

    def _describe_once(self, thing: Any) -> Any:
        if id(thing) in self.seen:
            return "again"
        self.seen.add(id(thing))
        if isinstance(thing, types.FunctionType):
            self._note(thing.__module__)
            names = tuple(dict.fromkeys(name for code in _codes(thing.__code__) for name in code.co_names))
            used = {name: thing.__globals__[name] for name in names if name in thing.__globals__}
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            return self.describe([thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, used], names)
        if isinstance(thing, type):
            self._note(thing.__module__)
            own = {k: v for k, v in vars(thing).items() if not k.startswith("_") or _is_own_function(v)}
            return self.describe([thing.__bases__, own])
        if not _is_installed(type(thing).__module__) and hasattr(thing, "__dict__"):
            return self.describe([type(thing), vars(thing)])
        return self.opaque(thing)

    def opaque(self, thing: Any) -> Any:
        """Describes an object of a library."""
        return digest(pickled(thing, set()))

    def _note(self, module_name: str) -> None:
        if module_name in sys.modules:
            self.modules.add(sys.modules[module_name])


def _is_own_function(thing: Any) -> bool:
    return isinstance(thing, types.FunctionType) and not _is_installed(thing.__globals__.get("__name__"))
