"""ROOT files: TTree and RNTuple, through uproot."""

import functools
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, BinaryIO

import awkward as ak
import numpy as np
import uproot

from dcdask.arrays import from_awkward
from dcdask.collector import uncollected
from dcdask.columns import Column
from dcdask.errors import DataError, listing, suggest
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.baskets import NotPlainError, PlainBranch
from dcdask.sources.ntuple_pages import PlainField, take_over_pages
from dcdask.sources.table import Table

uproot.compression._decompress_ZLIB.library = "deflate"  # twice as fast; `ZLIB.library` applies only to writing
_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_NANOAOD = {"Events", "Runs", "LuminosityBlocks", "MetaData", "ParameterSets"}


class RootTable(Table):
    keys = ("tree",)

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        if file.read(4) != b"root":
            raise DataError("it is not a ROOT file. Check the list of files, or set `source.format`.")
        self._size = file.seek(0, os.SEEK_END)
        self._top = uproot.open(file, array_cache=None, use_threads=False)
        if self._size < self._top.file.fEND:
            raise DataError(f"it is truncated: {self._size:,} of {self._top.file.fEND:,} bytes. Copy it again.")
        self.tree = self._choose_tree(source.tree)
        key = self._top.key(self.tree)  # UPDATE mode keeps the UUID, and reuses space, so often the size too
        self.revision = f"{key.fDatime}:{key.fSeekKey}:{key.fNbytes}"
        with uncollected():  # each branch is dozens of objects
            self._columns = _columns_of(self._top[self.tree], file)
        self.entries, self.names = self._columns.entries, self._columns.members
        if not self.names:
            raise DataError(f"its tree '{self.tree}' has no branches. Leave the file out, or name another tree.")

    def _choose_tree(self, name: str | None) -> str:
        trees = _trees(self._top)
        if not trees:
            raise DataError("it holds no TTree or RNTuple. Leave the file out.")
        if name is not None:
            if name.strip("/").split(";")[0] not in trees:
                raise DataError(f"it has no tree '{name}'. {suggest(name, trees)}")
            return name.strip("/")
        if len(trees) > 1 and not ("Events" in trees and set(trees) <= _NANOAOD):
            raise DataError(f"it holds several trees: {listing(trees)}. Name one in `source.tree`.")
        return trees[0] if len(trees) == 1 else "Events"

    def identity(self) -> str:
        uuid = self._top.file.uuid  # all zeros in every file that ROOT wrote as "reproducible"
        return f"root:{uuid}:{self._size}" if uuid.int else super().identity()

    def read(self, name: str, start: int, stop: int) -> Column:
        return self._columns.read(name, start, stop)

    def nbytes(self, name: str) -> int:
        return self._columns.nbytes(name)

    def boundaries(self, names: Collection[str]) -> list[int]:
        return self._columns.boundaries(names)

    def announce(self, names: Collection[str], start: int, stop: int) -> None:
        if isinstance(self._columns, _Branches) and access.is_url(self.path):
            access.announce(self.file, self._columns.spans(names, start, stop))

    def total(self, path: str) -> float | None:
        tree, _, name = path.rpartition("/")
        if tree not in _trees(self._top):
            return None
        columns = _columns_of(self._top[tree], self.file)
        if name not in columns.members:
            raise DataError(f"its tree '{tree}' has no branch '{name}'. {suggest(name, columns.members)}")
        return float(columns.read(name, 0, columns.entries).values.sum(dtype=np.float64))


def trees_in(file: BinaryIO) -> list[str]:
    return _trees(uproot.open(file, use_threads=False))


def _trees(top: Any) -> list[str]:
    """The path of each tree, without its cycle."""
    return [name for name, kind in top.classnames(cycle=False).items() if kind in _TREES]


def _columns_of(tree: Any, file: BinaryIO) -> "_Branches | _Fields":
    return _Branches(tree, file) if isinstance(tree, uproot.TTree) else _Fields(tree, file)


class _Members(ABC):
    """Plain numbers are read directly, and all else by uproot's general reader."""

    def __init__(self) -> None:
        self._plain: dict[str, PlainBranch | PlainField | None] = {}

    def read(self, name: str, start: int, stop: int) -> Column:
        try:
            if name not in self._plain:
                self._plain[name] = self._plain_reader(name)
            if plain := self._plain[name]:
                return plain.read(start, stop)
        except NotPlainError:
            self._plain[name] = None
        return self._read_any(name, start, stop)

    @abstractmethod
    def _plain_reader(self, name: str) -> PlainBranch | PlainField: ...

    @abstractmethod
    def _read_any(self, name: str, start: int, stop: int) -> Column: ...


class _Branches(_Members):
    """A TTree's branches by name: `Jet.PT` for Delphes' `Jet/Jet.PT`, `branch.leaf` in a leaf list."""

    def __init__(self, tree: Any, file: BinaryIO) -> None:
        super().__init__()
        self.entries: int = tree.num_entries
        self._file = file
        self.members: dict[str, tuple[Any, str | None]] = {}
        self._add(tree.branches, "")

    def _add(self, branches: Any, parent: str) -> None:
        for branch in branches:
            name = re.sub(r"\[\w*\]", "", branch.name).rstrip(".")
            if parent and not name.startswith(parent + "."):
                name = f"{parent}.{name}"
            leaves = branch.member("fLeaves")
            if branch.branches:
                self._add(branch.branches, name)
            elif len(leaves) > 1:
                self.members |= {f"{name}.{leaf.member('fName')}": (branch, leaf.member("fName")) for leaf in leaves}
            else:
                self.members[name] = (branch, None)

    def _plain_reader(self, name: str) -> PlainBranch:
        return PlainBranch(self.members[name][0], self._file)

    def _read_any(self, name: str, start: int, stop: int) -> Column:
        branch, leaf = self.members[name]
        try:
            array = branch.array(entry_start=start, entry_stop=stop, array_cache=None)
        except (uproot.interpretation.identify.UnknownInterpretation, uproot.interpretation.objects.CannotBeAwkward):
            raise DataError(
                f"its branch '{name}' is a {branch.typename}, which cannot be read. Leave it out."
            ) from None
        if len(array) != stop - start:
            raise DataError(f"its branch '{name}' has fewer entries than its tree. Write the file again.")
        return from_awkward(array if leaf is None else array[leaf], name)

    def nbytes(self, name: str) -> int:
        return int(self.members[name][0].uncompressed_bytes)

    def boundaries(self, names: Collection[str]) -> list[int]:
        """Where all the branches start a basket; failing that, where the largest does."""
        edges = [self.members[name][0].entry_offsets for name in sorted(sorted(names), key=self.nbytes)]
        common = sorted(set.intersection(*map(set, edges))) if edges else []
        return list(map(int, common if len(common) > 2 or not edges else edges[-1]))

    def spans(self, names: Collection[str], start: int, stop: int) -> list[tuple[int, int]]:
        """Where in the file the baskets of these entries lie."""
        found = (self.members[name][0].entries_to_ranges_or_baskets(start, stop) for name in names)
        return [span for baskets in found for _, span in baskets if isinstance(span, tuple)]


class _Fields(_Members):
    """An RNTuple's fields by name; members of records and collections as `Jet.pt`."""

    def __init__(self, ntuple: Any, file: BinaryIO) -> None:
        super().__init__()
        take_over_pages(ntuple, file)
        self._ntuple = ntuple
        self.entries: int = ntuple.num_entries
        paths = (field.path for field in ntuple.all_fields)  # `keys()` takes a time that grows with their square
        keys = [path for path in paths if path and not path.startswith("_collection")]
        parents = {key.rpartition(".")[0] for key in keys}
        self.members = dict.fromkeys(key for key in keys if key not in parents)
        self._form = functools.cache(lambda name: ntuple[name].to_akform()[0])

    def _plain_reader(self, name: str) -> PlainField:
        return PlainField(self._ntuple, self._form(name))

    def _read_any(self, name: str, start: int, stop: int) -> Column:
        if start == stop:  # uproot would decompress a cluster
            array = ak.Array(self._form(name).length_zero_array())
        else:
            array = self._ntuple[name].array(entry_start=start, entry_stop=stop, array_cache=None)
        while len(array.fields) == 1:
            array = array[array.fields[0]]
        return from_awkward(array, name)

    def nbytes(self, name: str) -> int:
        form = self._form(name).to_json()
        columns = {int(number) for number in re.findall(r"column-(\d+)", form)}
        pages = (
            page
            for cluster in self._ntuple.page_link_list
            for c in columns
            if c < len(cluster)
            for page in cluster[c].pages
        )
        return 4 * sum(abs(page.num_elements) for page in pages)

    def boundaries(self, names: Collection[str]) -> list[int]:
        return [*(cluster.num_first_entry for cluster in self._ntuple.cluster_summaries), self.entries]
