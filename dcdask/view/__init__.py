"""Views: a schema, a table of blocks and statistics. Every way to choose rows gives the same class."""

from dcdask.view.blocks import Blocks
from dcdask.view.slabs import Slab, Step
from dcdask.view.view import View

__all__ = ["Blocks", "Slab", "Step", "View"]
