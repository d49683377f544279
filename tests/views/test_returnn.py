"""Files that the real `returnn` package writes, and its meta data sets, against dcdask."""

import pickle
import random
import sys

import h5py
import numpy as np
import pytest
from helpers import command, convert
from returnn.datasets import init_dataset
from returnn.datasets.hdf import HDFDataset, HDFDatasetWriter, SimpleHDFWriter
from returnn.log import log
from sequences import as_rows, sequences

import dcdask

WORDS = ["<blank>", "süß", *"abcdefg"]
TARGETS = {"targets": {"classes": "classes", "words": "words"}}


@pytest.fixture(scope="module", autouse=True)
def _quiet():
    log.initialize(verbosity=[0], logs=[])


def write(path, rows, words=WORDS, sparse=False, extra=True):
    """Through SimpleHDFWriter: `data`, and the targets `classes`, `words`, `orth` (text) and `vector` (dense)."""
    types = {
        "classes": (9, 1, "int32"),
        "words": (50, 1, "int32"),
        "orth": (1, 1, "string"),
        "vector": (2, 2, "float32"),
    }
    options = {"extra_type": types, "extra_labels": {"classes": words}} if extra else {}
    with SimpleHDFWriter(
        str(path), 9 if sparse else 2, words if sparse else None, 1 if sparse else 2, **options
    ) as file:
        for row in rows:
            frames, align = np.array([row["frames"]], "f4").reshape(1, -1, 2), np.array([row["align"]], "i4")
            targets = {"classes": align, "words": np.array([row["words"]], "i4"), "vector": frames[:, :1]}
            targets["orth"] = np.array([f"Grüße von {row['seq_tag']}"], object)[:, None]
            file.insert_batch(align if sparse else frames, [align.size], [row["seq_tag"]], targets if extra else None)
    return path


def hdf(*paths):
    return {"class": "HDFDataset", "files": list(map(str, paths))}


def in_returnn(spec, keys, tagged=True):
    """The sequences of a data set's first epoch."""
    dataset, rows = init_dataset(spec), []
    dataset.init_seq_order(epoch=1)
    while dataset.is_less_than_num_seqs(number := len(rows)):
        dataset.load_seqs(number, number + 1)
        rows.append({key: dataset.get_data(number, key).tolist() for key in keys})
        rows[-1] |= {"seq_tag": dataset.get_tag(number)} if tagged else {}
    return rows


def stored(path, **sections):
    pipeline = dcdask.load_pipeline("returnn", TARGETS | sections)
    return convert(pipeline, path, f"{path}.zarr")


def in_dcdask(dc, **options):
    return as_rows(*dc.batches(7, **{"shuffle": False, "metadata": "seq_tag"} | options))


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """Paths and collections: `audio`; `text`, with the same tags in another order; and `more`, with other tags."""
    folder, text = tmp_path_factory.mktemp("returnn"), sequences(25, seed=1)
    random.Random(0).shuffle(text)
    rows = {"audio": sequences(25), "text": text, "more": sequences(25, "müll/", seed=2)}
    paths = {name: write(folder / f"{name}.hdf", own) for name, own in rows.items()}
    return paths, {name: stored(path) for name, path in paths.items()}


def test_dense_sparse_and_text_keys_read_back_equal(tmp_path, small_blocks):
    rows = sequences(60)
    path, keys = write(tmp_path / "a.hdf", rows), ["classes", "orth", "vector", "words"]
    dc = stored(path, targets={key: key for key in [*keys, "classes_labels"]})
    expected = in_returnn(hdf(path), ["data", *keys])
    for row in expected:
        row |= {"orth": [text.decode() for text in row["orth"]], "classes_labels": [WORDS[n] for n in row["classes"]]}
    assert in_dcdask(dc) == expected
    assert [row["data"] for row in expected] == [row["frames"] for row in rows]
    assert (dc.head()["data"].dtype, dc.head()["classes"].dtype) == ("float32", "int32")
    assert dcdask.read_vocabularies(path) == {"classes": WORDS}
    assert dc.files["parts"].item() > 1


def test_a_dump_of_a_data_set_reads_back_equal_through_the_command(tmp_path):
    writer = HDFDatasetWriter(str(path := tmp_path / "dump.hdf"))
    writer.dump_from_dataset(init_dataset({"class": "Task12AXDataset", "num_seqs": 9}), use_progress_bar=False)
    writer.close()
    assert command("convert", "returnn", path, "-o", tmp_path / "s", "--workers", 0).status == 0
    assert in_dcdask(dcdask.open(tmp_path / "s")) == in_returnn(hdf(path), ["data", "classes"])


def test_sparse_data_without_targets_has_a_dummy_column_of_lengths(tmp_path):
    path = write(tmp_path / "lm.hdf", sequences(9, shortest=0, longest=3), sparse=True, extra=False)
    dc = stored(path, **{"targets": None, "inputs.data.dtype": "int32", "inputs.data.layout": "squeezed"})
    assert in_dcdask(dc) == in_returnn(hdf(path), ["data"])
    assert dcdask.read_vocabularies(path) == {"data": WORDS}


def old_file(path, **changes):
    sets = {
        "inputs": np.arange(10, dtype=">f4").reshape(5, 2),
        "targets/data/classes": np.arange(5, dtype="i4"),
        "seqLengths": [2, 3],
        "seqTags": np.array([b"a\0junk", b"b"]),
    }
    with h5py.File(path, "w") as file:
        file.update({name: values for name, values in (sets | changes).items() if values is not None})
    return path


def test_old_files_have_one_length_for_all_keys_and_are_known_by_their_content(tmp_path):
    pipeline = dcdask.load_pipeline("returnn", {"source": None})
    assert in_dcdask(convert(pipeline, old_file(tmp_path / "old.h5"), tmp_path / "s")) == [
        {"data": [[0, 1], [2, 3]], "classes": [0, 1], "seq_tag": "a"},
        {"data": [[4, 5], [6, 7], [8, 9]], "classes": [2, 3, 4], "seq_tag": "b"},
    ]


def test_a_file_may_have_targets_alone(tmp_path):
    path = old_file(tmp_path / "a.hdf", inputs=None, seqLengths=[[1], [4]])
    dc = convert(
        {"inputs": {"x": {"columns": "classes", "dtype": "int32", "layout": "squeezed"}}}, path, tmp_path / "s"
    )
    assert as_rows(dc.to_numpy()) == [{"x": [0]}, {"x": [1, 2, 3, 4]}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seqLengths": [2, 2]}, "for 'data' add up to 4, but it holds 5"),
        ({"seqLengths": [[2, 2], [3, 4]]}, "for 'classes' add up to 6"),
        ({"seqLengths": [6, -1]}, "are not lengths"),
        ({"seqLengths": [[2, 2, 2], [3, 3, 3]]}, "are not lengths for its 2 tags and its keys .data, classes."),
        ({"seqTags": [b"a"]}, "are not lengths for its 1 tags"),
        ({"seqTags": None}, "no seqTags.*format: hdf5"),
        ({"inputs": h5py.ExternalLink("other.hdf", "inputs")}, "no column 'data'"),
    ],
)
def test_a_file_that_does_not_add_up_is_refused_by_name(tmp_path, changes, message):
    old_file(tmp_path / "other.hdf")
    with pytest.raises(dcdask.DcdaskError, match=f"bad.hdf.*{message}"):
        convert("returnn", old_file(tmp_path / "bad.hdf", **changes), tmp_path / "s")


def test_files_with_different_vocabularies_do_not_share_a_store(tmp_path):
    paths = [write(tmp_path / f"{n}.hdf", sequences(2, seed=n), words) for n, words in enumerate([WORDS, WORDS[::-1]])]
    with pytest.raises(dcdask.DataError, match="different vocabularies for 'classes'"):
        convert("returnn", paths, tmp_path / "s")


def test_a_join_gives_the_sequences_of_metadataset(corpora):
    paths, dcs = corpora
    data_map = {"data": ("audio", "data"), "classes": ("audio", "classes"), "words": ("audio", "words")}
    data_map |= {"foreign": ("text", "data"), "translation": ("text", "words")}
    meta = {"class": "MetaDataset", "datasets": {name: hdf(paths[name]) for name in ("audio", "text")}}
    joined = dcs["audio"].join(dcs["text"], on="seq_tag", keys={"data": "foreign", "words": "translation"})
    assert in_dcdask(joined) == in_returnn(meta | {"data_map": data_map}, data_map)


def test_a_pickled_list_aligns_differing_tags_as_in_metadataset(corpora, tmp_path):
    (paths, dcs), numbers = corpora, random.Random(1).sample(range(25), 18)
    lists = tmp_path / "lists.pkl"
    lists.write_bytes(pickle.dumps({"audio": [f"s{n}" for n in numbers], "more": [f"müll/{24 - n}" for n in numbers]}))
    data_map = {key: ("audio", key) for key in ("data", "classes", "words")} | {"foreign": ("more", "words")}
    meta = {"class": "MetaDataset", "datasets": {name: hdf(paths[name]) for name in ("audio", "more")}}
    tags = {"tags": dcdask.read_tags(lists, "audio"), "other_tags": dcdask.read_tags(lists, "more")}
    joined = dcs["audio"].join(dcs["more"], on="seq_tag", keys={"words": "foreign"}, **tags)
    assert in_dcdask(joined) == in_returnn(meta | {"data_map": data_map, "seq_list_file": str(lists)}, data_map)


def test_a_sum_and_a_mix_give_the_sequences_of_concatdataset(corpora):
    paths, dcs = corpora
    concat = {"class": "ConcatDataset", "datasets": [hdf(paths["more"]), hdf(paths["audio"])]}
    expected = in_returnn(concat, ["data", "classes", "words"])
    assert in_dcdask(dcs["more"] + dcs["audio"].with_stats(dcs["more"])) == expected
    assert in_dcdask(dcdask.mix({"more": dcs["more"], "audio": dcs["audio"]})) == expected


class Stream(HDFDataset):
    """Tells its length to all but a CombinedDataset."""

    @property
    def num_seqs(self):
        if sys._getframe(1).f_code.co_filename.endswith("meta.py"):
            raise NotImplementedError
        return super().num_seqs


@pytest.mark.parametrize(("ordering", "order"), [("default", "sequential"), ("reversed", "reversed")])
def test_a_mix_gives_the_sequences_of_combineddataset(corpora, ordering, order):
    paths, dcs = corpora
    keys = {"audio": {"data": "data", "classes": "classes"}, "more": {"words": "classes", "data": "foreign"}}
    combined = {
        "class": "CombinedDataset",
        "seq_ordering": ordering,
        "datasets": {name: hdf(paths[name]) for name in keys},
        "data_map": {(name, old): new for name, own in keys.items() for old, new in own.items()},
    }
    if ordering == "reversed":  # which RETURNN knows only for streams of unknown length
        combined["datasets"] = {name: own | {"class": Stream} for name, own in combined["datasets"].items()}
    mixed = dcdask.mix({name: dcs[name] for name in keys}, keys=keys, order=order)
    assert in_dcdask(mixed) == in_returnn(combined, ["data", "classes", "foreign"])


@pytest.mark.parametrize("order", ["reverse", "sorted", "sorted_reverse"])
def test_fixed_orders_are_those_of_returnn(corpora, order):
    paths, dcs = corpora
    expected = in_returnn(hdf(paths["audio"]) | {"seq_ordering": order}, ["data", "classes", "words"])
    assert in_dcdask(dcs["audio"], order=order) == expected


@pytest.mark.parametrize(("size", "step"), [(4, 2), (5, 5), (3, 7)])
def test_segments_are_the_chunks_of_returnn(corpora, size, step):
    paths, dcs = corpora
    dataset = init_dataset(hdf(paths["audio"]) | {"chunking": f"{size}:{step}"})
    dataset.init_seq_order(epoch=1)
    chunks = list(dataset.iterate_seqs(used_data_keys={"data", "classes"}))
    expected = [(dataset.get_tag(number), start["data"], stop["data"]) for number, start, stop in chunks]
    found = in_dcdask(dcs["audio"].segments(size, step), metadata=["seq_tag", "segment_start"])
    assert [(r["seq_tag"], r["segment_start"], r["segment_start"] + len(r["classes"])) for r in found] == expected


def test_a_cluster_map_gives_cluster_idx_and_batches_of_one_cluster_are_full(corpora, tmp_path):
    items = "".join(f'<map-item key="s{n}" value="{n % 2}"/>\n' for n in range(25))
    (path := tmp_path / "map.xml").write_text(f'<?xml version="1.0"?>\n<coprus-key-map>\n{items}</coprus-key-map>\n')
    dc = corpora[1]["audio"].join(dcdask.read_cluster_map(path), on="seq_tag")
    batches = list(dc.batches(7, shuffle=True, group_by="cluster_idx", metadata="seq_tag"))
    assert all(row["cluster_idx"] == int(row["seq_tag"][1:]) % 2 for row in as_rows(*batches))
    assert [len(set(batch["cluster_idx"])) for batch in batches] == [1] * 4


def test_small_sums_and_mixes_are_shuffled_by_their_seed_and_resume_mid_epoch(corpora):
    audio, more = corpora[1]["audio"], corpora[1]["more"]
    for dc in (
        audio,
        audio + more.with_stats(audio),
        dcdask.mix({"a": audio, "b": more}, {"a": 2, "b": 1}, redraw=True),
    ):
        first, again, other = (in_dcdask(dc, shuffle=True, seed=seed) for seed in (1, 1, 2))
        assert first == again != other
        assert [row["seq_tag"] for row in first[:20]] != dc.metadata()["seq_tag"][:20].tolist()
        loader, resumed = (dc.batches(7, shuffle=True, seed=1, metadata="seq_tag") for _ in range(2))
        next(iter(loader))
        resumed.load_state_dict(loader.state_dict())
        assert as_rows(*resumed) == first[7:]
