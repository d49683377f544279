"""Digests that name things, and the row hash behind splits (docs/pipelines.md specifies it)."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray


def digest(data: bytes) -> str:
    """The first 128 bits of SHA-256, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:32]


def fingerprint(*things: object) -> str:
    """The digest of JSON-like values. The order of a dict's keys counts."""
    return digest(json.dumps(things).encode())


def text_word(text: str) -> int:
    """The first eight bytes of the text's SHA-256, as a big-endian number."""
    return int(digest(text.encode(errors="surrogateescape"))[:16], 16)


def row_hash(keys: Iterable[NDArray[Any]], seed: int) -> NDArray[np.uint64]:
    """Hash each row's key columns. Equal numbers hash alike, whatever their type."""
    state = mix(np.array([seed % 2**64], np.uint64))
    for key in keys:
        state = mix(state ^ _words(key))
    return state


def unit_interval(hashes: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Spread hashes over [0, 1)."""
    return (hashes >> np.uint64(11)) / 2.0**53


def _words(key: NDArray[Any]) -> NDArray[np.uint64]:
    if key.dtype == object:
        words = {text: text_word(text) for text in set(key)}
        return np.fromiter(map(words.__getitem__, key), np.uint64, len(key))
    if key.dtype.kind != "f":
        return key.astype(np.uint64)
    wide = np.where(np.isnan(key), np.nan, key.astype(np.float64))
    whole = (wide == np.floor(wide)) & (np.abs(wide) < 2.0**63)
    return np.where(whole, np.where(whole, wide, 0).astype(np.int64).view(np.uint64), wide.view(np.uint64))


def mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One step of SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
