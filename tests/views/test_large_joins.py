"""Joins and copies that are larger than a task: out of core, and on Dask."""

import gc
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import convert
from sequences import as_rows, delivered, sequences, store_of

import dcdask
from dcdask.columns import Column, decoded, encoded, take
from dcdask.execution import Threads
from dcdask.store.storage import storage_at
from dcdask.view import borrowing, dealing, gathering, matching, spilling

TASKS = {"deal_keys", "match_keys", "deal_rows", "copy_rows"}


@pytest.fixture
def tiny_tasks(monkeypatch):
    """So small that 90 rows are dealt several times over."""
    monkeypatch.setattr(dealing, "TASK_BYTES", 1500)
    monkeypatch.setattr(dealing, "WAYS", 3)


def watch(monkeypatch, owner, name):
    """The results of its calls."""
    results, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: results.append(own := original(*given)) or own)
    return results


def words_of(dc):
    return [(row["seq_tag"], row["text"]) for row in as_rows(dc.to_numpy(metadata="seq_tag"))]


def expected_words(rows, others):
    words = {row["seq_tag"]: row["words"] for row in others}
    return [(row["seq_tag"], words[row["seq_tag"]]) for row in rows]


INDICES = {
    "random": np.random.default_rng(0).integers(0, 90, 70),
    "reversed": np.arange(89, -1, -1),
    "rising": np.sort(np.random.default_rng(0).integers(0, 90, 70)),
    "one row": np.full(60, 7),
}


@pytest.mark.parametrize("kind", INDICES)
def test_rows_are_copied_in_any_order_through_several_deals(speech, tiny_tasks, monkeypatch, kind):
    (rows, dc), again = speech, watch(monkeypatch, dealing, "deal_again")
    copy = dc._of(gathering.gathered(dc.view, INDICES[kind]))
    assert as_rows(copy.to_numpy(metadata="seq_tag")) == [delivered(rows[n], "seq_tag") for n in INDICES[kind]]
    assert again
    assert not Path(copy.view.slabs[0].shelf.storage.url, dealing.FOLDER).exists()


def test_keys_are_matched_and_counted_across_piles(speech, translations, tiny_tasks):
    (rows, dc), (others, other) = speech, translations
    assert words_of(dc.join(other, "seq_tag", keys={"words": "text"})) == expected_words(rows, others)
    with pytest.raises(dcdask.DataError, match="3 key.s. of this collection are absent .* 's3', 's40', 's88'"):
        dc.segments(4).join(other.filter("seq_tag not in ['s88', 's3', 's40']"), "seq_tag", keys={"words": "text"})
    speakers = ", ".join(map(str, list(dict.fromkeys(row["speaker"] for row in others))[:3]))
    with pytest.raises(dcdask.DataError, match=f"7 key.s. are repeated in the other collection, such as {speakers}"):
        dc.join(other, "speaker", keys={"words": "text"})


def test_parts_stay_small_where_a_few_heavy_rows_are_wanted_often(speech, tiny_tasks):
    rows, dc = speech
    frame = pd.DataFrame({"speaker": range(7), "voice": [np.arange(100 if n == 3 else n) for n in range(7)]})
    joined = dc.join(frame, "speaker")
    assert [row["voice"] for row in as_rows(joined.to_numpy())] == [
        frame["voice"][row["speaker"]].tolist() for row in rows
    ]
    pieces = {slab for each in joined.view.slabs if each.steps for slab, _, _ in each.steps[-1].pieces}
    assert max(slab.part.side(slab.shelf.storage)["blocks"][:, 3].sum() for slab in pieces) <= 2 * dealing.TASK_BYTES


def test_rows_that_are_in_order_already_are_written_once(speech, monkeypatch):
    spills = watch(monkeypatch, gathering, "deal_rows")
    joined = speech[1].filter("speaker != 1").join(speech[1], keys={"words": "text"})
    assert words_of(joined) == expected_words([row for row in speech[0] if row["speaker"] != 1], speech[0])
    assert {name for own in spills for spill in own for name in spill.forms} == {"`wanted", "`place", "row_bytes"}


def test_long_lists_arrays_and_text_come_back_from_a_pile(tmp_path):
    rng = np.random.default_rng(0)
    offsets = np.sort([0, *rng.integers(0, 9000, 299), 9000])
    columns = {
        "frames": Column(rng.random((9000, 3), "f4"), offsets, "sorted"),
        "flags": Column(rng.random(9000) < 0.5, offsets),
        "words": Column(np.array([f"süß {n}" for n in range(9000)], object), offsets),
        "image": Column(rng.integers(0, 255, (300, 8, 8), "u1")),
        "nothing": Column(np.empty((300, 0))),
    }
    spill = dealing.Dealer(storage_at(tmp_path), 0, 3, 3).deal(np.repeat([0, 2], [1, 299]), columns)
    for number, rows in (0, slice(0, 1)), (2, slice(1, 300)):
        found = spill.fragment(number).read()
        for name, column in take(columns, rows).items():
            np.testing.assert_array_equal(found[name].values, column.values, strict=True)
            np.testing.assert_array_equal(found[name].offsets, column.offsets)
            assert found[name].arrangement == column.arrangement


def test_a_damaged_pile_is_an_error(speech, translations, monkeypatch):
    read = spilling.Fragment.read

    def flip_and_read(fragment):
        with Path(fragment.storage.url, fragment.key).open("r+b") as file:
            file.seek(fragment.start + fragment.size // 2)
            file.write(b"garbage!")
        return read(fragment)

    monkeypatch.setattr(spilling.Fragment, "read", flip_and_read)
    with pytest.raises(dcdask.DamagedStoreError, match="missing or damaged"):
        speech[1].join(translations[1], "seq_tag", keys={"words": "text"})


def test_texts_that_differ_little_have_different_hashes_in_each_half():
    texts = ["".join(letters) for size in range(11) for letters in np.array(["\0", "a"])[list(np.ndindex(*[2] * size))]]
    texts = [*{*texts, *("\0" * size for size in range(40)), *(f"corpus/süß-{n}" for n in range(20_000)), "\udcff"}]
    hashes = matching._hashes([np.array(texts + texts[:50], object)])
    assert [len(set(half)) for half in hashes.T] == [len(texts)] * 2
    np.testing.assert_array_equal(hashes[-50:], hashes[:50])


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("dcdask.view.writing.BLOCK_BYTES", 1_500_000)
    monkeypatch.setattr(dealing, "TASK_BYTES", 4_000_000)
    peaks = []
    for rows in 200_000, 200_000, 2_000_000:  # the first loads the kernels
        sides = []
        for ids in np.arange(rows), np.random.default_rng(0).permutation(rows):
            pq.write_table(
                pa.table({"id": ids, "x": ids * 0.5}), path := tmp_path / f"{len(peaks)}{len(sides)}.parquet"
            )
            dc = convert({"inputs": {"x": "x"}, "targets": {"y": "x"}, "metadata": "id"}, path, f"{path}.zarr")
            sides.append(dc._of(replace(dc.view, executor=Threads(0))))
        tracemalloc.start()
        joined = sides[0].join(sides[1], "id", keys={"y": "z"})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        np.testing.assert_array_equal(joined.to_numpy()["z"], np.arange(rows) * 0.5)
    assert peaks[2] - peaks[1] < 4 * 1_800_000  # less than one number for each further row


def tasks_run(client):
    counts = client.run_on_scheduler(
        lambda dask_scheduler: {name: own.state_counts["memory"] for name, own in dask_scheduler.task_prefixes.items()}
    )
    return np.array([counts.get(name, 0) for name in sorted(TASKS)])


def out_of_reach(*_):
    raise dcdask.StoreError("this process must not do that")


def test_matching_and_copying_run_on_the_workers_of_the_given_client(speech, translations, client, monkeypatch):
    ours, theirs = (dcdask.open(each[1].store, client=client) for each in (speech, translations))
    for method in ("read", "write", "delete"):
        monkeypatch.setattr(f"dcdask.store.storage.Folder.{method}", out_of_reach)
    monkeypatch.setattr("dcdask.view.scratch._Unsynced.write", out_of_reach)
    monkeypatch.setattr(matching.Index, "_probe", out_of_reach)
    before = tasks_run(client)
    joined = ours.join(theirs, "seq_tag", keys={"words": "text"})
    assert (tasks_run(client) - before > 1).all()
    assert words_of(joined) == expected_words(speech[0], translations[0])
    scratch = Path(theirs.store) / "scratch"
    assert any(path.is_file() for path in scratch.rglob("*"))
    del joined
    while list(scratch.iterdir()):  # the test's own time limit ends this
        gc.collect()
        time.sleep(0.1)


@pytest.mark.parametrize("frame", [False, True])
def test_only_a_large_join_goes_to_the_current_client(speech, translations, client, monkeypatch, frame):
    monkeypatch.setattr("dcdask.view.writing.BLOCK_BYTES", 1_500_000)  # as on the workers
    other = pd.DataFrame(translations[0])[["seq_tag", "words"]] if frame else translations[1]
    before = tasks_run(client)
    with client.as_current():
        small = speech[1].join(other, "seq_tag", keys={"words": "text"})
        assert (tasks_run(client) == before).all()
        monkeypatch.setattr(borrowing, "LARGE_BYTES", 1000)
        large = speech[1].join(other, "seq_tag", keys={"words": "text"})
    assert (tasks_run(client) > before).all()
    assert large.view.executor is speech[1].view.executor
    assert words_of(large) == expected_words(speech[0], translations[0])
    loader, resumed = (each.batches(8, shuffle=True) for each in (small, large))
    next(running := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert as_rows(*resumed) == as_rows(*running)


def test_a_join_is_made_here_if_the_current_client_cannot_write_beside_the_store(client, tmp_path, monkeypatch):
    dc = store_of(rows := sequences(20), tmp_path / "s")
    Path(dc.store, "scratch").touch()
    monkeypatch.setattr(borrowing, "LARGE_BYTES", 0)
    monkeypatch.setattr(borrowing, "current_client", lambda: client)
    with pytest.warns(dcdask.DcdaskWarning, match="so this process does.*DCDASK_SCRATCH"):
        joined = dc.join(dc, "seq_tag", keys={"words": "text"}, tags=(row["seq_tag"] for row in rows[::-1]))
    assert words_of(joined) == expected_words(rows[::-1], rows)


@pytest.mark.parametrize("values", [np.arange(40_000, dtype="i2"), np.arange(80_000.0).reshape(-1, 2)[::-1]])
def test_long_lists_are_taken_run_by_run(values):
    rng = np.random.default_rng(0)
    offsets = np.sort([0, 0, *rng.integers(0, 40_000, 300), 40_000])
    for own in values, np.ascontiguousarray(values):
        found = take({"x": Column(own, offsets)}, index := rng.integers(0, 302, 500))["x"]
        np.testing.assert_array_equal(found.values, np.concatenate([own[offsets[n] : offsets[n + 1]] for n in index]))
        np.testing.assert_array_equal(np.diff(found.offsets), np.diff(offsets)[index])
    with pytest.raises(IndexError):
        take({"x": Column(np.ascontiguousarray(values[:100]), offsets)}, index)


@pytest.mark.parametrize("texts", [[], [""], ["", "a", ""], ["süß", "\udcc3", "\udca9"], ["a\0b", "", "\0"]])
def test_texts_survive_encoding(texts):
    data, offsets = encoded(np.array(texts, object))
    assert data.tobytes() == "".join(texts).encode(errors="surrogateescape")
    assert decoded(data, offsets).tolist() == texts
