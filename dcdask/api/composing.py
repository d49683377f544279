"""Collections made of other collections, or of pieces of rows."""

from dcdask.api.base import Facade


class Composing(Facade):
    pass
