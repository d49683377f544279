"""The report, `plot` and `show` on images, sequences, tables and composed views."""

import re

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from helpers import convert, write_root
from PIL import Image

import dcdask
from dcdask.report.survey import surveys


def plots(html):
    return re.findall('role="img" aria-label="(.*?)"', html)


def assert_counts(dc, label, values):
    (survey,) = surveys(("", dc.view))
    histogram = survey.of(next(each for each in survey.variables if each.label == label))
    values = ak.to_numpy(ak.ravel(values))
    np.testing.assert_array_equal(histogram.counts.sum(axis=0), np.histogram(values, histogram.edges)[0])
    assert histogram.slots.sum() == len(values)
    return survey


def test_photographs_get_a_histogram_for_each_colour_and_a_mean_for_each_class(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 8, 10, 3), np.uint8)
    for name, images in zip(["cat", "dog"], pixels, strict=True):
        (tmp_path / "in" / name).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(tmp_path / "in" / name / f"{number}.png")
    pipeline = {"source": {"format": "images"}, "inputs": {"x": "image"}, "labels": {"column": "class_name"}}
    dc = convert(pipeline, tmp_path / "in", tmp_path / "pets.zarr")
    survey = assert_counts(dc, "image[2]", pixels[..., 2])
    np.testing.assert_array_equal(survey.sums.images["image"][:2], pixels.sum(axis=1))
    html = dc.report().html
    assert plots(html) == [
        *(f"Histogram of x.image[{n}]" for n in range(3)),
        "image: mean of cat",
        "image: mean of dog",
    ]
    assert "6 files in" in html
    assert plots(dc.show(2)._repr_html_()) == ["image", "image"]


def test_jet_images(make):
    grid = {"eta": "part_eta", "phi": "part_pt / 20", "pixels": 5, "half_width": 0.5}
    dc = make(inputs={"image": {"columns": "part_pt", "grid": grid, "normalize": "none"}}, weights=None, files=1)
    assert_counts(dc, "sum(part_pt)", dc.to_numpy()["image"])
    report = dc.report()
    assert (len(plots(report.html)), report.findings) == (4, [])


def test_wide_arrays_are_pooled_and_narrow_ones_are_not(tmp_path):
    rng = np.random.default_rng(0)
    frames = ak.unflatten(rng.normal(size=(300, 3)), np.arange(25))
    columns = {"frames": frames, "vector": rng.normal(size=(25, 100)), "words": ["a <b>"] * 25}
    ak.to_parquet(ak.Array(columns), tmp_path / "rows.parquet")
    pipeline = {"inputs": {"frames": "frames", "vector": "vector"}, "targets": {"words": "words"}}
    dc = convert(pipeline, tmp_path / "rows.parquet", tmp_path / "rows.zarr")
    assert_counts(dc, "frames[1]", frames[..., 1])
    assert_counts(dc, "vector", columns["vector"])
    assert len(plots(dc.report().html)) == 3 + 1 + 1
    assert "a &lt;b&gt;" in dc.show(13)._repr_html_()
    assert dc.plot("frames[1]").get_legend() is None


def test_one_row_of_extreme_values(tmp_path):
    values = {"id": np.array([2**63 - 1]), "huge": [1e308], "tiny": [1e-320], "flag": [True], "nothing": [np.nan]}
    pipeline = {"inputs": {"x": {"columns": list(values), "dtype": "float64"}}}
    dc = convert(pipeline, write_root(tmp_path / "a.root", values), tmp_path / "a.zarr")
    assert [finding.kind for finding in dc.report(compare=dc).findings] == [*["constant"] * 4, "mostly missing"]


@pytest.mark.parametrize(
    "composed",
    [
        lambda dc: dc.segments(2),
        lambda dc: dcdask.mix({"low": dc.filter("id < 1000"), "high": dc.filter("id >= 1000")}, order="random"),
        lambda dc: dc.join(pd.DataFrame({"id": range(2400), "score": np.sin(range(2400))}), on="id"),
        lambda dc: dc["val"] + dc["train"].sample(0.5),
    ],
    ids=["segments", "mix", "join", "sum"],
)
def test_composed_views(clean, composed, tmp_path):
    dc = composed(clean)
    for own in dc, dc.save(tmp_path / "saved.zarr"):
        assert_counts(own, "part_pt", own.to_awkward("part_pt").part_pt)
        assert own.show(2)._repr_html_().count("<b>Row") == 2
        assert f"{len(own):,} rows" in own._repr_html_()
    report = dc.report()
    assert report.findings == []
    assert "4 files in" in report.html
