"""The compiled loop of the readers. Importing Numba takes a while, so this is imported on first use."""

from dcdask.columns import Array
from dcdask.kernels import kernel


@kernel()
def join_bytes(planes: Array, out: Array) -> None:
    """Make unsigned integers of their bytes: `planes[0]` holds the lowest of each, and so on."""
    out[:] = 0
    for place in range(len(planes)):
        plane, shift = planes[place], 8 * place
        for i in range(len(out)):
            out[i] |= out.dtype.type(plane[i]) << out.dtype.type(shift)
