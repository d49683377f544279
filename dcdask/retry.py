"""Trying a read again while its failure may pass."""

import errno
import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from dcdask import limits

T = TypeVar("T")
_PASSING = {
    errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH,
    errno.ENOTCONN,
}  # fmt: skip
logging.getLogger("stamina").addHandler(logging.NullHandler())  # or each retry prints a line that says nothing


class LastingOutageError(ConnectionError):
    """A failure that has been waited out in vain already."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def is_transient(error: BaseException) -> bool:
    """Whether the error, or one that caused it, is of a kind that networks and shared disks recover from."""
    return any(
        isinstance(each, ConnectionError | TimeoutError) or getattr(each, "errno", None) in _PASSING
        for each in _causes(error)
    )


def _may_pass(error: BaseException) -> bool:
    return is_transient(error) and not any(isinstance(each, LastingOutageError) for each in _causes(error))


def retried(read: Callable[[], T]) -> T:
    """Call `read`, again after each transient error, for `limits.retry_seconds()`. The pauses double, up to 5 s."""
    try:
        return read()
    except Exception as error:
        if not _may_pass(error):
            raise
    import stamina

    patient = stamina.retry(on=_may_pass, attempts=None, timeout=limits.retry_seconds(), wait_jitter=0.1)
    return patient(lambda: read())()
