"""Amounts of bytes, as users write and read them."""

from dcdask.errors import UsageError


def parse_bytes(amount: int | float | str, what: str) -> int:
    from dask.utils import parse_bytes

    try:
        nbytes = parse_bytes(amount if isinstance(amount, str) else float(amount))
    except (ValueError, TypeError, OverflowError):
        nbytes = 0
    if nbytes <= 0:
        raise UsageError(f'{what} is {amount!r}. Give an amount such as "500MB" or "2GB".')
    return nbytes


def format_bytes(nbytes: float) -> str:
    from rich.filesize import decimal

    return decimal(int(nbytes))
