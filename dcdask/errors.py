"""What dcdask raises. Every message names the place, the cause and a next step."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path


class DcdaskError(Exception):
    """Base class. The command line prints the message and exits with `exit_status`."""

    exit_status = 1


class UsageError(DcdaskError, ValueError):
    """The call asks for something that cannot be done."""

    exit_status = 2


class PipelineError(UsageError):
    """A pipeline, or one of its expressions, is wrong."""


class UnknownNameError(UsageError, KeyError):
    """A split, column or other name does not exist."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class DataError(DcdaskError):
    """A source file cannot be read, or holds values that the pipeline cannot take."""


class StoreError(DcdaskError):
    """A store cannot be read or written."""


class DamagedStoreError(StoreError):
    """A file of a store is missing, or is not what was written."""


class RunError(DcdaskError):
    """The cluster failed, or a conversion could not finish."""


class DcdaskWarning(UserWarning):
    """Something in the data deserves a look."""


def warn(message: str) -> None:
    warnings.warn(message, DcdaskWarning, stacklevel=3)


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, shortened if there are many."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def printable(text: object) -> str:
    """With control characters spelt out: names from a file or a store must not steer a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(text))


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else the valid names."""
    by_case = {other.lower(): other for other in known}
    if near := difflib.get_close_matches(name.lower(), by_case, n=1):
        return f"Did you mean '{by_case[near[0]]}'?"
    return f"Choose from: {listing(by_case.values())}." if by_case else "There are none."


def read_text(path: Path, what: str, most: int = -1) -> str:
    """Up to `most` characters of a file that the user named, or an error that says what it was to be."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(most)
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(
            f"{path} is not UTF-8 text, so it cannot be the {what}. Name that, or save it as UTF-8."
        ) from None
