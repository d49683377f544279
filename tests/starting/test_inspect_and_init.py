"""`dcdask inspect` and `dcdask init`."""

import json

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from helpers import command, convert, jets, write_root

import dcdask
from dcdask.errors import DataError


@pytest.fixture
def two_trees(tmp_path):
    path = write_root(tmp_path / "a.root", jets(300) | {"nested": np.zeros((300, 2, 3))}, "deep/jets")
    with uproot.update(path) as file:
        file.mktree("runs", {"run": "i4"}).extend({"run": [7]})
    return path


def started(files, folder, **source):
    """The collection that the starter pipeline gives, as it stands."""
    dcdask.init(files, folder / "p.yaml", **source)
    return convert(folder / "p.yaml", files, folder / "s.zarr")


def test_inspect_lists_each_tree_with_its_columns(two_trees):
    found = {table["tree"]: table for table in json.loads(command("inspect", two_trees, "--json").out)["tables"]}
    assert {tree: table["entries"] for tree, table in found.items()} == {"deep/jets": 300, "runs": 1}
    types = {column["name"]: column["type"] for column in found["deep/jets"]["columns"]}
    assert (types["id"], types["part_pt"], types["nested"]) == ("int64", "a list of float32", "float64[2][3]")
    lines = command("inspect", two_trees, "--tree", "deep/jets", "--columns", "part_*").out.splitlines()
    assert [line.split()[0] for line in lines[2:]] == ["deep/jets:", "part_pt", "part_eta"]


def test_a_name_stays_text_in_a_notebook_and_in_a_starter(tmp_path):
    odd = {"<b>": [1.0, 2], "a: #b": [3.0, 1], "gen_\nselect: 0": [0.0, 1], "pi": [1.0, 5], "true": [2.0, 0]}
    ak.to_parquet(ak.Array(odd), file := tmp_path / "a\nb.parquet")
    assert "&lt;b&gt;" in dcdask.inspect(file)._repr_html_()
    assert list(started(file, tmp_path).stats.loc["features"]["max"].items()) == [
        ("<b>", 2), ("a: #b", 3), ("pi", 5), ("true", 2),
    ]  # fmt: skip


def test_a_column_without_a_place_in_the_data_model_is_marked_and_left_out(tmp_path):
    ak.to_parquet(ak.Array({"x": [1.0, 2.0], "deep": [[[1]], []]}), file := tmp_path / "a.parquet")
    assert [column.type for column in dcdask.inspect(file).tables[0].columns] == ["float64", "unusable"]
    assert started(file, tmp_path).shapes == {"features": (1,)}


@pytest.mark.parametrize("name", ["inspect", "init"])
@pytest.mark.parametrize(
    ("content", "words"), [(None, "no such file"), (b"text", "not a ROOT file"), (b"root", "damaged")]
)
def test_a_bad_file_is_named(tmp_path, name, content, words):
    if content:
        (tmp_path / "a.root").write_bytes(content)
    done = command(name, tmp_path / "a.root")
    assert (done.status, done.err.count("a.root: "), words in done.err) == (1, 1, True), done.err


def test_a_starter_takes_the_largest_tree_and_converts(two_trees, tmp_path):
    dc = started(two_trees, tmp_path)
    assert (dc.shapes["part"], dc.shapes["nested"], list(dc.splits)) == ((6, 2), (2, 3), ["train", "val", "test"])
    assert "# Other trees: runs." in (tmp_path / "p.yaml").read_text()
    assert command("init", two_trees).out == (tmp_path / "p.yaml").read_text()


def test_a_starter_replaces_no_file_unasked(two_trees, tmp_path):
    (output := tmp_path / "p.yaml").write_text("edited")
    assert (command("init", two_trees, "-o", output).status, output.read_text()) == (2, "edited")
    assert command("init", two_trees, "-o", two_trees, "--force").status == 2
    assert command("init", two_trees, "-o", output, "--force", "--rows", "part").status == 0
    assert len(convert(output, two_trees, tmp_path / "s.zarr")) == ak.count(jets(300)["part_pt"])


@pytest.mark.parametrize(
    ("truth", "classes", "labels"),
    [
        ({"isB": [1, 0, 0, 1], "isC": [0, 1, 0, 1]}, ["isB", "isC"], [0, 1, 0]),
        ({"label_x": [1, 1, 0, 0], "label_y": [0, 0, 1, 1], "isGood": [1] * 4}, ["label_x", "label_y"], [0, 0, 1, 1]),
        ({"label": [2, 0, 1, 1]}, ["0", "1", "2"], [2, 0, 1, 1]),
        ({"y": [-1, 1, 1, -1]}, ["-1", "1"], [0, 1, 1, 0]),
        ({"class": ["dog", "cat", "", "dog"]}, ["cat", "dog"], [1, 0, 1]),
        ({"target": [0.5, 1.5, 2, 3]}, [], None),
    ],
)
def test_truth_becomes_labels_or_targets_and_never_an_input(tmp_path, truth, classes, labels):
    others = {"x": [1.0, -999, 3, -999], "gen_pt": [1.0] * 4, "partonFlavour": [21] * 4, "event": range(4)}
    pd.DataFrame(others | truth).to_parquet(file := tmp_path / "a.parquet")
    dc = started(file, tmp_path)
    batch = dc.to_numpy()
    assert (list(dc.stats.index), dc.stats["min"].iloc[0], dc.classes) == ([("features", "x")], 1, classes)
    assert batch["label"].tolist() == labels if labels else batch["target"].tolist() == truth["target"]


def test_a_starter_copes_with_rows_beyond_those_that_it_looked_at(tmp_path):
    late = np.arange(10_050) >= 10_040
    flag = np.arange(10_050) % 2 == 0
    file = write_root(tmp_path / "a.root", {"x": late * 1.0, "isA": flag, "isB": ~flag ^ late})
    assert len(started(file, tmp_path)) == 10_045


def test_a_recordings_channels_form_one_input_without_its_markers(tmp_path):
    steps = np.arange(8.0)
    pd.DataFrame({"timestamps": steps, "TP9": steps, "AF7": -steps, "Marker0": steps > 5}).to_csv(
        file := tmp_path / "a.csv", index=False
    )
    assert started(file, tmp_path, format="recording", steps=4).shapes == {"series": (4, 2), "series_mask": (4,)}


def test_a_file_without_numbers_has_no_starter(tmp_path):
    pd.DataFrame({"word": ["a", "b"]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(DataError, match="a.parquet: none of its columns"):
        dcdask.init(tmp_path / "a.parquet")


def as_csv(folder, x, label):
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": label}).to_csv(folder / "a.csv", sep=";", index=False)
    return folder / "a.csv", {}


def as_npz(folder, x, label):
    np.savez(folder / "a.npz", x=x, label=label)
    return folder / "a.npz", {}


def as_hdf5(folder, x, label):
    with pytest.importorskip("h5py").File(folder / "a.h5", "w") as file:
        file["x"], file["label"] = x, label
    return folder / "a.h5", {}


def as_images(folder, x, label):
    image = pytest.importorskip("PIL.Image")
    for number, (values, each) in enumerate(zip(x, label, strict=True)):
        (folder / "images" / str(each)).mkdir(parents=True, exist_ok=True)
        image.fromarray(values[None].astype("u1")).save(folder / "images" / str(each) / f"{number}.png")
    return folder / "images", {"format": "images"}


def as_mnist(folder, x, label):
    for prefix, rows in {"train": slice(0, 4), "t10k": slice(4, 6)}.items():
        for kind, values in {"images-idx3": x[rows, None], "labels-idx1": label[rows]}.items():
            head = np.array([0x800 + values.ndim, *values.shape], ">u4")
            (folder / f"{prefix}-{kind}-ubyte").write_bytes(head.tobytes() + values.astype("u1").tobytes())
    return folder, {"format": "mnist"}


def in_memory(folder, x, label):
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "label": label}), {}


@pytest.mark.parametrize("write", [as_csv, as_npz, as_hdf5, as_images, as_mnist, in_memory])
def test_every_command_works_on_other_formats(tmp_path, write):
    (tmp_path / "in").mkdir()
    files, source = write(tmp_path / "in", np.arange(12.0).reshape(6, 2), np.array([0, 1, 0, 1, 1, 0]))
    assert dcdask.inspect(files, **source).tables[0].columns
    dc = started(files, tmp_path, **source)
    assert (dc.classes, np.bincount(dc.to_numpy()["label"]).tolist()) == (["0", "1"], [3, 3])
    assert dc.splits == ({"train": 4, "test": 2} if write is as_mnist else {"train": 6})
    found = dcdask.check(tmp_path / "p.yaml", files)
    assert (found.problems, found.splits) == ([], dc.splits)


@pytest.mark.slow
def test_a_starter_converts_real_files(data, tmp_path):
    files = [path for path in sorted(data.rglob("*")) if path.suffix in (".root", ".parquet", ".csv")]
    files = [
        path for path in files if not any(word in path.name for word in ("nano_dy", "HZZ-l", "issue261", "issue70"))
    ]
    assert len(files) > 12
    for file in files:
        (folder := tmp_path / file.name).mkdir()
        dc = started(file, folder)
        assert dcdask.check(folder / "p.yaml", file).rows == len(dc.to_numpy(metadata="source_entry")["source_entry"])


def test_a_starter_takes_no_input_that_holds_the_label_or_the_row_number(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(12.0).reshape(4, 3))
    (tmp_path / "a.csv").write_text(",label,age\n0,0,31\n1,0,25\n2,1,47\n3,1,19\n")
    dcdask.init(tmp_path / "a.npy", tmp_path / "p.yaml")
    inputs = dcdask.load_pipeline(tmp_path / "p.yaml").inputs.values()
    assert {column.name for spec in inputs for column in spec.columns} == {"data", "age"}
