"""Amounts of bytes, as users write and read them."""

import re

from dcdask.errors import UsageError

# dask.utils.parse_bytes does this too, but importing Dask would delay every first batch.
_AMOUNT = re.compile(r"(\d*\.?\d+(?:e\d\d?)?) *(?:([kmgtp])(i?))?b?")


def parse_bytes(amount: int | float | str, what: str) -> int:
    nbytes = 0
    if match := _AMOUNT.fullmatch(str(amount).strip().lower()):
        nbytes = int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgtp".index(match[2] or " "))
    if nbytes <= 0:
        raise UsageError(f'{what} is {amount!r}. Give an amount such as "500MB" or "2GB".')
    return nbytes


def format_bytes(nbytes: float) -> str:
    from rich.filesize import decimal

    return decimal(int(nbytes))
