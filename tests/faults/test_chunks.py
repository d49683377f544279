"""Forged chunks with right checksums, against the Blosc library that the loader calls by pointer."""

import random
import struct

import numpy as np
import pytest
from faults.forging import scrambled
from faults.scenes import SEED, slice_and_whole
from google_crc32c import value as crc32c
from numcodecs import blosc

from dcdask.store import chunks

VALUES = np.arange(4096, dtype="i4") // 7
WORDS = [0, 1, 3, 15, 16, 17, 32, 255, 4096, VALUES.nbytes - 1, VALUES.nbytes + 1, 2**29, 2**31 - 1, -1, -255, -(2**31)]
HONEST = [blosc.compress(VALUES, b"lz4", level, shuffle, 4096) for level, shuffle in [(1, 1), (1, 2), (1, 0), (0, 1)]]


def decoded(chunk, filling):
    """The values, or None for a refusal. The memory around them must stay as it is."""
    data = np.frombuffer(chunk + struct.pack("<I", crc32c(chunk)), np.uint8)
    table, room = np.array([[0, crc32c(chunk)], [len(data), 0]]), np.full((3, len(VALUES)), filling, "i4")
    run = data.ctypes.data, len(data), table.ctypes.data, len(VALUES), 0, len(VALUES)
    fault = chunks.decode([run], 1, room.itemsize, 0, chunks.copy_chunks, np.zeros(1, int), room[1:2].view(np.uint8))
    assert (room[::2] == filling).all()
    return None if fault else room[1]


def forged(rng):
    """Other bytes of the header, other sizes or offsets of blocks and streams, another payload, or another length."""
    chunk = bytearray(rng.choice(HONEST))
    for how in rng.choices(["byte", "word", "payload", "length"], k=rng.choice([1, 1, 2, 3])):
        if how == "byte":
            chunk[rng.randrange(1, 4)] = rng.choice([0, 1, 255, rng.randrange(32, 64), rng.randrange(256)])
        elif how == "word" and len(chunk) >= 40:
            struct.pack_into("<i", chunk, rng.choice([8, 8, *range(16, 40, 4)]), rng.choice(WORDS))
        elif how == "payload" and len(chunk) > 16:
            chunk[16:] = scrambled(chunk[16:], rng)
        else:
            chunk = (chunk + bytes(64))[: rng.choice([16, 20, 32, rng.randrange(16, len(chunk) + 64)])]
    struct.pack_into("<I", chunk, 12, len(chunk))
    return bytes(chunk)


@slice_and_whole
@pytest.mark.usefixtures("capped_memory")
def test_a_forged_chunk_is_refused_or_fills_just_its_own_memory(whole, tally):
    assert all(np.array_equal(decoded(chunk, 0), VALUES) for chunk in HONEST)
    for number in range(20_000 if whole else 200):
        chunk = forged(random.Random(f"{SEED} {number}"))
        values = decoded(chunk, 0)
        assert np.array_equal(values, decoded(chunk, -1)), f"{number} shows what the memory held before"
        tally["clear error" if values is None else "accepted"] += 1


@pytest.mark.parametrize("version", [2, 5])
@pytest.mark.parametrize("special", [0, 0x40], ids=["plugins", "uninitialised"])
def test_an_extended_header_of_blosc_2_is_refused(version, special):
    """It can name a codec or a filter to load, or ask for memory as it is."""
    head = struct.pack("<4B3I", version, 1, 0x25, 4, VALUES.nbytes, VALUES.nbytes, 32)
    assert decoded(head + bytes([35] * 7 + [0] * 8 + [special]), 0) is None
