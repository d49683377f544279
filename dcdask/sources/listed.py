"""A source's path, with what the list of files says about it."""

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel

from dcdask.errors import DamagedStoreError, DataError
from dcdask.hashing import fingerprint
from dcdask.pipeline.source import Constant
from dcdask.sources import access

_MEMBERS_BYTES = 256_000_000


class Listed(str):
    """The path of a file; or the name of a pack of small files, or of data in memory. It passes for any path.

    A version keeps all of this but `place` and `data`, so that the source can be converted again without its list.
    """

    __slots__ = ("companions", "data", "members", "notes", "place", "values")
    values: Mapping[str, Constant]  # columns, such as a class that a folder gives
    companions: Mapping[str, str | None]  # further files by their role; None for one that should be there
    notes: Mapping[str, Any]  # for the format's reader
    members: Sequence["Listed"]  # of a pack: one for each entry
    place: str  # the line of a list that names it
    data: Any

    def __new__(cls, path: str, **details: Any) -> Self:
        self = super().__new__(cls, path)
        for name, default in _DEFAULTS.items():
            setattr(self, name, details[name] if name in details else getattr(path, name, default))
        return self

    @classmethod
    def of(cls, path: str, survey: Mapping[str, Any] | None = None) -> "Listed":
        """`path` itself if it is listed, else with what a version kept of it."""
        if isinstance(path, Listed):
            return path
        kept = dict((survey or {}).get("listed", {}))
        if "members" in kept:
            kept["members"] = [cls(name, **vars(details)) for name, details in _unpacked(path, kept["members"])]
        return cls(path, **kept)

    @classmethod
    def pack(cls, members: Sequence["Listed"]) -> Self:
        rest = f" and {len(members) - 1:,} more" if len(members) > 1 else ""
        return cls(members[0].name + rest, members=members)

    @property
    def name(self) -> str:
        """The path as stores and messages show it, as plain text."""
        return access.redacted(str(self))

    @property
    def in_memory(self) -> bool:
        return "memory" in self.notes

    @property
    def files(self) -> list[str]:
        """Every file that is read for it."""
        if self.members or self.in_memory:
            return [file for member in self.members for file in member.files]
        return [str(self), *filter(None, self.companions.values())]

    def with_values(self, values: Mapping[str, Constant]) -> "Listed":
        return Listed(self, values={**self.values, **values})

    def with_defaults(self, values: Mapping[str, Constant]) -> "Listed":
        return Listed(self, values={**values, **self.values}) if values else self

    def kept(self) -> dict[str, Any]:
        """The entry for its survey. Compressed, a member takes about ten bytes of the manifest."""
        companions = {role: path and access.redacted(path) for role, path in self.companions.items()}
        own: dict[str, Any] = {"values": self.values, "companions": companions, "notes": self.notes}
        if self.members:
            lines = json.dumps([(member.name, member.kept().get("listed", {})) for member in self.members])
            own["members"] = base64.b64encode(zlib.compress(lines.encode())).decode()
        return {"listed": details} if (details := {key: value for key, value in own.items() if value}) else {}

    def stamp(self) -> list[Any]:
        """The size, and whatever else changes when one of its files is written to."""
        if self.in_memory:
            return [0, self.notes["memory"]]
        if not (self.members or self.companions):
            return access.stamp(self)
        stamps = list(map(_stamp_if_there, self.files))
        about = [(list(each.companions), each.notes) for each in self.members or [self]]
        return [sum(stamp[0] or 0 for stamp in stamps if stamp), fingerprint(stamps, about)]


_DEFAULTS: dict[str, Any] = {"values": {}, "companions": {}, "notes": {}, "members": (), "place": "", "data": None}


class _Member(BaseModel, extra="forbid", defer_build=True):
    values: dict[str, Constant] = {}
    companions: dict[str, str | None] = {}
    notes: dict[str, Any] = {}


def _unpacked(path: str, members: str) -> list[tuple[str, _Member]]:
    try:
        lines = json.loads(zlib.decompressobj().decompress(base64.b64decode(members), _MEMBERS_BYTES))
        return [(str(name), _Member.model_validate(details)) for name, details in lines]
    except (zlib.error, ValueError, TypeError, RecursionError):
        raise DamagedStoreError(
            f"The store's entry for {path} is not as dcdask writes it. Restore its manifest from a copy."
        ) from None


def _stamp_if_there(path: str) -> list[Any] | None:
    """Reading the file reports that it is missing, along with the others that are."""
    try:
        return access.stamp(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


class BadMembersError(DataError):
    """Some files of a pack cannot be converted. `causes` has a whole message for each, by its name."""

    def __init__(self, causes: Mapping[str, str]) -> None:
        super().__init__(causes)
        self.causes = causes

    def __str__(self) -> str:
        lines = list(self.causes.values())
        return "\n".join([*lines[:10], *[f"... and {len(lines) - 10:,} more."] * (len(lines) > 10)])
