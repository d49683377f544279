"""Keep probabilities and weights against plain Python loops."""

import bisect
from collections import defaultdict

import numpy as np
import pytest
import uproot
from helpers import PIPELINE, convert, jets, write_root

import dcdask
from dcdask.errors import DataError, DcdaskWarning, PipelineError

BINS = {"pt": [25, 40, 60, 100, 150], "eta": [-1.5, 0, 1.5]}
ROWS = 900


@pytest.fixture(scope="module")
def table():
    return jets(ROWS) | {"w": np.random.default_rng(1).normal(1, 0.8, ROWS).astype("f4")}


@pytest.fixture
def weighed(table, tmp_path):
    def run(weights, columns=table, **sections):
        files = [tmp_path / "a.root", tmp_path / "b.root"]
        for file, rows in zip(files, (slice(0, 300), slice(300, None)), strict=True):
            if not file.exists():
                write_root(file, {name: values[rows] for name, values in columns.items()})
        return convert(PIPELINE | {"weights": weights} | sections, files, tmp_path / "s.zarr")

    return run


def cell_of(pt, eta, outside):
    if outside == "zero" and not (25 <= pt <= 150 and -1.5 <= eta <= 1.5):
        return None
    return tuple(bisect.bisect_right(edges[1:-1], x) for x, edges in zip((pt, eta), BINS.values(), strict=True))


def looped(table, classes, w, method, outside="edge", clip=None, shares=None, training=None):
    """Each row's K, and its weight."""
    training = np.ones(ROWS, bool) if training is None else training
    cells = [cell_of(pt, eta, outside) for pt, eta in zip(table["pt"], table["eta"], strict=True)]
    h = {c: defaultdict(float) for c in set(classes)}
    for c, cell, value, counts in zip(classes, cells, w, training, strict=True):
        if cell and counts:
            h[c][cell] += abs(float(value))
    keep = {}
    for c, own in h.items():
        if method == "reference":
            ratio = {cell: h[0].get(cell, 0) / n for cell, n in own.items()}
            top = np.percentile([r for r in ratio.values() if r], 100 - (clip or 0))
            keep[c] = {cell: min(r / top, 1) for cell, r in ratio.items()}
        elif method == "flat":
            keep[c] = {cell: min(np.percentile(list(own.values()), clip or 0) / n, 1) for cell, n in own.items()}
        else:
            keep[c] = {cell: min(o.get(cell, 0) for o in h.values()) / n if method else 1 for cell, n in own.items()}
    if shares:
        supply = {c: sum(h[c][cell] * k for cell, k in keep[c].items()) / shares[c] for c in h}
        keep = {c: {cell: k * min(supply.values()) / supply[c] for cell, k in keep[c].items()} for c in h}
    k = np.array([keep[c].get(cell, 1) if cell else 0 for c, cell in zip(classes, cells, strict=True)])
    return k, k * w / np.abs(k * w)[training].mean()


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("reference", {}),
        ("reference", {"outside": "zero", "clip": 20}),
        ("flat", {}),
        ("flat", {"clip": 30, "shares": [1, 2, 0.5]}),
        ("lowest", {"outside": "zero"}),
        (None, {"shares": [3, 1, 1]}),
    ],
)
def test_each_method_gives_the_weights_of_a_loop(table, weighed, method, options):
    weights = {
        "method": method,
        "reference": "a" if method == "reference" else None,
        "bins": BINS,
        "outside": options.get("outside", "edge"),
        "clip_percentile": options.get("clip"),
        "class_shares": dict(zip("abc", options["shares"], strict=True)) if "shares" in options else None,
    }
    dc = weighed(weights, splits={"by": "id", "fractions": {"train": 0.7, "val": 0.3}})
    batch = dc.to_numpy(metadata="id")
    training = np.isin(table["id"], dc["train"].metadata()["id"])
    k, expected = looped(table, table["kind"], np.ones(ROWS), method, **options, training=training)
    np.testing.assert_allclose(batch["weight"], expected[batch["id"]], rtol=1e-6)
    np.testing.assert_allclose(k * dc.weighter.factor, expected, rtol=1e-9)
    yields = np.bincount(table["kind"][training], k[training])
    np.testing.assert_allclose(list(dc.class_weights().values()), yields.mean() / yields)
    if "shares" in options:
        np.testing.assert_allclose(yields / yields.sum(), np.divide(options["shares"], sum(options["shares"])))


@pytest.mark.parametrize("negative", ["keep", "abs", "drop"])
def test_negative_weights(table, weighed, negative):
    dc = weighed({"method": "flat", "bins": BINS, "value": "w", "negative": negative})
    w = table["w"].astype(float)
    kept = w >= 0 if negative == "drop" else np.ones(ROWS, bool)
    _, expected = looped(table, table["kind"], np.abs(w) if negative == "abs" else w, "flat", training=kept)
    np.testing.assert_allclose(dc.to_numpy()["weight"], expected[kept], rtol=1e-6)
    assert dc.ledger.get("negative weight", np.zeros(1)).sum() == (~kept).sum()


@pytest.mark.parametrize(
    ("weights", "error", "words"),
    [
        ({"value": "w"}, DataError, "weights.negative"),
        ({"value": "log(eta)"}, DataError, "not a finite number"),
        ({"value": "0"}, DataError, "Every training row has weight 0"),
        ({"classes": {"x": "kind == 0"}}, DataError, "none of `weights.classes`"),
        ({"class_shares": {"a": 1}}, PipelineError, "a share for each"),
        ({"bins": {"part_pt": [0, 1]}}, PipelineError, "gives a list"),
        ({"bins": {"pt": [2, 1]}}, PipelineError, "rising order"),
        ({"method": "reference", "reference": "x", "classes": {"x": "pt < 0", "y": "pt > 0"}}, DataError, "'x' has no"),
    ],
)
def test_refusals(weighed, weights, error, words):
    with pytest.raises(error, match=words):
        weighed(weights)


def test_weight_classes_may_be_finer_than_the_labels(table, weighed):
    fine = {"x": "kind == 0", "even": "kind == 1 and id % 2 == 0", "odd": "kind == 1 and id % 2 == 1"}
    weights = {"method": "reference", "reference": "x", "bins": BINS, "classes": fine, "unmatched": "zero"}
    dc = weighed(weights)
    inside = table["kind"] < 2
    classes = np.where(table["kind"] == 1, 1 + table["id"] % 2, 0)
    k = looped(table, classes, np.ones(ROWS), "reference", training=inside)[0] * inside
    np.testing.assert_allclose(dc.to_numpy()["weight"], k / k.mean(), rtol=1e-6)
    assert (dc.classes, list(dc.weighter.keep)) == (["a", "b", "c"], ["x", "even", "odd"])


def test_bins_are_closed_on_the_left_and_the_last_on_both_sides(tmp_path):
    file = write_root(tmp_path / "a.root", {"x": np.array([-1, 0, 0.5, 1, 2, 2.5, np.nan])})
    pipeline = {"inputs": {"x": "x"}, "weights": {"bins": {"x": [0, 1, 2]}}}
    with pytest.raises(DataError, match="1 training row.* missing value in x"):
        convert(pipeline, file, tmp_path / "s.zarr")
    edge = convert(pipeline, file, tmp_path / "s.zarr", set=["select=isfinite(x)"])
    zero = convert(pipeline, file, tmp_path / "s.zarr", set=["weights.outside=zero"])
    assert (edge.weighter.counts["all"].tolist(), zero.weighter.counts["all"].tolist()) == ([3, 3], [2, 2])
    assert (zero.to_numpy()["weight"] > 0).tolist() == [False, True, True, True, True, False, False]


def test_a_nearly_empty_bin_sets_the_scale_only_without_clip_percentile(tmp_path):
    file = write_root(tmp_path / "a.root", {"x": np.repeat([0.5, 1.5, 2.5, 3.5], [1, 200, 400, 800])})
    pipeline = {"inputs": {"x": "x"}, "weights": {"method": "flat", "bins": {"x": range(5)}}}
    plain = convert(pipeline, file, tmp_path / "s.zarr")
    clipped = convert(pipeline, file, tmp_path / "s.zarr", set=["weights.clip_percentile=10"])
    np.testing.assert_allclose(plain.weighter.keep["all"], [1, 1 / 200, 1 / 400, 1 / 800])
    np.testing.assert_allclose(clipped.weighter.keep["all"], [1, 1, 240 / 400, 240 / 800])


def test_bins_may_be_three_expressions_and_open_ended(table, weighed):
    bins = {"pt": [0, 50, np.inf], "abs(eta)": [0, 1, 2], "count(part_pt)": [0, 3, 7]}
    values = np.column_stack([table["pt"], abs(table["eta"]), list(map(len, table["part_pt"]))])[table["kind"] == 1]
    expected = np.histogramdd(values, [[0, 50, 1e9], [0, 1, 2], [0, 3, 7]])[0]
    np.testing.assert_array_equal(
        weighed({"method": "flat", "bins": bins}).weighter.keep["b"], expected.min() / expected
    )


@pytest.mark.parametrize("method", ["reference", "flat", "lowest"])
def test_an_empty_class_and_an_empty_bin_give_finite_tables_and_a_warning(weighed, method):
    weights = {"method": method, "bins": {"pt": [0, 1, 50, 500]}, "class_shares": "equal"}
    with pytest.warns(DcdaskWarning, match="class c"):
        dc = weighed(weights | ({"reference": "a"} if method == "reference" else {}), select="kind < 2")
    assert dc.weighter.keep["c"].tolist() == [1, 1, 1]
    assert dc.weighter.keep["b"][0] == dc.class_weights()["c"] == 1
    assert dc.to_numpy()["weight"].mean() == pytest.approx(1)


def test_classes_from_a_name_column_are_weighted_by_name(table, weighed):
    define = {"animal": "'zebra' if kind == 0 else 'ant' if kind == 1 else 'moth'"}
    dc = weighed(
        {"method": "reference", "reference": "zebra", "bins": BINS}, define=define, labels={"column": "animal"}
    )
    _, expected = looped(table, table["kind"], np.ones(ROWS), "reference")
    np.testing.assert_allclose(dc.to_numpy()["weight"], expected, rtol=1e-6)


def test_resampling_and_weighting_give_one_distribution(table, weighed):
    dc = weighed({"method": "flat", "bins": {"pt": BINS["pt"]}, "value": "abs(w)"})
    whole, loader = dc.to_numpy(metadata="pt"), dc.batches(ROWS, shuffle=True, resample=True, metadata="pt")
    edges = [0, *BINS["pt"][1:-1], 1e9]
    drawn = sum(np.histogram(b["pt"], edges, weights=b["weight"])[0] for _ in range(60) for b in loader) / 60
    np.testing.assert_allclose(drawn, np.histogram(whole["pt"], edges, weights=whole["weight"])[0], rtol=0.05)


XSEC = {"dy": 6077, "tt": 831.8}


@pytest.fixture
def samples(tmp_path):
    """Three files of two samples; `Runs` holds the sum of weights from before a skim."""
    tables = {}
    for number, name in enumerate(["dy_1", "tt_1", "dy_2"]):
        w = np.random.default_rng(number).normal(2 + 50 * number, 2, 100).astype("f4")
        tables[name] = jets(100, 100 * number) | {"genWeight": w}
        with uproot.update(write_root(tmp_path / f"{name}.root", tables[name], "Events")) as file:
            file.mktree("Runs", {"genEventSumw": "f8"}).extend({"genEventSumw": [1000.0 * (number + 1), 50.0]})
        tables[name]["total"] = 1000.0 * (number + 1) + 50
    return tables


@pytest.mark.parametrize("summed", ["genWeight", "Runs/genEventSumw"])
@pytest.mark.parametrize("rows", [None, "part"])
def test_per_sample_weights_equal_a_loop_also_after_an_append(samples, tmp_path, summed, rows):
    pipeline = {
        "source": {"rows": rows},
        "samples": {name: {"match": f"{name}_*", "xsec": xsec} for name, xsec in XSEC.items()},
        "select": "pt > 40",
        "inputs": {"jet": "pt"},
        "labels": {"column": "sample"},
        "weights": {"value": "genWeight", "negative": "keep", "per_sample": {"total": "xsec", "sum": summed}},
    }
    for names in (["dy_1", "tt_1"], ["dy_1", "tt_1", "dy_2"]):
        dc = convert(pipeline, [tmp_path / f"{name}.root" for name in names], tmp_path / "s.zarr")
        sums, expected = defaultdict(float), []
        for name in names:
            sums[name[:2]] += samples[name]["total"] if "/" in summed else sum(map(float, samples[name]["genWeight"]))
        for name in names:
            for pt, w, parts in zip(*(samples[name][key] for key in ("pt", "genWeight", "part_pt")), strict=True):
                expected += [XSEC[name[:2]] * float(w) / sums[name[:2]]] * int(pt > 40) * (len(parts) if rows else 1)
        np.testing.assert_allclose(dc.to_numpy()["weight"] / dc.weighter.factor, expected, rtol=1e-6)
        assert np.abs(expected).mean() * dc.weighter.factor == pytest.approx(1)
    assert (dc.run.tasks_run, dc.classes, dc.files["sample"].tolist()) == (1, ["dy", "tt"], ["dy", "tt", "dy"])
    again = convert(pipeline, dc.files["path"], tmp_path / "s.zarr", set=["samples.tt.xsec=8318"])
    ratio = again.to_numpy()["weight"] / again.weighter.factor / expected
    assert again.run.tasks_run == 0
    np.testing.assert_allclose(ratio, np.where(again.to_numpy()["label"] == 1, 10, 1), rtol=1e-6)


@pytest.mark.parametrize(("given", "words"), [({"dy": "dy_*"}, "matches none"), ({"a": "*_1*", "b": "tt*"}, "a and b")])
def test_a_file_belongs_to_exactly_one_sample(samples, tmp_path, given, words):
    with pytest.raises(DataError, match=f"tt_1.root: its path .*{words}"):
        convert(PIPELINE | {"samples": given}, tmp_path / "tt_1.root", tmp_path / "s.zarr")


def test_two_stores_that_each_scale_the_same_sample_are_not_put_together(tmp_path):
    weights = {"value": "pt", "per_sample": {"total": "xsec", "sum": "pt"}}
    pipeline = PIPELINE | {"samples": {"dy": {"match": "*.root", "xsec": 5}}, "weights": weights}
    a, b = (convert(pipeline, write_root(tmp_path / f"{n}.root", jets(20, n)), tmp_path / str(n)) for n in (0, 20))
    for combine in lambda: a + b.with_stats(a), lambda: dcdask.mix({"a": a, "b": b}):
        with pytest.raises(dcdask.UsageError, match="sample 'dy'.*count twice"):
            combine()
    assert len(a.filter("id < 5") + a.filter("id >= 5")) == 20
