"""Lists of tags, lengths and cluster maps, as people save them."""

import gzip
import os
import pickle
import random

import pytest

import dcdask

TAGS = ["corpus/a b/1", "süß", "7"]
LENGTHS = b'{"a": {"data": 5, "classes": 2}, "b": {"classes": 0, "data": 7.0}}'
MAP = """<?xml version="1.0" encoding="ISO-8859-1"?>
<coprus-key-map>
  <!-- speakers -->
  <map-item key="ä&amp;b" value="3"/>
  <map-item value=' 0' key='c'></map-item>
</coprus-key-map>""".encode("latin-1")


@pytest.fixture
def saved(tmp_path):
    def save(name, data):
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("tags", "\n".join(TAGS).encode()),
        ("tags.txt", ("\r\n\r\n".join(f" {tag}\t" for tag in TAGS) + "\r\n").encode("utf-8-sig")),
        ("tags.txt.gz", "\n".join(TAGS).encode()),
        ("tags.pkl", pickle.dumps(TAGS, 0)),
        ("tags.PKL.gz", pickle.dumps({"only": TAGS}, 5)),
    ],
)
def test_tags_are_read_from_text_and_pickles(saved, name, data):
    assert dcdask.read_tags(saved(name, data)) == TAGS


def test_a_pickle_of_several_lists_needs_a_name(saved):
    path = saved("tags.pkl", pickle.dumps({"audio": TAGS, "text": ["x"]}))
    assert dcdask.read_tags(path, "text") == ["x"]
    with pytest.raises(dcdask.UsageError, match="a list for each of: audio, text"):
        dcdask.read_tags(path)
    with pytest.raises(dcdask.UsageError, match="Did you mean 'audio'"):
        dcdask.read_tags(path, "Audios")


def test_no_code_from_a_pickled_list_runs(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(dcdask.DataError, match="no list of strings"):
        dcdask.read_tags(saved("tags.pkl", pickle.dumps(["a", Trap()])))
    assert not (tmp_path / "ran").exists()


def test_numbers_in_a_list_find_the_rows_of_an_integer_column(saved, jet_store):
    assert jet_store.take(saved("ids.txt", b"171\n"), on="id").metadata()["id"].tolist() == [171]
    with pytest.raises(dcdask.UsageError, match="ids.txt does not fit the key column"):
        jet_store.take(saved("ids.txt", b"id\n171\n"), on="id")


def test_lengths_and_cluster_maps_become_dataframes(saved):
    lengths = dcdask.read_lengths(saved("lengths.json.gz", LENGTHS))
    assert lengths.to_dict("list") == {"seq_tag": ["a", "b"], "data_length": [5, 7], "classes_length": [2, 0]}
    clusters = dcdask.read_cluster_map(saved("map.xml", MAP))
    assert clusters.to_dict("list") == {"seq_tag": ["ä&b", "c"], "cluster_idx": [3, 0]}


@pytest.mark.parametrize(
    ("reader", "data", "message"),
    [
        ("read_tags", pickle.dumps(TAGS), "not UTF-8"),
        ("read_tags", b"\n", "is empty"),
        ("read_lengths", b'{"a": 5}', "a mapping for each tag"),
        ("read_lengths", b'{"a": {"data": 1}, "a": {"data": 2}}', "'a' more than once"),
        ("read_lengths", b'{"a": {"data": 1}, "b": {}}', "'b' and the first tag differ in having data"),
        ("read_lengths", b'{"a": {"data": 1.5}}', "whole numbers"),
        ("read_lengths", b"[" * 100_000, "not JSON"),
        ("read_cluster_map", MAP.replace(b'"3"', b'"three"'), "line 4: expected <map-item"),
        ("read_cluster_map", MAP.replace(b"&amp;", b"&"), "not well-formed.*&amp;"),
        ("read_cluster_map", b"<corpus/>", "starts with <corpus>"),
        ("read_cluster_map", b'<!DOCTYPE x [<!ENTITY a "aaaa">]><coprus-key-map/>', "declares an entity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_by_name(saved, reader, data, message):
    with pytest.raises(dcdask.DataError, match=f"wrong.*{message}"):
        getattr(dcdask, reader)(saved("wrong", data))


def test_an_absent_file_and_one_that_unpacks_beyond_the_limit_are_refused(saved, monkeypatch):
    with pytest.raises(dcdask.UsageError, match="Cannot read the list of tags absent.txt"):
        dcdask.read_tags("absent.txt")
    monkeypatch.setattr("dcdask.sources.returnn_lists.FILE_BYTES", 1000)
    with pytest.raises(dcdask.DataError, match="more than 1,000 bytes"):
        dcdask.read_tags(saved("tags.gz", b"a\n" * 501))


@pytest.mark.parametrize(
    ("reader", "name", "data"),
    [
        ("read_tags", "tags.pkl", pickle.dumps({"a": TAGS}, 2)),
        ("read_tags", "tags.txt.GZ", gzip.compress(b"a\nb\n", mtime=0)),
        ("read_lengths", "lengths.json", LENGTHS),
        ("read_cluster_map", "map.xml", MAP),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_give_a_result_or_a_message(saved, reader, name, data):
    rng, messages = random.Random(0), []
    for _ in range(300):
        at = rng.randrange(len(data))
        try:
            getattr(dcdask, reader)(saved(name, data[:at] + rng.randbytes(rng.randrange(3)) + data[at + 1 :]))
        except dcdask.DcdaskError as error:
            messages.append(str(error))
    assert messages
    assert all(name in message for message in messages)
