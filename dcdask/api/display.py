"""Looking at a collection."""

from dcdask.api.base import Facade
from dcdask.stats import Weighter


class Display(Facade):
    @property
    def weighter(self) -> Weighter | None:
        """`keep[name]` and `counts[name]` for each class, `bins` and `factor`. None without `weights`."""
        return self.view.stats.weighter
