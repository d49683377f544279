"""Trying a read again while its failure may pass."""

import errno
from collections.abc import Callable
from typing import TypeVar

from dcdask import limits

T = TypeVar("T")
_PASSING = {
    errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH,
    errno.ENOTCONN,
}  # fmt: skip


def is_transient(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, is of a kind that networks and shared disks recover from."""
    if error is None:
        return False
    passing = isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) in _PASSING
    return passing or is_transient(error.__cause__)


def retried(read: Callable[[], T]) -> T:
    """Call `read`, again after each transient error, for `limits.retry_seconds()` at most."""
    try:
        return read()
    except Exception as error:
        if not is_transient(error):
            raise
    import stamina

    patient = stamina.retry(on=is_transient, attempts=None, timeout=limits.retry_seconds(), wait_jitter=0.1)
    return patient(lambda: read())()
