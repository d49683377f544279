"""What a format provides, and the list of formats."""

import contextlib
import hashlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import BinaryIO, ClassVar

from dcdask.columns import Column
from dcdask.errors import DataError, DcdaskError, PipelineError, suggest
from dcdask.pipeline.source import Source
from dcdask.retry import is_transient
from dcdask.sources import access

# name: (class, endings of file names)
FORMATS = {
    "root": ("dcdask.sources.root.RootTable", (".root",)),
    "parquet": ("dcdask.sources.parquet.ParquetTable", (".parquet", ".parq", ".pq")),
}


class Table(ABC):
    """An open source file: named columns with one value for each entry."""

    keys: ClassVar[tuple[str, ...]] = ()  # the keys of `source` that are this format's own
    entries: int
    names: Collection[str]

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        self.file, self.path = file, path

    @abstractmethod
    def read(self, name: str, start: int, stop: int) -> Column:
        """A range of one column. An empty range gives its type."""

    @abstractmethod
    def nbytes(self, name: str) -> int:
        """About how large the whole column is in memory."""

    def boundaries(self, names: Collection[str]) -> list[int]:
        """The entries at which these columns are cheapest to cut."""
        return [0, self.entries]

    def can_seek(self, entry: int) -> bool:
        """Whether reading from `entry` is much quicker than reading up to it."""
        return True

    def identity(self) -> str:
        """Names the file's content."""
        self.file.seek(0)
        return "sha256:" + hashlib.file_digest(self.file, "sha256").hexdigest()[:32]  # type: ignore[arg-type]

    def total(self, path: str) -> float | None:
        """The sum of `table/column` in another table of the file, or None if there is no such table."""
        return None


def format_of(path: str, source: Source) -> str:
    if source.format is not None:
        if source.format.lower() not in FORMATS:
            raise PipelineError(f"source.format: unknown format '{source.format}'. {suggest(source.format, FORMATS)}")
        return source.format.lower()
    if name := format_by_name(path):
        return name
    raise DataError(f"its name does not show its format. Set `source.format` to one of: {', '.join(FORMATS)}.")


def format_by_name(path: str) -> str | None:
    name = access.redacted(path).lower().rstrip("0123456789").removesuffix(".")  # grid sites add .1, .2
    return next((key for key, (_, endings) in FORMATS.items() if name.endswith(endings)), None)


@contextlib.contextmanager
def open_table(path: str, source: Source) -> Iterator[Table]:
    with reading():
        module, _, name = FORMATS[format_of(path, source)][0].rpartition(".")
        file = access.open_file(path)
    with file:
        with reading():
            table = getattr(importlib.import_module(module), name)(file, path, source)
        yield table


@contextlib.contextmanager
def reading(column: str | None = None) -> Iterator[None]:
    """Turn whatever a format's library raises into a DataError. The caller adds the file's name."""
    try:
        yield
    except (DcdaskError, MemoryError, ImportError):
        raise
    except FileNotFoundError:
        raise DataError("there is no such file. Check the path.") from None
    except Exception as error:
        what = "it" if column is None else f"its column '{column}'"
        detail = getattr(error, "strerror", None) or " ".join(str(error).split())[:200] or type(error).__name__
        if is_transient(error) or isinstance(error, PermissionError):
            raise DataError(f"{what} cannot be read ({access.scrubbed(detail)}). Check the access to it.") from error
        raise DataError(
            f"{what} cannot be read ({access.scrubbed(detail)}). The file is damaged or incomplete: copy it again."
        ) from None
