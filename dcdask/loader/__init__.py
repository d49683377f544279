"""From a view to batches: `order` and `cut` choose rows by arithmetic, and the rest reads and assembles them."""

from dcdask.loader.assemble import Assembler, Batch
from dcdask.loader.loader import Loader
from dcdask.loader.options import LoaderOptions
from dcdask.loader.prepare import Preparer

__all__ = ["Assembler", "Batch", "Loader", "LoaderOptions", "Preparer"]
