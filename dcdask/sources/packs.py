"""Packs: runs of small files that are converted as one source, so that they share a part."""

from collections.abc import Sequence

from dcdask.pipeline.source import Source
from dcdask.sources.listed import Listed
from dcdask.sources.table import FORMATS, format_of

PACK_FILES = 5_000  # at most: a few seconds of work, and little to do again when one of them changes
_PACK_PIXELS = 16_000_000


def is_packed(source: Source) -> bool:
    return bool(source.format) and FORMATS[format_of("", source)].packed


def packed(files: Sequence[Listed], source: Source) -> list[Listed]:
    """Packs of about equal size, for a format that has them."""
    if not (files and is_packed(source)) or files[0].in_memory:
        return list(files)
    height, width = source.resize or (128, 128)
    count = -(-len(files) // min(PACK_FILES, max(_PACK_PIXELS // (height * width), 1)))
    return [Listed.pack(files[len(files) * n // count : len(files) * (n + 1) // count]) for n in range(count)]


def repacked(
    files: Sequence[Listed], source: Source, standing: Sequence[tuple[Sequence[Listed], str]]
) -> list[tuple[Listed, str]]:
    """The packs that stand, each with its former name; then the files that are in none of them."""
    taken = {member.name for members, _ in standing for member in members}
    new = packed([file for file in files if file.name not in taken], source)
    return [*((Listed.pack(members), name) for members, name in standing), *((each, each.name) for each in new)]
