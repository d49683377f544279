"""The compiled loop that fills batches. It lives apart because importing Numba takes a while."""

from dcdask.columns import Array
from dcdask.kernels import kernel


@kernel()
def fill(lengths: Array, limits: Array, batch: Array, starts: Array) -> None:
    """Mark in `starts`, which holds the marks that are forced, each row that does not fit the batch before it.

    `limits` bounds a batch's rows, padded elements and real elements; an empty row counts as one element.
    `batch` holds the rows, the longest length and the real elements of the open batch, before and after.
    """
    rows, longest, total = batch[0], batch[1], batch[2]
    for i in range(len(lengths)):
        length = max(lengths[i], 1)
        rows, longest, total = rows + 1, max(longest, length), total + length
        if starts[i] or rows == 1 or rows > limits[0] or rows * longest > limits[1] or total > limits[2]:
            starts[i] = True
            rows, longest, total = 1, length, length
    batch[0], batch[1], batch[2] = rows, longest, total
