"""Libraries that only some features need."""

import importlib
from typing import Any

from dcdask.errors import UsageError

_IF_BROKEN = {"keras": "Keras needs jax, torch or tensorflow: install one, and name it in KERAS_BACKEND."}


def require(module: str, extra: str) -> Any:
    """Import a module, or say which extra brings it."""
    library = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name in (library, module):
            raise UsageError(
                f"This needs {library}, which is not installed. In dcdask's checkout, run: pip install '.[{extra}]'"
            ) from None
        advice = _IF_BROKEN.get(library, "Install it again.")
        raise UsageError(f"{library} is installed, but cannot be imported ({error}). {advice}") from error
