"""A range of entries may begin and end anywhere."""

import uproot

from dcdask.arrays import to_awkward
from dcdask.pipeline.source import Source
from dcdask.sources.table import open_table


def test_an_rntuple_of_12_clusters_read_37_entries_at_a_time_gives_the_rows_of_one_read(data):
    path = data / "rntuple" / "test_multiple_cluster_groups_rntuple_v1-0-0-0.root"
    with uproot.open(path) as file, open_table(str(path), Source()) as table:
        for name in "one", "int_vector":
            pieces = [to_awkward(table.read(name, start, min(start + 37, 1000))) for start in range(0, 1000, 37)]
            assert [row for piece in pieces for row in piece.to_list()] == file["ntuple"][name].array().to_list()
