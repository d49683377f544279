"""Where RETURNN's order is fixed, its batches hold the same sequences."""

import numpy as np
import pytest
from helpers import convert

hdf = pytest.importorskip("returnn.datasets.hdf")
TAGS = [f"corpus/{number}" for number in range(60)]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("returnn"), np.random.default_rng(0)
    with hdf.SimpleHDFWriter(str(folder / "a.hdf"), dim=2, extra_type={"classes": (5, 1, "int32")}) as writer:
        for tag, length in zip(TAGS, rng.integers(1, 30, len(TAGS)).tolist(), strict=True):
            writer.insert_batch(np.ones((1, length, 2), "f4"), [length], [tag], {"classes": np.ones((1, length), "i4")})
    return str(folder / "a.hdf"), convert("returnn", [folder / "a.hdf"], folder / "store.zarr")


@pytest.mark.parametrize("order", ["default", "reverse", "sorted", "sorted_reverse", "listed"])
def test_batches_hold_the_same_sequences(both, small_windows, tmp_path, order):
    path, dc = both
    dataset = hdf.HDFDataset(files=[path], seq_ordering="default" if order == "listed" else order)
    dataset.initialize()
    listed = TAGS[50:5:-2] if order == "listed" else None
    (tmp_path / "tags.txt").write_text("\n".join(listed or []))
    order = {"default": "stored", "listed": tmp_path / "tags.txt"}.get(order, order)
    for theirs, ours in [
        ({"batch_size": 25}, {"max_padded": 25}),
        (
            {"batch_size": 90, "max_seqs": 5, "max_seq_length": 24},
            {"max_padded": 90, "batch_size": 5, "max_length": 24},
        ),
        ({"batch_size": None, "packed_batch_size": 70}, {"max_elements": 70}),
    ]:
        dataset.init_seq_order(epoch=1, seq_list=listed)
        made = dataset.generate_batches(recurrent_net=True, **theirs)
        expected = [[dataset.get_tag(seq.seq_idx) for seq in batch.seqs] for batch in made.peek_next_n(100)]
        loader = dc.batches(shuffle=False, order=order, metadata="seq_tag", **ours)
        assert [batch["seq_tag"].tolist() for batch in loader] == expected
