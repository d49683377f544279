"""Moments, quantiles and the weighter: mergeable over rows, and frozen into each version."""

from dcdask.stats.statistics import Stats
from dcdask.stats.tally import Tallier, Tally
from dcdask.stats.weighter import Weighter

__all__ = ["Stats", "Tallier", "Tally", "Weighter"]
