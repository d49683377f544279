"""What a format provides, and the list of formats."""

import contextlib
import hashlib
import io
import pkgutil
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import BinaryIO, ClassVar, NamedTuple

from dcdask.columns import Column
from dcdask.errors import DataError, DcdaskError, PipelineError, suggest
from dcdask.hashing import fingerprint
from dcdask.pipeline.source import Source
from dcdask.retry import is_transient
from dcdask.sources import access
from dcdask.sources.listed import BadMembersError, Listed


class Format(NamedTuple):
    """`finder(path, source)` lists what a path stands for, or gives None where the usual rules hold."""

    table: str
    endings: tuple[str, ...] = ()  # of the files that it reads
    finder: str | None = None
    by_name: bool = True  # whether such an ending alone chooses it
    packed: bool = False  # whether its files are so small that many go in a part

    def table_class(self) -> type["Table"]:
        return pkgutil.resolve_name(f"dcdask.sources.{self.table}")

    def find(self, path: str, source: Source) -> list[Listed] | None:
        return pkgutil.resolve_name(f"dcdask.sources.{self.finder}")(path, source) if self.finder else None


_TEXT = tuple(kind + packing for kind in (".csv", ".tsv") for packing in ("", ".gz", ".bz2", ".xz", ".zip"))
_HDF5 = (".h5", ".hdf5", ".hdf")
FORMATS = {
    "root": Format("root:RootTable", (".root",)),
    "parquet": Format("parquet:ParquetTable", (".parquet", ".parq", ".pq")),
    "csv": Format("delimited:CsvTable", _TEXT),
    "hdf5": Format("hdf5:Hdf5Table", _HDF5),
    "returnn_hdf": Format("returnn:ReturnnTable", _HDF5, by_name=False),
    "npy": Format("npy:NpyTable", (".npy", ".npz"), "npy:with_sidecar"),
    "segments": Format("recordings:SegmentsTable", _TEXT, "file_lists:find", by_name=False),
    "recording": Format("recordings:RecordingTable", _TEXT, "file_lists:find", by_name=False),
    "images": Format("images:ImageTable", (), "image_layouts:find", by_name=False, packed=True),
    "mnist": Format("mnist:MnistTable", (), "mnist:find", by_name=False),
    "cifar": Format("cifar:CifarTable", (), "cifar:find", by_name=False),
}
_IN_MEMORY = Format("memory:MemoryTable")


class Table(ABC):
    """An open source file: named columns with one value for each entry."""

    keys: ClassVar[tuple[str, ...]] = ()  # the keys of `source` that are this format's own
    provenance: ClassVar[tuple[str, ...]] = ()  # which of source_id and source_entry `read` gives
    entries: int
    names: Collection[str]
    revision = ""  # changes with an edit in place that `identity` would not show

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        """`file` is empty for a pack, and for data in memory."""
        self.file, self.path = file, Listed.of(path)

    @classmethod
    def dialect(cls, file: BinaryIO) -> str | None:
        """A more particular format that the content shows."""
        return None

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

    def announce(self, names: Collection[str], start: int, stop: int) -> None:  # noqa: B027
        """These entries of these columns will be read next: a file on a network may fetch them together."""

    def identity(self) -> str:
        """Names the content of the file and its companions."""
        own, *others = map(content_digest, self.path.files)
        return "sha256:" + (fingerprint(own, others) if others else own)

    def codings(self, names: Collection[str]) -> dict[str, str]:
        """For those of these columns whose numbers stand for the entries of a vocabulary: its digest."""
        return {}

    def total(self, path: str) -> float | None:
        """The sum of `table/column` in another table of the file, or None if there is no such table."""
        return None


def plain_name(name: str) -> str:
    """Without what the eye cannot tell in a column's name: spaces around it, and its Unicode form."""
    return unicodedata.normalize("NFKC", name).strip()


def content_digest(path: str) -> str:
    with access.open_file(path) as file:
        digest = hashlib.sha256()
        while block := file.read(2**20):
            digest.update(block)
        return digest.hexdigest()[:32]


def format_of(path: str, source: Source) -> str:
    if source.format is not None:
        if source.format.lower() not in FORMATS:
            raise PipelineError(f"source.format: unknown format '{source.format}'. {suggest(source.format, FORMATS)}")
        return source.format.lower()
    if name := format_by_name(path):
        return name
    raise DataError(f"its name does not show its format. Set `source.format` to one of: {', '.join(FORMATS)}.")


def format_by_name(path: str) -> str | None:
    return next((name for name, kind in FORMATS.items() if kind.by_name and has_ending(path, kind.endings)), None)


def has_ending(path: str, endings: tuple[str, ...]) -> bool:
    name = access.redacted(path).lower()
    return name.endswith(endings) or name.rstrip("0123456789").removesuffix(".").endswith(endings)  # grids add .1, .2


@contextlib.contextmanager
def open_table(path: str, source: Source) -> Iterator[Table]:
    path = Listed.of(path)
    with reading():
        reader = (_IN_MEMORY if path.in_memory else FORMATS[format_of(path, source)]).table_class()
        file = io.BytesIO() if path.in_memory or path.members else access.open_file(path)
    with file:
        with reading():
            if not source.format and (dialect := reader.dialect(file)):
                reader = FORMATS[dialect].table_class()
            table = reader(file, path, source)
        yield table


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Put the place before a DataError's message. That of a pack names its members already."""
    try:
        yield
    except BadMembersError:
        raise
    except DataError as error:
        raise DataError(f"{place}: {error}") from error.__cause__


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
