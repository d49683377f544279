"""From a collection to a model in production."""

from dcdask.api.base import Facade


class Serving(Facade):
    pass
