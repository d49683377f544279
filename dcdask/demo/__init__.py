"""The demo: made-up jets, converted and trained on."""

from dcdask.demo.jets import write_files

__all__ = ["write_files"]
