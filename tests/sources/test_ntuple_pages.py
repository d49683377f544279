"""`pages.root` is an RNTuple of `ROWS` that ROOT 6.40 wrote, in two clusters and pages of at most 256 bytes."""

from pathlib import Path

import numpy as np
import pytest
import uproot
from helpers import convert

import dcdask
from dcdask.arrays import to_awkward
from dcdask.pipeline.source import Source
from dcdask.sources.table import open_table

PATH = Path(__file__).with_name("pages.root")
ROWS = {
    "i": [n - 300 for n in range(600)],
    "b": [n % 3 == 0 for n in range(600)],
    "v": [[n + k / 4 for k in range(n % 4)] for n in range(600)],
    "flags": [[(n + k) % 3 == 0 for k in range(n % 4)] for n in range(600)],
    "s": [str(n) for n in range(600)],
    "a": [[n, -n] for n in range(600)],
}


@pytest.mark.parametrize("name", ROWS)
def test_any_range_of_entries_is_read(name):
    spans = [(0, 0), (0, 1), (4, 5), (0, 600), (250, 600), (249, 251), (0, 250), (600, 600)]
    spans += np.sort(np.random.default_rng(0).integers(0, 601, (20, 2))).tolist()
    with open_table(str(PATH), Source()) as table:
        for start, stop in spans:
            assert to_awkward(table.read(name, start, stop)).to_list() == ROWS[name][start:stop]


def damaged(name, folder):
    """A copy with one bit changed in the last page of the field's values in the first cluster."""
    with uproot.open(PATH) as file:
        ntuple = file["tree"]
        column = max(
            int(key.split("-")[1]) for key in ntuple[name].to_akform()[0].expected_from_buffers() if "-data" in key
        )
        place = ntuple.page_link_list[0][column].pages[-1].locator
    content = bytearray(PATH.read_bytes())
    content[place.offset + place.num_bytes - 1] ^= 1
    (folder / "bad.root").write_bytes(content)
    return folder / "bad.root"


@pytest.mark.parametrize("name", ["i", "v", "a"])
def test_a_changed_bit_in_a_page_is_refused(tmp_path, name):
    with pytest.raises(dcdask.DataError, match=f"bad.root: its column '{name}'.*checksum"):
        convert({"inputs": {"x": name}}, damaged(name, tmp_path), tmp_path / "store")


def test_only_the_pages_of_a_range_are_read(tmp_path):
    with open_table(str(damaged("v", tmp_path)), Source()) as table:
        assert to_awkward(table.read("v", 0, 100)).to_list() == ROWS["v"][:100]
