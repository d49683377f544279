"""dcdask: from lists of files to training batches.

dc = dcdask.convert("pipeline.yaml", "files.txt", "jets.zarr")
for batch in dc["train"].batches(512, shuffle=True):
    ...
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcdask.api.collection import DataCollection as DataCollection
    from dcdask.api.collection import open as open
    from dcdask.api.converting import convert as convert
    from dcdask.api.converting import plan as plan
    from dcdask.pipeline import Pipeline as Pipeline

# Each name is loaded when first used, so that `import dcdask` and the command line start at once.
_MODULES = {
    "api.collection": ["DataCollection", "open"],
    "api.converting": ["convert", "plan"],
    "api.summary": ["info"],
    "api.composing": ["mix"],
    "api.serving": ["predict", "export"],
    "serving.preprocess": ["Preprocessor"],
    "api.upkeep": ["validate", "log", "tag", "diff", "remove", "gc"],
    "api.starting": ["inspect", "init", "check"],
    "api.importing": ["import_config"],
    "api.farm": ["cluster", "status", "submit"],
    "api.display": ["watch"],
    "sources.returnn_lists": ["read_tags", "read_lengths", "read_cluster_map"],
    "sources.returnn": ["read_vocabularies"],
    "pipeline": ["Pipeline", "load_pipeline"],
    "expressions": ["register"],
    "errors": [
        "DcdaskError",
        "UsageError",
        "PipelineError",
        "DataError",
        "StoreError",
        "DamagedStoreError",
        "RunError",
        "DcdaskWarning",
    ],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = [*_HOMES, "transforms"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("dcdask")
    if name == "transforms":
        return importlib.import_module("dcdask.transforms")
    if name not in _HOMES:
        raise AttributeError(f"module 'dcdask' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dcdask.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
