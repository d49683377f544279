"""Models, names, tables and resuming."""

import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
import uproot
from helpers import PIPELINE, command, convert, jet_files
from onnx import TensorProto, helper, numpy_helper

import dcdask
from dcdask import RunError, UsageError

WEIGHTS = np.arange(6, dtype="f4").reshape(2, 3) / 7
OUTS = ["out", "out.parquet"]


def linear(batch):
    return batch["jet"] @ WEIGHTS + batch["part_mask"].sum(axis=1, keepdims=True, dtype="f4")


def write_onnx(path, weights=WEIGHTS, rows="B", jet=("jet", 2), mask=(4,), **saving):
    """`linear` as a graph, which takes its mask as floats."""
    nodes = [
        helper.make_node("MatMul", [jet[0], "weights"], ["product"]),
        helper.make_node("Flatten", ["part_mask"], ["flat"]),
        helper.make_node("MatMul", ["flat", "ones"], ["count"]),
        helper.make_node("Add", ["product", "count"], ["softmax"]),
    ]
    described = [(jet[0], [rows, jet[1]]), ("part_mask", [rows, *mask]), ("softmax", [rows, 3])]
    *inputs, output = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in described)
    constants = [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(np.ones((4, 1), "f4"), "ones")]
    graph = helper.make_graph(nodes, "linear", inputs, [output], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path, **saving)
    return path


def read(done):
    """The predictions of all files, as a DataFrame."""
    if done.output.endswith(".parquet"):
        return pd.read_parquet(done.output)
    return pd.DataFrame(uproot.concatenate(dict.fromkeys(done.files.values(), "predictions"), library="np"))


def probabilities(done):
    return read(done)[["prob_a", "prob_b", "prob_c"]].to_numpy()


@pytest.fixture
def several(tmp_path, monkeypatch):
    """Three files of 20 rows, each of them one task."""
    dc = convert(PIPELINE, jet_files(tmp_path, [20, 20, 20]), tmp_path / "store")
    monkeypatch.setattr("dcdask.serving.predict.PIECE_BYTES", int(dc.view.blocks.nbytes.min()) // 2)
    return dc


def test_a_table_has_the_rows_in_the_order_of_metadata(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr("dcdask.serving.predict.PIECE_BYTES", 5000)
    monkeypatch.setattr("dcdask.serving.table._GROUP_ROWS", 100)
    pipeline = PIPELINE | {"select": "pt > 30", "splits": {"by": "id", "fractions": {"train": 0.5, "val": 0.5}}}
    dc = convert(pipeline, jet_files(tmp_path, [300, 0, 50]), tmp_path / "store")
    done = dcdask.predict(dc, linear, tmp_path / "out" / "p.parquet", metadata=["id", "part_pt"], batch_size=16)
    table, known = read(done), dc.metadata("part_pt")
    assert done.tasks_run > 2
    assert list(table) == done.columns == ["source_file", "source_entry", "id", "part_pt", "prob_a", "prob_b", "prob_c"]
    for name in ("source_file", "source_entry", "id"):
        assert table[name].tolist() == known[name].tolist()
    assert list(map(list, table.part_pt)) == list(map(list, known.part_pt))
    np.testing.assert_allclose(probabilities(done), linear(dc.to_numpy()), atol=1e-5)
    assert os.listdir(tmp_path / "out") == ["p.parquet"]


@pytest.mark.parametrize("out", OUTS)
def test_the_model_sees_each_row_once_in_the_loaders_batches(dc, tmp_path, out):
    seen = []
    dcdask.predict(dc, lambda batch: seen.append(batch) or linear(batch), tmp_path / out, batch_size=8, metadata="id")
    whole = dc.to_numpy(metadata="id")
    assert max(len(batch["id"]) for batch in seen) == 8
    for key, values in whole.items():
        np.testing.assert_array_equal(np.concatenate([batch[key] for batch in seen]), values)


@pytest.mark.parametrize(
    ("model", "names", "expected"),
    [
        (lambda b: b["jet"][:, 0], "score", ["score"]),
        (lambda b: b["jet"][:, 0].tolist(), ["score"], ["score"]),
        (lambda b: b["jet"][:, :, None], ["x", "y"], ["x", "y"]),
        (lambda b: (b["jet"][:, 0], b["jet"]), None, ["prob_a", "prob_b", "prob_c"]),
        (
            lambda b: {"v": b["jet"], "p": linear(b), "n/2": b["label"]},
            None,
            ["v_0", "v_1", "p_a", "p_b", "p_c", "n_2"],
        ),
    ],
)
def test_what_a_model_returns_becomes_named_columns(dc, tmp_path, model, names, expected):
    table = read(dcdask.predict(dc, model, tmp_path / "out", names=names))
    assert list(table) == expected
    np.testing.assert_array_equal(table[expected[0]], dc.to_numpy()["jet"][:, 0])


def test_a_regression_is_named_after_its_targets(tmp_path):
    pipeline = {"inputs": PIPELINE["inputs"], "targets": {"energy": "2 * pt"}}
    dc = convert(pipeline, jet_files(tmp_path, [9]), tmp_path / "store")
    assert dcdask.predict(dc, lambda batch: batch["energy"], tmp_path / "out").columns == ["pred_energy"]


def test_a_model_may_reuse_its_output_buffer(dc, tmp_path):
    buffer = np.empty((10, 3), "f4")
    done = dcdask.predict(dc, lambda b: np.add(linear(b), 0, out=buffer), tmp_path / "out", batch_size=10)
    np.testing.assert_allclose(probabilities(done), linear(dc.to_numpy()), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda b: b["jet"], {}, "gives 2 value.*3 names: prob_a"),
        (lambda b: linear(b)[1:], {}, r"shape \(29, 3\) for a batch of 30"),
        (lambda b: b["part"], {}, r"shape \(30, 4, 2\)"),
        (lambda b: None, {}, "returned NoneType"),
        (lambda b: {}, {}, "no values"),
        (linear, {"names": ["x", "y", "x"]}, "named 'x'"),
        (linear, {"names": ["x", "y", "id"], "metadata": ["id"]}, "named 'id'"),
        (linear, {"names": ["x", "y", "z[3]"]}, "cannot name"),
        (linear, {"metadata": ["idd"]}, "Did you mean 'id'"),
        (linear, {"batch_size": 0}, "batch_size is 0"),
        (linear, {"name": "x"}, "Did you mean 'names'"),
        (3, {}, "Give a function"),
    ],
)
def test_a_wrong_call_writes_nothing(dc, tmp_path, model, options, message):
    with pytest.raises(UsageError, match=message):
        dcdask.predict(dc, model, tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == []


def test_no_rows_a_url_and_an_unwritable_place_are_refused(dc, tmp_path):
    with pytest.raises(UsageError, match="no rows"):
        dcdask.predict(dc.filter("pt < 0"), linear, tmp_path / "out")
    with pytest.raises(UsageError, match="cannot be a URL"):
        dcdask.predict(dc, linear, "memory://out")
    (tmp_path / "file").write_text("mine")
    with pytest.raises(RunError, match="Cannot write"):
        dcdask.predict(dc, linear, tmp_path / "file" / "out")


def test_another_table_is_not_replaced(dc, tmp_path):
    pd.DataFrame({"mine": [1]}).to_parquet(tmp_path / "out.parquet")
    with pytest.raises(UsageError, match="not a table of dcdask's predictions"):
        dcdask.predict(dc, linear, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").mine.tolist() == [1]


@pytest.mark.parametrize("out", OUTS)
def test_an_interrupted_run_resumes(several, tmp_path, monkeypatch, out):
    def model(batch):
        if batch["id"][0] == int(os.environ["FAIL_AT"]):
            raise KeyboardInterrupt
        return linear(batch)

    def run():
        return dcdask.predict(several, model, tmp_path / out, metadata="id", batch_size=5)

    monkeypatch.setenv("FAIL_AT", "50")
    with pytest.raises(KeyboardInterrupt):
        run()
    monkeypatch.setenv("FAIL_AT", "25")  # within a finished task
    done = run()
    assert (done.tasks_run, done.tasks_reused) == (1, 2)
    np.testing.assert_allclose(probabilities(done), linear(several.to_numpy()), atol=1e-5)
    assert (run().tasks_run, list(tmp_path.rglob(".*"))) == (0, [])


def test_a_librarys_model_that_changes_outside_the_first_batches_is_run_again(several, tmp_path):
    tree = SimpleNamespace(cut=55)  # as a retrained classifier of scikit-learn, which gives whole classes

    def selected():
        done = dcdask.predict(
            several, lambda b: b["id"] >= tree.cut, tmp_path / "out", names="s", metadata="id", batch_size=5
        )
        return read(done).s.sum(), done.tasks_run

    assert [selected(), selected()] == [(5, 3), (5, 0)]
    tree.cut = 50
    assert selected() == (10, 3)


@pytest.mark.parametrize("out", OUTS)
@pytest.mark.parametrize("since", [5, 20], ids=["within a task", "between tasks"])
def test_a_model_whose_outputs_vary_is_refused(several, tmp_path, out, since):
    def model(batch):
        return {"x": batch["id"]} | ({"y": batch["id"]} if batch["id"][0] >= since else {})

    with pytest.raises(UsageError, match="gives y for some batches only"):
        dcdask.predict(several, model, tmp_path / out, metadata="id", batch_size=5)


def test_a_model_may_squeeze_a_last_batch_of_one_row(dc, tmp_path):
    done = dcdask.predict(dc, lambda batch: linear(batch).squeeze(), tmp_path, batch_size=29)
    np.testing.assert_allclose(probabilities(done), linear(dc.to_numpy()), atol=1e-5)


@pytest.mark.parametrize("out", OUTS)
def test_nothing_stale_is_reused(several, tmp_path, out):
    def scaled(limit):
        return lambda b: linear(b) * np.load(tmp_path / "scale.npy") * (b["id"] < limit)[:, None]

    def check(dc, model, **options):
        done = dcdask.predict(dc, model, tmp_path / out, metadata="id", batch_size=5, **options)
        got = read(done).query("id >= 0").iloc[:, -3:]
        np.testing.assert_allclose(got, model(dc.to_numpy(metadata="id")), atol=1e-5)
        return list(got)

    np.save(tmp_path / "scale.npy", 1.0)
    check(several, scaled(60))
    check(several, scaled(59))  # differs in one row, and in no task's first batch
    np.save(tmp_path / "scale.npy", 2.0)  # weights that the function's code does not show
    check(several, scaled(59))
    check(several.filter("id != 33"), scaled(59))
    check(several.filter("id != 33").recompute_stats(), scaled(59))
    assert check(several, scaled(59), names=["x", "y", "z"]) == ["x", "y", "z"]


@pytest.mark.parametrize("graph", [{}, {"rows": 1}, {"rows": 16}, {"mask": (1, 4)}])
def test_an_onnx_file_gives_what_its_function_gives(dc, tmp_path, graph):
    done = dcdask.predict(dc, write_onnx(tmp_path / "m.onnx", **graph), tmp_path / "out")
    np.testing.assert_allclose(probabilities(done), linear(dc.to_numpy()), atol=1e-5)


def test_new_weights_beside_an_onnx_file_are_noticed(dc, tmp_path):
    results = []
    for weights in (WEIGHTS, 2 * WEIGHTS):
        (tmp_path / "m.data").unlink(missing_ok=True)
        model = write_onnx(
            tmp_path / "m.onnx", weights, save_as_external_data=True, location="m.data", size_threshold=0
        )
        results.append(probabilities(dcdask.predict(dc, model, tmp_path / "out")))
    np.testing.assert_allclose(results[1] - results[0], dc.to_numpy()["jet"] @ WEIGHTS, atol=1e-5)


def test_the_command_predicts_and_resumes(dc, tmp_path):
    call = ["predict", dc.store, write_onnx(tmp_path / "m.onnx"), "-o", tmp_path / "out", "--split", "train"]
    call += ["--names", "x,y", "z", "--metadata", "id", "label", "--tree", "Friends"]
    first, again = command(*call), command(*call, "--json")
    assert (first.status, first.err.strip()) == (0, "")
    assert "50 rows in 2 file(s): id, label, x, y, z" in first.out
    facts = json.loads(again.out)
    assert (facts["tasks_run"], facts["tasks_reused"]) == (0, 2)
    found = uproot.concatenate(dict.fromkeys(facts["files"].values(), "Friends"), library="np")
    np.testing.assert_allclose(found["z"], linear(dc.to_numpy())[:, 2], atol=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "Cannot read the model"),
        (lambda path: path.write_text("not a model"), "as an ONNX model"),
        (lambda path: write_onnx(path, jet=("jets", 2)), "Did you mean 'jet'"),
        (lambda path: write_onnx(path, np.ones((5, 3), "f4"), jet=("jet", 5)), "shape (B, 5), and the batches have"),
    ],
)
def test_the_command_names_what_is_wrong_with_a_model(dc, tmp_path, make, message):
    make(tmp_path / "m.onnx")
    done = command("predict", dc.store, tmp_path / "m.onnx", "-o", tmp_path / "out")
    assert (done.status, message in done.err, (tmp_path / "out").exists()) == (2, True, False), done.err


@pytest.mark.slow
@pytest.mark.parametrize("out", OUTS)
def test_workers_run_functions_and_onnx_files(several, client, tmp_path, out):
    expected = linear(several.to_numpy())
    done = dcdask.predict(several, write_onnx(tmp_path / "m.onnx"), tmp_path / out, client=client)
    np.testing.assert_allclose(probabilities(done), expected, atol=1e-5)

    def with_process(batch):
        return {"prob": linear(batch), "process": np.full(len(batch["jet"]), os.getpid())}

    remote = dcdask.open(several.store, client=client)
    done = dcdask.predict(remote, with_process, tmp_path / out)
    np.testing.assert_allclose(probabilities(done), expected, atol=1e-5)
    assert set(read(done).process) <= set(client.run(os.getpid).values())


@pytest.mark.slow
def test_a_model_that_cannot_travel_is_refused_for_workers_only(dc, client, tmp_path):
    lock = threading.Lock()

    def model(batch):
        with lock:
            return linear(batch)

    with pytest.raises(UsageError, match="cannot be sent"):
        dcdask.predict(dc, model, tmp_path / "out", client=client)
    assert dcdask.predict(dc, model, tmp_path / "out").tasks_run == 2


_TAGGERS = """
import sys
import dcdask, jax, keras, torch

dc = dcdask.open(sys.argv[1])
keras.utils.set_random_seed(0)
torch.manual_seed(0)

class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 3)

    def forward(self, batch):
        return self.layer(torch.from_numpy(batch["jet"]))

dense = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
matrix = jax.numpy.ones((2, 3))
models = [Tagger(), lambda b: dense(b["jet"])[:, : len(dc.classes)], jax.jit(lambda b: b["jet"] @ matrix)]
print([dcdask.predict(dc, model, f"{sys.argv[2]}/{n}").tasks_run for n, model in enumerate(models)])
"""


@pytest.mark.slow
def test_models_of_each_framework_resume_in_a_new_process(dc, tmp_path):
    runs = [subprocess.run([sys.executable, "-c", _TAGGERS, dc.store, tmp_path], capture_output=True) for _ in range(2)]
    assert [run.stdout for run in runs] == [b"[2, 2, 2]\n", b"[0, 0, 0]\n"], runs[0].stderr.decode()


@pytest.mark.slow
def test_the_command_starts_workers(dc, tmp_path):
    out = tmp_path / "out.parquet"
    done = command("predict", dc.store, write_onnx(tmp_path / "m.onnx"), "-o", out, "--workers", 1)
    assert done.status == 0, done.err
    np.testing.assert_allclose(pd.read_parquet(out).prob_c, linear(dc.to_numpy())[:, 2], atol=1e-5)
