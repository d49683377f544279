"""Bad input gets a message with the file, the cause and a next step, and the last version stays whole."""

import json
import resource
import shutil

import awkward as ak
import numpy as np
import pytest
from helpers import PIPELINE, assert_same_batch, command, convert, jet_files, jets, process, write_root

import dcdask


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "pipeline.yaml").write_text(json.dumps(PIPELINE))
    return tmp_path / "pipeline.yaml"


def truncated(path):
    write_root(path, jets(300, 1000))
    path.write_bytes(path.read_bytes()[:-4000])


def corrupted(path):
    import uproot

    write_root(path, jets(3000, 1000))
    with uproot.open(path) as file:
        at = int(file["tree/part_pt"].member("fBasketSeek")[0]) + 500
    content = path.read_bytes()
    path.write_bytes(content[:at] + bytes(200) + content[at + 200 :])


SPOILERS = {
    "no such file": lambda path: None,
    "truncated": truncated,
    "damaged": corrupted,
    "not a ROOT file": lambda path: path.write_text("<html>404</html>"),
    "it is not a ROOT": lambda path: path.write_bytes(b""),
    "no column 'eta'": lambda path: write_root(path, {k: v for k, v in jets(5).items() if k != "eta"}),
    "unequal lengths": lambda path: write_root(path, jets(9) | {"part_eta": ak.Array([[0.0]] * 9)}),
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_a_bad_file_fails_the_run_and_can_be_skipped(tmp_path, recipe, cause):
    good, bad, store = jet_files(tmp_path, [10, 12]), tmp_path / "bad.root", tmp_path / "store"
    convert(PIPELINE, good[0], store)
    SPOILERS[cause](bad)
    call = ["convert", recipe, good[0], bad, good[1], "-o", store, "--workers", 0]
    failed = command(*call)
    assert failed.status == 1
    assert "bad.root" in failed.err
    assert cause in failed.err
    assert "Traceback" not in failed.err
    assert (dcdask.open(store).version, len(dcdask.open(store).to_numpy()["label"])) == (1, 10)

    facts = json.loads(command(*call, "--skip-bad", "--json").out)
    assert (facts["version"], facts["rows"], facts["tasks_run"], facts["tasks_reused"]) == (2, 22, 0, 2)
    assert [(each["file"], cause in each["error"]) for each in facts["skipped"]] == [(str(bad), True)]

    write_root(bad, jets(4, 100))
    facts = json.loads(command(*call, "--skip-bad", "--json").out)
    assert (facts["rows"], facts["skipped"]) == (26, [])


@pytest.mark.parametrize("name", ["uproot-issue261.root", "uproot-issue70.root"])
def test_a_real_file_without_branches_or_tree_is_named(data, tmp_path, name):
    files = [*jet_files(tmp_path, [10]), data / "root_layout" / name]
    with pytest.raises(dcdask.DataError, match=name):
        convert(PIPELINE, files, tmp_path / "store")
    dc = convert(PIPELINE, files, tmp_path / "store", skip_bad=True)
    assert (len(dc), len(dcdask.info(tmp_path / "store")["skipped"])) == (10, 1)


def test_skip_bad_changes_nothing_for_good_files_and_fails_if_all_are_bad(tmp_path):
    files = jet_files(tmp_path, [10, 12])
    skipping = convert(PIPELINE, files, tmp_path / "a", skip_bad=True)
    assert_same_batch(skipping.to_numpy(), convert(PIPELINE, files, tmp_path / "b").to_numpy())
    for file in files:
        file.write_text("no")
    with pytest.raises(dcdask.DataError, match=files[1].name):
        convert(PIPELINE, files, tmp_path / "c", skip_bad=True)


@pytest.mark.parametrize("order", [1, -1])
def test_a_branch_that_one_file_lacks(tmp_path, order):
    full = write_root(tmp_path / "full.root", jets(6) | {"extra": np.arange(6.0)})
    files = [full, write_root(tmp_path / "lacking.root", jets(4, 6))][::order]
    assert len(convert(PIPELINE, files, tmp_path / "unused")) == 10
    using = PIPELINE | {"metadata": ["id", "extra"]}
    with pytest.raises(dcdask.DataError, match="lacking.root.*'extra'.*source.defaults"):
        convert(using, files, tmp_path / "store")
    dc = convert(using | {"source": {"defaults": {"extra": -1}}}, files, tmp_path / "store")
    assert dc.metadata().sort_values("id").extra.tolist() == [0, 1, 2, 3, 4, 5, -1, -1, -1, -1]


def test_rows_in_no_class_and_in_two_are_counted(tmp_path):
    file = write_root(tmp_path / "a.root", {"x": np.arange(4.0), "a": [1, 0, 1, 0], "b": [0, 1, 1, 0]})
    pipeline = {"inputs": {"x": "x"}, "labels": {"classes": ["a", "b"]}}
    with pytest.raises(dcdask.DataError, match="a.root.*1 in no class.*labels.unmatched.*1 in several.*labels.overlap"):
        convert(pipeline, file, tmp_path / "store", skip_bad=True)
    for unmatched, labels in ("drop", [0, 1, 0]), ("keep", [0, 1, 0, -1]):
        changes = [f"labels.unmatched={unmatched}", "labels.overlap=first"]
        assert convert(pipeline, file, tmp_path / "store", set=changes).to_numpy()["label"].tolist() == labels


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ("inputs.part.lenght=3", 2, "Did you mean 'length'"),
        ("select=pt >", 2, "pt >"),
        ("select=sqr(pt) > 1", 2, "sqrt"),
        ("select=part_pt > 1", 2, "part_pt > 1"),
        ("inputs.jet.length=3", 2, "none of its columns is a list"),
        ("source.tree=Events", 1, "no tree 'Events'"),
        ("select=ptt > 1", 1, "Did you mean 'pt'"),
    ],
)
def test_a_mistake_is_caught_before_any_cluster_starts(tmp_path, recipe, monkeypatch, change, status, words):
    monkeypatch.delattr("dcdask.conversion.run.executor_for")
    done = command("convert", recipe, *jet_files(tmp_path, [5, 5]), "-o", tmp_path / "store", "--set", change, "--json")
    assert (done.status, json.loads(done.out)["version"]) == (status, None)
    assert words in done.err
    assert not (tmp_path / "store").exists()


def test_the_same_file_twice_is_refused_under_any_path(tmp_path):
    (file,) = jet_files(tmp_path, [5])
    (tmp_path / "link.root").symlink_to(file)
    for twin in file, shutil.copy(file, tmp_path / "copy.root"), tmp_path / "link.root":
        with pytest.raises(dcdask.DataError, match="twice"):
            convert(PIPELINE, [file, twin], tmp_path / "store")
    convert(PIPELINE, file, tmp_path / "store")
    with pytest.raises(dcdask.DataError, match="twice"):
        convert(PIPELINE, tmp_path / "copy.root", tmp_path / "store", append=True)


def test_an_output_that_is_or_holds_an_input_or_other_files_is_refused(tmp_path):
    (file,) = jet_files(tmp_path / "in", [5])
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "main.tex").write_text("years of work")
    before = sorted(tmp_path.rglob("*"))
    for output in file, file.parent, tmp_path, tmp_path / "thesis":
        with pytest.raises(dcdask.UsageError):
            convert(PIPELINE, file, output)
    assert sorted(tmp_path.rglob("*")) == before


def test_cuts_that_leave_nothing_and_empty_splits_are_errors(tmp_path):
    files = jet_files(tmp_path, [5])
    with pytest.raises(dcdask.DataError, match="No row is left.*pt < 0: 5"):
        convert(PIPELINE | {"select": "pt < 0"}, files, tmp_path / "store")
    splits = {"by": "id", "fractions": {"train": 0.999, "test": 0.001}}
    with pytest.raises(dcdask.DataError, match="split test got none"):
        convert(PIPELINE | {"splits": splits}, files, tmp_path / "store")


def test_a_column_of_two_kinds_names_both_files(tmp_path):
    a = write_root(tmp_path / "a.root", {"x": np.arange(3.0)})
    b = write_root(tmp_path / "b.root", {"x": ak.Array([[1.0], [2.0]])})
    with pytest.raises(dcdask.DataError, match="(?s)a.root.*b.root"):
        convert({"inputs": {"x": "x"}}, [a, b], tmp_path / "store")


def test_a_write_that_the_disk_refuses_leaves_the_last_version(tmp_path, recipe):
    files, store = jet_files(tmp_path, [10, 20_000]), tmp_path / "store"
    convert(PIPELINE, files[0], store)

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    run = process("convert", recipe, *files, "-o", store, "--workers", 0, preexec_fn=small_files_only)
    _, err = run.communicate()
    assert (run.returncode, "Traceback" in err, str(store) in err) == (1, False, True), err
    assert len(dcdask.open(store).to_numpy()["label"]) == 10
    assert len(convert(PIPELINE, files, store)) == 20_010


def test_class_names_in_one_file_and_numbers_in_another_are_refused(tmp_path):
    for name, labels in {"names": ["1", "2", "10"], "numbers": [1, 2, 2]}.items():
        ak.to_parquet(ak.Array({"x": [1.0, 2.0, 3.0], "kind": labels}), tmp_path / f"{name}.parquet")
    with pytest.raises(dcdask.DataError, match="numbers.parquet has numbers in `kind`.*as text: 1, 10, 2"):
        convert({"inputs": {"x": "x"}, "labels": {"column": "kind"}}, tmp_path / "*.parquet", tmp_path / "store")
