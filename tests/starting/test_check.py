"""`dcdask check`."""

import json
import shutil

import numpy as np
import pytest
from formats.samples import image_pipeline, noise, save_image, write
from helpers import PIPELINE, command, convert, jet_files, jets, write_root

import dcdask

CUT = PIPELINE | {"select": "pt > 40", "splits": {"by": "id", "fractions": {"train": 0.8, "val": 0.2}}}


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "p.yaml").write_text(json.dumps(CUT))
    return tmp_path / "p.yaml"


def test_counts_are_those_of_a_conversion_and_estimates_are_near(tmp_path, recipe):
    files = jet_files(tmp_path, [12_000, 6000])
    before = sorted(tmp_path.rglob("*"))
    whole, part = (dcdask.check(recipe, files, entries=entries) for entries in (10**6, 4000))
    assert sorted(tmp_path.rglob("*")) == before
    dc = convert(recipe, files, tmp_path / "s.zarr")
    assert (whole.ok, whole.exact, whole.rows, whole.splits) == (True, True, len(dc), dc.splits)
    assert list(whole.classes.values()) == np.bincount(dc["train"].metadata()["label"]).tolist()
    assert dict(whole.ledger) == dc.ledger.sum().to_dict()
    assert (part.exact, part.entries_looked_at, part.rows) == (False, 4000, pytest.approx(len(dc), rel=0.05))
    assert part.stored_bytes == pytest.approx(dc.files["stored_bytes"].sum(), rel=0.2)
    assert (f"{len(dc):,} rows" in whole._repr_html_(), "about" in str(part).split("rows")[0]) == (True, True)


def test_one_run_finds_every_bad_file(tmp_path, recipe):
    good = jet_files(tmp_path, [200])[0]
    (tmp_path / "cut.root").write_bytes(good.read_bytes()[:2000])
    shutil.copy(good, tmp_path / "copy.root")
    for name in ("old1", "old2"):
        write_root(tmp_path / f"{name}.root", {k: v for k, v in jets(50, 200).items() if k != "eta"})
    write_root(tmp_path / "clash.root", (table := jets(50, 300)) | {"eta": table["part_eta"]})
    write_root(tmp_path / "odd.root", jets(50, 400, kind=7))
    done = command("check", recipe, tmp_path, tmp_path / "absent.root")
    problems = [line for line in done.out.splitlines() if line.startswith("problem:")]
    expected = [
        ("cut.root", "truncated"),
        ("copy.root", "count twice"),
        ("old1.root", "old2.root", "no column 'eta'"),
        ("clash.root", "'eta' is a list of float32"),
        ("odd.root", "in no class"),
        ("absent.root", "no such file"),
    ]
    assert (done.status, len(problems)) == (1, len(expected)), done.out
    assert [words for words in expected if not any(all(word in line for word in words) for line in problems)] == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("select=kind != 1", "The class b is empty"),
        ("select=pt < 0", "No row is left"),
        ("splits={by: kind, values: {val: [9]}}", "The split val gets no row"),
        ("weights={value: eta}", "negative weight"),
        ("weights={method: reference, reference: x, classes: {x: pt < 0, y: pt > 0}}", "The weight class x is empty"),
    ],
)
def test_what_comes_out_empty_or_needs_a_decision_is_a_problem(tmp_path, recipe, change, words):
    done = command("check", recipe, *jet_files(tmp_path, [200]), "--set", change, "--json")
    found = json.loads(done.out)
    assert (done.status, found["ok"], len(found["problems"])) == (1, False, 1)
    assert words in found["problems"][0]


def test_one_class_in_each_file_and_an_empty_file_are_no_problem(tmp_path, recipe):
    assert dcdask.check(recipe, jet_files(tmp_path, [200, 0, 200, 200], kinds=[0, 0, 1, 2]), entries=1).ok


def test_a_column_of_missing_values_is_a_warning(tmp_path):
    found = dcdask.check({"define": {"x": "log(-pt)"}, "inputs": {"jet": "x"}}, jet_files(tmp_path, [20]))
    assert (found.ok, found.warnings) == (True, ["Every value that was looked at is missing in x."])


def test_a_wrong_pipeline_exits_with_2(tmp_path, recipe):
    done = command("check", recipe, *jet_files(tmp_path, [20]), "--set", "select=part_pt > 1", "--json")
    assert (done.status, "gives a list" in json.loads(done.out)["error"]) == (2, True)


def test_test_data_is_checked_against_its_store_on_a_cluster(tmp_path, recipe, client):
    store = convert(recipe, jet_files(tmp_path, [200]), tmp_path / "s.zarr").store
    file = write_root(tmp_path / "run.root", {k: v for k, v in jets(50).items() if k != "kind"})
    assert "no column 'kind'" in dcdask.check(store, file).problems[0]
    assert dcdask.check(store, file, client, no_truth=True).splits == {"test": (jets(50)["pt"] > 40).sum()}


def test_clusters_whose_attributes_differ_are_a_problem(tmp_path):
    for value, name in enumerate(["mass", "width"]):
        np.save(tmp_path / f"{name}.npy", np.full((1, 2), value))
        write(tmp_path / f"{name}.csv", f"{name}\n1.5\n")
    (problem,) = dcdask.check({"inputs": {"x": "attributes"}}, sorted(tmp_path.glob("*.npy"))).problems
    assert "different vocabularies for 'attributes'" in problem


def test_packs_of_equal_images_are_no_problem(tmp_path, monkeypatch):
    monkeypatch.setattr("dcdask.sources.packs.PACK_FILES", 1)
    assert dcdask.check(image_pipeline(), [save_image(tmp_path / f"{n}.png", noise(0)) for n in range(2)]).ok
