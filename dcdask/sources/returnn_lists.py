"""The side files of RETURNN's data sets: lists of tags, lengths in JSON, and cluster maps in XML."""

import gzip
import json
import os
import zlib
from collections import Counter
from pathlib import Path
from typing import Any
from xml.parsers import expat

from dcdask.errors import DataError, UsageError, listing, suggest
from dcdask.unpickle import unpickle

FILE_BYTES = 2**30  # after decompression
Location = str | os.PathLike[str]


def _content(path: Location, what: str) -> bytes:
    try:
        with (gzip.open if _endings(path)[-1:] == [".gz"] else open)(Path(path).expanduser(), "rb") as file:
            data = file.read(FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read the {what} {path}: {cause}. Check the path and the file.") from None
    if len(data) > FILE_BYTES:
        raise DataError(f"The {what} {path} holds more than {FILE_BYTES:,} bytes. Split it.")
    if not data.strip():
        raise DataError(f"The {what} {path} is empty. Check what wrote it.")
    return data


def _endings(path: Location) -> list[str]:
    return [ending.lower() for ending in Path(path).suffixes]


def read_tags(path: Location, name: str | None = None) -> list[str]:
    """The tags in a text file with one a line, or in a pickle (.pkl), either of which may be gzipped (.gz).

    `name` picks a list from a pickled `{data set: [tags]}`. No code from the file is run.
    """
    data = _content(path, "list of tags")
    if not {".pkl", ".pickle"} & set(_endings(path)[-2:]):
        try:
            return [tag for line in data.decode("utf-8-sig").replace("\r", "\n").split("\n") if (tag := line.strip())]
        except UnicodeDecodeError:
            raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8; or, if it is a pickle, as .pkl.") from None
    tags = unpickle(data, os.fspath(path))
    if isinstance(tags, dict):
        if name is None and len(tags) != 1:
            raise UsageError(f"{path} holds a list for each of: {listing(tags)}. Pick one: read_tags(path, NAME).")
        if name is not None and name not in tags:
            raise UsageError(f"{path} has no list for '{name}'. {suggest(name, map(str, tags))}")
        tags = next(iter(tags.values())) if name is None else tags[name]
    if not isinstance(tags, list | tuple) or not all(isinstance(tag, str) for tag in tags):
        raise DataError(f"{path} holds no list of strings. Give a pickled list of tags, or {{data set: [tags]}}.")
    return list(tags)


def read_lengths(path: Location) -> Any:
    """A DataFrame of `seq_tag` and `KEY_length` for each key, from JSON of the form `{tag: {key: length}}`."""
    import pandas as pd

    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise DataError(f"{path} gives '{repeated}' more than once. Keep one.")
        return found

    form = 'Lengths have the form {"tag": {"data": 120, "classes": 7}, ...}.'
    data = _content(path, "file of lengths")
    try:
        lengths = json.loads(data, object_pairs_hook=unrepeated)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON ({error}). {form}") from None
    if not isinstance(lengths, dict) or not all(isinstance(own, dict) for own in lengths.values()):
        raise DataError(f"{path} does not hold a mapping for each tag. {form}")
    keys = dict.fromkeys(next(iter(lengths.values()), ())).keys()
    for tag, own in lengths.items():
        if odd := sorted(own.keys() ^ keys):
            raise DataError(
                f"{path}: '{tag}' and the first tag differ in having {listing(odd)}. Give all the same keys."
            )
        if not all(type(length) in (int, float) and 0 <= length < 2**53 and not length % 1 for length in own.values()):
            raise DataError(f"{path}: the lengths of '{tag}' are not all whole numbers from 0. {form}")
    columns = {f"{key}_length": [int(own[key]) for own in lengths.values()] for key in keys}
    return pd.DataFrame({"seq_tag": list(lengths), **columns})


def read_cluster_map(path: Location) -> Any:
    """A DataFrame of `seq_tag` and `cluster_idx`, from XML with `<map-item key="TAG" value="0"/>` elements."""
    import pandas as pd

    parser, items = expat.ParserCreate(), []
    roots: list[str] = []

    def refuse(cause: str) -> None:
        raise DataError(f"{path}, line {parser.CurrentLineNumber}: {cause}")

    def element(name: str, attributes: dict[str, str]) -> None:
        value = attributes.get("value", "").strip()
        if not roots:
            roots.append(name)
            if name.lower() not in ("coprus-key-map", "corpus-key-map"):
                refuse(f"it starts with <{name}>, and a cluster map with <coprus-key-map>. Check the path.")
        elif name.lower() != "map-item" or "key" not in attributes or not (value.isdecimal() and len(value) < 10):
            refuse('expected <map-item key="TAG" value="NUMBER"/>, with a whole number from 0. Correct the line.')
        else:
            items.append((attributes["key"], int(value)))

    parser.StartElementHandler = element
    parser.EntityDeclHandler = lambda *_: refuse(
        "it declares an entity, which a cluster map has no use for. Remove it."
    )
    data = _content(path, "cluster map")
    try:
        parser.Parse(data.lstrip(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise DataError(f"{path} is not well-formed XML ({error}). Correct it; write & in a tag as &amp;.") from None
    return pd.DataFrame(items, columns=["seq_tag", "cluster_idx"]).astype({"cluster_idx": "int32"})
