"""What every part of the collection's facade builds on."""

from typing import TYPE_CHECKING, Self

from dcdask.view import View

if TYPE_CHECKING:
    from dcdask.conversion.run import Run


class Facade:
    """`store` and `version` name what was opened; `run` is what `convert` did, if it made this collection."""

    def __init__(self, view: View, store: str, version: int, run: "Run | None" = None) -> None:
        self.view, self.store, self.version, self.run = view, store, version, run

    def _of(self, view: View) -> Self:
        return type(self)(view, self.store, self.version)
