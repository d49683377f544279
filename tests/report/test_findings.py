"""Each finding is raised by a planted fault, and none by clean data."""

import awkward as ak
import numpy as np
import pytest
from helpers import convert

import dcdask
from dcdask.demo import write_files


def found(dc):
    return [(finding.kind, finding.subject.rpartition("/")[2]) for finding in dc.report().findings]


def test_clean_data_raises_nothing(clean):
    report = clean.report()
    assert report.findings == []
    assert "Nothing was found" in report.html


@pytest.mark.parametrize(
    "shape",
    [
        {"files": 9, "kinds": (0, 1, 2)},
        {"files": 5, "kinds": (0, None, None, None, 2)},
        {"files": 30, "rows": 12},
        {"files": 6, "change": lambda own, number: {"part_pt": own["part_pt"] * 1.5**number}},
    ],
    ids=["one class a file", "pure and mixed files", "tiny files", "files in slices"],
)
def test_files_that_differ_by_design_or_chance_raise_nothing(make, shape):
    assert found(make(**shape, weights=None)) == []


def test_samples_are_not_compared_with_each_other(make):
    samples = {"odd": {"match": "*_3.root"}, "usual": {"match": "*_[012].root"}}
    assert found(make(lambda own, number: {"eta": own["eta"] + 3 * (number == 3)}, samples=samples)) == []


def test_stores_in_a_mix_are_not_compared_with_each_other(make):
    shifted = make(lambda own, _: {"eta": own["eta"] + 3}, files=1, seed=1, weights=None)
    assert found(dcdask.mix({"usual": make(weights=None), "shifted": shifted})) == []


def test_the_demo_raises_nothing(tmp_path):
    files = write_files(tmp_path)
    assert found(convert(tmp_path / "pipeline.yaml", files, tmp_path / "jets.zarr")) == []


def test_a_constant_column(make):
    assert found(make(lambda own, _: {"part_eta": own["part_eta"] * 0 + 7})) == [("constant", "part.part_eta")]


@pytest.mark.parametrize("is_list", [False, True])
def test_constant_and_missing_channels_of_a_wide_array(tmp_path, small_blocks, is_list):
    values = np.random.default_rng(0).normal(size=(60, 40)).astype("f4")
    values[:, [3, 20, 39]], values[:40, 7], values[:9, 3], values[59, 20] = 5, -999, np.inf, 6
    column = ak.unflatten(values, np.tile([0, 1, 2], 20)) if is_list else values
    ak.to_parquet(ak.Array({"v": column}), tmp_path / "a.parquet")
    dc = convert({"inputs": {"x": {"columns": "v", "missing": -999}}}, tmp_path / "a.parquet", tmp_path / "s")
    assert [(finding.subject, finding.text) for finding in dc.report().findings] == [
        ("x.v", "is mostly missing in 1 of its 40 channels: 7."),
        ("x.v", "is constant in 2 of its 40 channels: 3, 39."),
    ]


def test_one_different_value_is_not_constant(make):
    assert found(make(lambda own, _: {"eta": (own["id"] == 1234) * 1.0}, weights=None)) == []


@pytest.mark.parametrize("absent", [np.nan, np.inf, -999])
def test_a_mostly_missing_column(make, absent):
    dc = make(
        lambda own, _: {"x": np.where(own["id"] % 4, absent, own["eta"])},
        inputs={"jet": {"columns": ["pt", "x"], "missing": -999}},
    )
    (finding,) = dc.report().findings
    assert (finding.kind, finding.subject, finding.text) == (
        "mostly missing",
        "jet.x",
        "is missing in 75% of its rows.",
    )


def test_lists_that_are_all_empty(make):
    dc = make(inputs={"part": {"columns": "part_pt", "where": "part_pt < 0"}})
    assert found(dc) == [("mostly missing", "part.part_pt")]


def test_an_empty_class(make):
    assert found(make(lambda own, _: {"kind": own["kind"] % 2})) == [("empty class", "c")]


def test_a_class_that_is_absent_from_one_split(clean):
    (finding,) = clean.filter("split == 'train' or label != 1").report().findings
    assert (finding.kind, finding.subject, finding.text) == ("empty class", "b", "has no rows in val.")


def test_an_empty_bin(make):
    (finding,) = make(select="kind != 1 or pt < 60 or eta < 0").report().findings
    assert (finding.kind, finding.subject) == ("empty bins", "b")
    assert "1 of the weighter's 6 bins, the first at pt 60 to 200, eta 0 to 2" in finding.text


def test_uneven_weights(make):
    assert found(make(weights={"value": "where(id % 100 == 0, 1000, 1)"})) == [("uneven weights", "weight")]


def test_heavy_truncation(make):
    dc = make(inputs={"part": {"columns": "part_pt", "length": 3}})
    lengths = ak.to_numpy(ak.num(dc.to_awkward("part_pt").part_pt))
    (finding,) = dc.report().findings
    assert (finding.kind, finding.subject) == ("truncation", "part")
    assert f"{np.mean(lengths > 3):.1%} of the rows" in finding.text
    assert f"{np.maximum(lengths - 3, 0).sum() / lengths.sum():.1%} of its elements" in finding.text


@pytest.mark.parametrize(
    ("column", "fault"),
    [
        ("eta", lambda values: values + 1.5),
        ("part_eta", lambda values: values * 1000),
        ("part_pt", lambda values: values * 0),
        ("eta", lambda values: np.where(np.arange(len(values)) % 3, values, np.nan)),
    ],
    ids=["shifted", "other units", "zeroed", "gaps"],
)
def test_a_file_unlike_the_others(make, column, fault):
    (finding,) = make(lambda own, n: n == 2 and {column: fault(own[column])}, weights=None).report().findings
    assert (finding.kind, finding.subject[-11:]) == ("odd file", "jets_2.root")
    assert finding.text.endswith(f".{column}.")


def test_an_odd_file_among_files_of_one_class_each(make):
    dc = make(lambda own, number: number == 4 and {"pt": own["pt"] * 1000}, files=9, kinds=(0, 1, 2), weights=None)
    assert found(dc) == [("odd file", "jets_4.root")]


def test_a_skipped_file(make, tmp_path):
    dc = make()
    (tmp_path / "bad.root").write_text("no ROOT file")
    again = convert(dc.pipeline, [*dc.files.path, tmp_path / "bad.root"], dc.store, skip_bad=True)
    assert found(again) == [("skipped file", "bad.root")]


@pytest.mark.parametrize(
    ("leak", "classes"),
    [
        ("kind", "a, b, c"),
        ("(kind == 1) + eta / 10", "b"),
        ("where(kind == 2, -999, eta)", "c"),
        ("where(kind == 0, -abs(eta), abs(eta)) + 0.03", "a"),
        ("part_eta / 100 + (kind == 2)", "c"),
    ],
    ids=["the label", "with noise", "missing in one class", "touching ranges", "in a list"],
)
def test_a_column_that_gives_the_label_away(make, leak, classes):
    (finding,) = (
        make(define={"x": leak}, inputs={"jet": "pt", "own": {"columns": "x", "missing": -999}}).report().findings
    )
    assert (finding.kind, finding.subject, finding.text) == (
        "gives the label away",
        "own.x",
        f"alone identifies {classes}.",
    )


def test_a_column_that_gives_one_of_many_labels_away(make):
    many = make(
        lambda own, _: {"kind": own["id"] * 7 % 100},
        labels={"column": "kind"},
        splits=None,
        weights=None,
        define={"x": "kind * 37 % 101"},
        inputs={"jet": ["eta", "x"]},
    )
    assert found(many) == [("gives the label away", "jet.x")]


def test_a_column_that_gives_the_smallest_of_many_classes_away(make, monkeypatch):
    monkeypatch.setattr("dcdask.report.leaks._HISTOGRAMS", 30)
    many = make(
        lambda own, _: {"kind": np.where(own["id"] % 60, own["id"] // 7 % 14, 14)},
        labels={"column": "kind"},
        weights=None,
        define={"x": "where(kind == 14, 0, eta + where(eta > 0, 1, -1))"},
        inputs={"jet": ["eta", "pt", "x"]},
    )
    assert [(each.subject, each.text) for each in many.report().findings] == [("jet.x", "alone identifies 14.")]


def test_a_strong_but_honest_column_is_no_leak(make):
    assert found(make(define={"x": "kind * 3 + eta"}, inputs={"jet": ["pt", "x"]})) == []


def test_a_target_that_is_also_an_input(make):
    assert found(make(targets={"truth": "eta"})) == [("gives the label away", "jet.eta")]


def test_the_constant_column_of_real_jets(data, tmp_path):
    dc = convert("deepntuple", data / "deepntuple" / "ntuple_ttbar.root", tmp_path / "jets.zarr")
    assert ("constant", "charged.Cpfcan_highPurity") in found(dc)
