"""RNTuple fields of plain numbers, from the pages that hold the wanted entries.

uproot's own way to a range decodes the whole cluster, which holds many ranges.
"""

import bisect
import re
from typing import Any, BinaryIO

import awkward as ak
import numpy as np
import xxhash

from dcdask.columns import Array, Column, offsets_of
from dcdask.sources.baskets import NotPlainError, decompressed


def take_over_pages(ntuple: Any, file: BinaryIO) -> None:
    """Replace uproot's reader of a page, which ignores its checksum, and is slow on values that are split by byte."""

    def read_page(out: Array, cluster: int, column: int, number: int, about: Any) -> None:
        page = ntuple.page_link_list[cluster][column].pages[number]
        nbytes = -(-len(out) * about.nbits // 8)
        data = decompressed(ntuple, _stored(page, file)[:nbytes], nbytes)
        if about.split:
            from dcdask.sources import loops

            loops.join_bytes(data.reshape(out.itemsize, len(out)), out.view(f"u{out.itemsize}"))
        else:
            out.view(np.uint8)[: len(data)] = data
            ntuple.deserialize_page_decompressed_buffer(out, about)

    ntuple.read_page = read_page


def _stored(page: Any, file: BinaryIO) -> Array:
    size = page.locator.num_bytes
    file.seek(page.locator.offset)
    data = np.frombuffer(file.read(size + 8), np.uint8)
    if page.has_checksum and xxhash.xxh3_64_intdigest(data[:size].data) != int.from_bytes(data[size:].data, "little"):
        raise ValueError("a page does not match its checksum")  # a changed bit often still decompresses
    if len(data) < size:
        raise ValueError("a page lies beyond the end of the file")
    return data[:size]


class PlainField:
    """A number, or one list of numbers, for each entry."""

    def __init__(self, ntuple: Any, form: Any) -> None:
        form, self._ends = _only_member(form), None
        if isinstance(form, ak.forms.ListOffsetForm):
            form, self._ends = _only_member(form.content), _Pages(ntuple, form.form_key)
        if not form.is_numpy or form.parameters:
            raise NotPlainError
        self._values = _Pages(ntuple, form.form_key)
        self._entries = [*(cluster.num_first_entry for cluster in ntuple.cluster_summaries), ntuple.num_entries]

    def read(self, start: int, stop: int) -> Column:
        pieces, counts = [], [np.empty(0, np.int64)]
        clusters = range(bisect.bisect_right(self._entries, start) - 1, bisect.bisect_left(self._entries, stop))
        for cluster in clusters if start < stop else ():
            low, high = self._entries[cluster : cluster + 2]
            first, last = max(start, low) - low, min(stop, high) - low
            if self._ends:
                ends = self._ends.read(cluster, max(first - 1, 0), last).astype(np.int64)
                edges = ends if first else np.append(0, ends)
                counts.append(np.diff(edges))
                if edges[0] < 0 or counts[-1].min(initial=0) < 0:
                    raise ValueError("a list ends before it starts")
                first, last = edges[0], edges[-1]
            pieces.append(self._values.read(cluster, first, last))
        values = pieces[0] if len(pieces) == 1 else np.concatenate([np.empty(0, self._values.dtype), *pieces])
        return Column(values, offsets_of(np.concatenate(counts)) if self._ends else None)


def _only_member(form: Any) -> Any:
    while form.is_record and len(form.contents) == 1:
        form = form.contents[0]
    return form


class _Pages:
    """One column of the file, which must be stored in one way from the first entry on."""

    def __init__(self, ntuple: Any, key: str) -> None:
        if not (match := re.fullmatch(r"column-(\d+)", key)):
            raise NotPlainError
        self._ntuple, self._column = ntuple, int(match[1])
        self._about = ntuple.get_field_metadata(self._column)
        self.dtype: np.dtype[Any] = self._about.dtype
        if (
            ntuple.column_records[self._column].first_element_index
            or self.dtype != self._about.dtype_result
            or any(self._column >= len(each) or each[self._column].suppressed for each in ntuple.page_link_list)
        ):
            raise NotPlainError

    def read(self, cluster: int, start: int, stop: int) -> Array:
        """These elements, counted within the cluster."""
        pages = self._ntuple.page_link_list[cluster][self._column].pages
        edges = offsets_of(np.array([page.num_elements for page in pages], np.int64)).tolist()
        if stop > edges[-1]:
            raise ValueError("its pages hold fewer values than its entries need")
        if start == stop:
            return np.empty(0, self.dtype)
        first, last = bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)
        values = np.empty(edges[last] - edges[first], self.dtype)
        for number in range(first, last):
            page = values[edges[number] - edges[first] : edges[number + 1] - edges[first]]
            self._ntuple.read_page(page, cluster, self._column, number, self._about)
            self._ntuple.post_process(page, self._about)
        return values[start - edges[first] : stop - edges[first]]
