"""A rerun redoes what changed, and nothing else."""

import os
import shutil

import numpy as np
import pytest
from helpers import PIPELINE, assert_same_batch, convert, jet_files, jets, write_root

import dcdask
from dcdask.sources.root import RootTable

WEIGHTED = PIPELINE | {"weights": {"method": "flat", "bins": {"pt": [20, 40, 80, 200]}}}


@pytest.fixture
def files(tmp_path):
    return jet_files(tmp_path / "in", [40, 25, 60])


@pytest.fixture
def store(tmp_path, files):
    convert(WEIGHTED, files, tmp_path / "store")
    return tmp_path / "store"


def assert_same(a, b):
    assert_same_batch(a.to_numpy(metadata="id"), b.to_numpy(metadata="id"))
    assert a.stats.equals(b.stats)
    assert a.class_weights() == b.class_weights()


def test_a_rerun_with_nothing_to_do_opens_no_source_and_adds_no_version(store, files, monkeypatch):
    monkeypatch.delattr(RootTable, "read")
    run = convert(WEIGHTED, files, store).run
    assert (run.version, run.published, run.tasks_run, run.tasks_reused) == (1, False, 0, 3)


def test_one_new_file_converts_one_file(store, files, tmp_path):
    more = [*files, *jet_files(tmp_path / "in", [30], first_id=125)]
    dc = convert(WEIGHTED, more, store)
    assert (dc.version, dc.run.tasks_run, dc.run.tasks_reused, dc.run.reasons) == (2, 1, 3, {"new file": 1})
    assert_same(dc, convert(WEIGHTED, more, tmp_path / "once"))
    assert len(dcdask.open(f"{store}@1")) == 125


def test_an_appended_store_equals_one_made_in_a_single_run(store, files, tmp_path):
    new = jet_files(tmp_path / "a_later", [30, 0, 9], first_id=125)
    once = convert(WEIGHTED, [*files, *new], tmp_path / "once")
    for file in files:
        file.unlink()
    appended = convert(WEIGHTED, new, store, append=True)
    assert appended.run.tasks_run == 2
    assert_same(appended, once)
    assert not convert(WEIGHTED, new, store, append=True).run.published


def test_a_shorter_list_needs_append_or_prune(store, files, tmp_path):
    with pytest.raises(dcdask.UsageError, match=f"{files[0].name}.*--append.*--prune"):
        convert(WEIGHTED, files[1:], store)
    pruned = convert(WEIGHTED, files[1:], store, prune=True)
    assert pruned.run.tasks_run == 0
    assert_same(pruned, convert(WEIGHTED, files[1:], tmp_path / "once"))


@pytest.mark.parametrize(
    "change",
    [
        "inputs.part.length=2",
        "inputs.part.pad=wrap",
        "inputs.part.layout=channels_first",
        "inputs.jet.normalize=robust",
        "inputs.jet.clip=[-1, 1]",
        "inputs.part.missing=[0]",
        "weights.bins.pt=[20, 30, 50, 300]",
        "weights.method=lowest",
    ],
)
def test_a_change_in_loading_reads_no_source(store, files, tmp_path, monkeypatch, change):
    afresh = convert(WEIGHTED, files, tmp_path / "afresh", set=[change])
    monkeypatch.delattr(RootTable, "read")
    changed = convert(WEIGHTED, files, store, set=[change])
    assert (changed.version, changed.run.tasks_run) == (2, 0)
    assert_same_batch(changed.to_numpy(), afresh.to_numpy(), rtol=1e-6, atol=1e-6)


def test_a_changed_cut_redoes_every_file_and_says_why(store, files):
    dc = convert(WEIGHTED | {"select": "pt > 30"}, files, store)
    assert dc.run.reasons == {"the pipeline changed: select": 3}
    assert dc.metadata().pt.min() > 30
    assert convert(WEIGHTED, files, store).run.tasks_run == 0


def test_a_rewritten_file_is_converted_again(store, files):
    write_root(files[1], jets(25, 40, seed=1))
    dc = convert(WEIGHTED, files, store)
    assert dc.run.reasons == {"the file changed": 1}
    np.testing.assert_array_equal(dc.metadata().pt[40:65], jets(25, 40, seed=1)["pt"])


def test_a_moved_store_and_moved_or_touched_sources_redo_nothing(store, files, tmp_path):
    before = dcdask.open(store).to_numpy()
    shutil.move(store, tmp_path / "elsewhere")
    os.utime(files[0], (0, 0))
    assert convert(WEIGHTED, files, tmp_path / "elsewhere").run.tasks_run == 0
    shutil.move(tmp_path / "in", tmp_path / "moved")
    dc = convert(WEIGHTED, tmp_path / "moved", tmp_path / "elsewhere")
    assert dc.run.tasks_run == 0
    assert all("/moved/" in path for path in dc.files.path)
    assert_same_batch(dc.to_numpy(), before)


def test_an_edited_function_is_run_again(files, tmp_path):
    pipeline = {"define": {"x": "scaled(pt)"}, "inputs": {"x": {"columns": "x", "normalize": "none"}}}
    results = []
    for factor in (2, 2, 3):
        namespace = {}
        exec(f"def scaled(pt):\n    return pt * {factor}", namespace)
        dcdask.register(namespace["scaled"])
        dc = convert(pipeline, files, tmp_path / "store")
        results.append((dc.run.tasks_run, round(float(dc.head(1)["x"][0, 0] / jets(40)["pt"][0]))))
    assert results == [(3, 2), (0, 2), (3, 3)]


def test_an_edited_function_that_nothing_uses_redoes_nothing(store, files):
    dcdask.register(lambda pt: pt, name="unused")
    assert convert(WEIGHTED | {"define": {"y": "unused(pt)"}}, files, store).run.tasks_run == 0


def test_a_lost_part_is_built_again(store, files):
    before = dcdask.open(store).to_numpy()
    shutil.rmtree(next((store / "parts").iterdir()))
    dc = convert(WEIGHTED, files, store)
    assert dc.run.reasons == {"a part is missing or damaged": 1}
    assert_same_batch(dc.to_numpy(), before)


def test_results_do_not_depend_on_the_workers(files, tmp_path, client):
    pipeline = WEIGHTED | {"inputs": {"jet": {"columns": ["pt", "eta"], "normalize": "robust"}, "part": "part_pt"}}
    assert_same(dcdask.convert(pipeline, files, tmp_path / "a", client), convert(pipeline, files, tmp_path / "b"))


def test_a_file_cut_into_many_parts_gives_the_rows_of_one(tmp_path, request):
    file = write_root(tmp_path / "a.root", jets(500), basket=37)
    whole = convert(WEIGHTED, file, tmp_path / "whole")
    request.getfixturevalue("small_blocks")
    cut = convert(WEIGHTED, file, tmp_path / "cut")
    assert cut.run.tasks_run > whole.run.tasks_run == 1
    assert_same_batch(cut.to_numpy(metadata="source_entry"), whole.to_numpy(metadata="source_entry"), atol=1e-6)
