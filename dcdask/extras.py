"""Libraries that only some features need."""

import importlib
from typing import Any

from dcdask.errors import UsageError


def require(module: str, extra: str) -> Any:
    """Import a module, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This needs {error.name}, which is not installed. In dcdask's checkout, run: pip install '.[{extra}]'"
        ) from None
