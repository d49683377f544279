"""The compiled loops that match keys. Importing this module imports Numba, so callers do it when they need one."""

import numpy as np
from numba.extending import register_jitable

from dcdask.columns import Array
from dcdask.hashing import mix
from dcdask.kernels import kernel

_mix = register_jitable(mix)


@kernel()
def hash_texts(data: Array, offsets: Array, hashes: Array) -> None:
    """Two SplitMix64 chains over each string's length and bytes, into `hashes`, which is (strings, 2)."""
    for row in range(len(hashes)):
        start, stop = offsets[row], offsets[row + 1]
        first, second = _mix(np.uint64(2 * (stop - start))), _mix(np.uint64(2 * (stop - start) + 1))
        for at in range(start, stop, 8):
            word = np.uint64(0)
            for byte in data[at : min(at + 8, stop)]:
                word = word << np.uint64(8) | np.uint64(byte)
            first, second = _mix(first ^ word), _mix(second + word)
        hashes[row, 0], hashes[row, 1] = first, second


@kernel()
def probe(held: Array, factors: Array, slots: Array, insert: int, wanted: Array, found: Array) -> None:
    """Look each line of `wanted` up in `slots`, a table of line numbers of `held` in which -1 is free.

    Its length is a power of two. With `insert`, `wanted` is `held`, and each line that is not found is added.
    """
    last = len(slots) - 1
    for line in range(len(wanted)):  # a loop of its own, so that the next one waits for several lines at once
        found[line] = (wanted[line, 0] * factors[0] + wanted[line, 1] * factors[1]) >> factors[2]
    for line in range(len(wanted)):
        slot = found[line]
        while slots[slot] >= 0 and (held[slots[slot], 0] != wanted[line, 0] or held[slots[slot], 1] != wanted[line, 1]):
            slot = (slot + 1) & last
        if insert and slots[slot] < 0:
            slots[slot] = line
        found[line] = slots[slot]
