"""Expressions in Python's syntax, parsed into trees and evaluated on flat NumPy buffers."""

from dcdask.expressions.evaluate import Program, Scope
from dcdask.expressions.parse import column_name, parse, quoted
from dcdask.expressions.registry import register

__all__ = ["Program", "Scope", "column_name", "parse", "quoted", "register"]
