"""Plotted counts are NumPy's."""

import awkward as ak
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch

import dcdask
from dcdask.columns import Column
from dcdask.report.histograms import Filler, edges_for
from dcdask.report.survey import surveys
from dcdask.report.variables import Quantity


def curves(ax):
    return {patch.get_label(): patch.get_data() for patch in ax.patches if isinstance(patch, StepPatch)}


def assert_counts(ax, expected):
    """`expected` has the values of each curve."""
    assert list(curves(ax)) == list(expected)
    for name, (counts, edges, _) in curves(ax).items():
        values = ak.to_numpy(ak.ravel(expected[name])).astype(float)
        np.testing.assert_array_equal(counts, np.histogram(values, edges)[0])


def by_class(dc, values):
    return {name: values[dc.to_awkward("label").label == number] for number, name in enumerate(dc.classes)}


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("pt", lambda rows: rows.pt),
        ("part.part_eta", lambda rows: rows.part_eta),
        ("id", lambda rows: rows.id),
        ("count(part_pt)", lambda rows: ak.num(rows.part_pt)),
        ("part_pt * eta", lambda rows: rows.part_pt * rows.eta),
        ("pt > 50", lambda rows: rows.pt > 50),
    ],
)
def test_counts_by_class_cover_every_value(clean, column, values):
    own = values(clean.to_awkward())
    ax = clean.plot(column)
    assert_counts(ax, by_class(clean, own))
    assert sum(curve.values.sum() for curve in curves(ax).values()) == len(ak.ravel(own))
    assert ax.get_xlabel() == column.removeprefix("part.")
    assert ax.get_ylabel() == ("rows" if own.ndim == 1 else "elements")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == clean.classes


@pytest.mark.parametrize("bins", [{"bins": 7}, {"bins": 9, "range": (30, 80)}, {"bins": [20, 21, 22, 50, 500]}])
def test_bins_and_range_mean_what_they_do_in_numpy(clean, bins):
    view = clean["val"].filter("eta > 0")
    (curve,) = curves(view.plot("pt", by=None, **bins)).values()
    counts, edges = np.histogram(view.metadata().pt.astype(float), **bins)
    np.testing.assert_array_equal(curve.edges, edges)
    np.testing.assert_array_equal(curve.values, counts)


def test_curves_by_any_expression(clean):
    rows = clean.metadata()
    assert_counts(clean.plot("pt", by="split"), {name: own.pt.to_numpy() for name, own in rows.groupby("split")})
    expected = {f"id % 2: {rest}": own.pt.to_numpy() for rest, own in rows.groupby(rows.id % 2)}
    assert_counts(clean.plot("pt", by="id % 2"), expected)


def test_rows_without_a_value_to_group_by_get_a_curve_of_their_own(clean):
    rows = clean.metadata("eta")
    expected = {"sqrt(eta) * 0: 0.0": rows.pt[rows.eta >= 0].to_numpy(), "missing": rows.pt[rows.eta < 0].to_numpy()}
    assert_counts(clean.plot("pt", by="sqrt(eta) * 0"), expected)


def test_weighted_shares_use_the_weight_of_batches(clean):
    batch = clean.to_numpy(metadata="pt")
    for number, curve in enumerate(curves(clean.plot("pt", weighted=True, normalize=True)).values()):
        own = batch["label"] == number
        sums = np.histogram(batch["pt"][own], curve.edges, weights=batch["weight"][own].astype(float))[0]
        np.testing.assert_allclose(curve.values, sums / sums.sum(), atol=1e-7)


def test_small_classes_share_a_curve(make):
    dc = make(lambda own, _: {"kind": np.minimum(own["id"] % 40, own["id"] % 13)}, labels={"column": "kind"})
    rows = dc.metadata()
    expected = {str(label): own.pt.to_numpy() for label, own in rows.groupby("label") if label < 10}
    assert_counts(dc.plot("pt"), expected | {"all others": rows.pt[rows.label >= 10].to_numpy()})


def test_a_second_view_overlays_on_the_same_axes(clean):
    ax = clean["train"].plot("eta", by=None, label="train")
    assert clean["val"].plot("eta", by=None, ax=ax, label="val", ls="--", lw=3) is ax
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["train", "val"]
    assert ax.get_ylim()[1] > curves(ax)["train"].values.max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"column": "ptt"}, "Did you mean 'pt'"),
        ({"column": "source_file"}, "holds text"),
        ({"column": 3}, "as text"),
        ({"by": "part_pt"}, "gives a list"),
        *(({"bins": bad}, "bins cannot be used") for bad in (0, 2.5, "auto", 10**9, [3], [1, 1], [2, 1], [0, np.inf])),
        *(({"range": bad}, "bins cannot be used") for bad in ((2, 1), (0, np.nan), 5)),
    ],
)
def test_a_wrong_call_is_explained(clean, arguments, message):
    with pytest.raises(dcdask.UsageError, match=message):
        clean.plot(**{"column": "pt"} | arguments)


@pytest.mark.parametrize("seed", range(40))
def test_every_value_lands_where_numpy_puts_it(seed):
    """Also values on the edges, of any size and type, and in bins chosen from a part of them."""
    rng = np.random.default_rng(seed)
    scale, shift = 10.0 ** rng.choice([-310, -30, 0, 0, 2, 18, 307]), rng.choice([0, 0, 1, 1e9])
    with np.errstate(all="ignore"):
        values = shift + scale * rng.standard_t(3, 500)
        values = values.astype(rng.choice(["f8", "f8", "f4", "i8"]))
        edges = edges_for(values[np.isfinite(values)][:50].astype(float))
        values = np.concatenate([values, edges.astype(values.dtype)])
    groups, filler = rng.integers(0, 2, len(values)), Filler({Quantity("x"): edges}, 2)
    (histogram,) = filler.histograms(filler({"x": Column(values)}, groups)).values()
    assert (np.diff(edges) > 0).all()
    for group, slots in enumerate(histogram.slots):
        own = values[groups == group].astype(float)
        finite = own[np.isfinite(own)]
        inside = np.histogram(finite, edges)[0]
        assert slots.tolist() == [sum(finite < edges[0]), *inside, sum(finite > edges[-1]), len(own) - len(finite)]
        assert histogram.low[group] == finite.min(initial=np.inf)
        assert histogram.high[group] == finite.max(initial=-np.inf)


def test_the_reports_histograms_and_weights_are_numpys(make, small_blocks):
    dc = make(lambda own, _: {"eta": np.where(own["id"] % 9, own["eta"], -1.5)}, rows=200).filter("id % 5 > 0")
    (survey,) = surveys(("jets", dc.view))
    rows, weights = dc.to_awkward(), dc.to_numpy()["weight"].astype(float)
    raw = {name: rows[name] for name in ("pt", "eta", "part_pt", "part_eta")} | {"length of part": ak.num(rows.part_pt)}
    assert [variable.label for variable in survey.variables] == list(raw)
    for variable in survey.variables:
        histogram = survey.of(variable)
        for counts, values in zip(histogram.counts, by_class(dc, raw[variable.label]).values(), strict=False):
            np.testing.assert_array_equal(counts, np.histogram(ak.to_numpy(ak.ravel(values)), histogram.edges)[0])
    control = survey.sums.control
    assert control.effective_rows[-1] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    edges, first = dc.weighter.bins["pt"], ak.to_numpy(rows.label == 0)
    pt = np.minimum(ak.to_numpy(rows.pt)[first], edges[-1])
    np.testing.assert_array_equal(control.spectra["pt"][0, 0], np.histogram(pt, edges)[0])
    after = np.histogram(pt, edges, weights=weights[first] / dc.weighter.factor)[0]
    np.testing.assert_allclose(control.spectra["pt"][1, 0], after, rtol=1e-5)


def test_the_report_draws_each_class_as_shares_of_its_values(make, monkeypatch):
    drawn = {}

    def keep(draw, description, *_):
        draw(drawn.setdefault(description, Figure().subplots()))

    monkeypatch.setattr("dcdask.report.figures.svg", keep)
    dc = make(define={"hard": "pt > 50"}, inputs={"jet": ["pt", "hard"]}, weights=None)
    dc.report()
    lines, bars = curves(drawn["Histogram of jet.pt"]), curves(drawn["Histogram of jet.hard"])
    for name, pt in by_class(dc, dc.metadata().pt.to_numpy()).items():
        np.testing.assert_allclose(lines[name].values * len(pt), np.histogram(pt, lines[name].edges)[0])
        np.testing.assert_allclose(bars[name].values, [np.mean(pt <= 50), 0, np.mean(pt > 50)])


def test_the_weighter_plots_training_spectra_before_and_after(clean):
    axes, batch = clean.weighter.plot(), clean["train"].to_numpy(metadata=["pt", "eta"])
    assert axes.shape == (2, 2)
    for line, (name, edges) in zip(axes, clean.weighter.bins.items(), strict=True):
        for ax, weights in zip(line, [np.ones(len(batch["pt"])), batch["weight"].astype(float)], strict=True):
            assert ax.get_xlabel() == name
            for number, curve in enumerate(curves(ax).values()):
                own = batch["label"] == number
                sums = np.histogram(np.minimum(batch[name][own], edges[-1]), edges, weights=weights[own])[0]
                np.testing.assert_allclose(curve.values, sums / sums.sum(), rtol=1e-5)


def test_a_name_is_not_read_as_a_formula_or_hidden(marked, markup):
    ax = marked.plot(markup["column"])
    with pytest.warns(UserWarning, match="Glyph"):
        ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 2
