"""Statistics that go from one store to another, quick statistics, and plans."""

import numpy as np
import pandas as pd
import pytest
from helpers import PIPELINE, assert_same_batch, command, convert, jet_files, jets, write_root

import dcdask
from dcdask.errors import DataError, UsageError

FULL = PIPELINE | {
    "select": "pt > 30",
    "test_select": "pt > 22",
    "inputs": {"jet": {"columns": ["pt", "eta"]}, "part": {"columns": "part_pt", "length": 4, "normalize": "robust"}},
    "labels": {"classes": {"z": "kind == 0", "b": "kind == 1", "m": "kind == 2"}},
    "targets": {"double": "2 * kind"},
    "metadata": ["id", "pt", "kind"],
    "weights": {"method": "reference", "reference": "b", "bins": {"pt": [20, 50, 90, 200], "eta": [-2, 0, 2]}},
    "splits": {"by": "id", "fractions": {"train": 0.7, "val": 0.3}},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return jet_files(tmp_path_factory.mktemp("files"), [300, 100, 200])


@pytest.fixture(scope="module")
def trained(files, tmp_path_factory):
    return convert(FULL, files[:2], tmp_path_factory.mktemp("trained") / "s.zarr")


def assert_same_statistics(got, expected):
    pd.testing.assert_frame_equal(got.stats, expected.stats, rtol=1e-12)
    for name, table in expected.weighter.keep.items():
        np.testing.assert_allclose(got.weighter.keep[name], table, rtol=1e-12)
    assert got.weighter.factor == pytest.approx(expected.weighter.factor, rel=1e-12)
    assert got.class_weights() == pytest.approx(expected.class_weights(), rel=1e-12)


@pytest.mark.parametrize("how", ["collection", "path", "version", "command"])
def test_test_data_has_the_training_sets_means_and_weighter(trained, files, tmp_path, how):
    if how == "command":
        assert command("convert", trained.store, files[2], "-o", tmp_path / "t.zarr", "--workers", 0).status == 0
    else:
        convert(
            {"collection": trained, "path": trained.store}.get(how, f"{trained.store}@1"), files[2], tmp_path / "t.zarr"
        )
    test, table = dcdask.open(tmp_path / "t.zarr"), jets(200, 400)
    pt, eta, kind = (table[name][table["pt"] > 22] for name in ("pt", "eta", "kind"))
    assert (test.splits, test.classes) == ({"test": len(pt)}, ["z", "b", "m"])
    assert_same_statistics(test, trained)
    seen, batch = trained["train"].metadata()["pt"].to_numpy(float), test.to_numpy()
    np.testing.assert_allclose(batch["jet"][:, 0], (pt - seen.mean()) / seen.std(), atol=1e-6)
    keep = np.array(list(trained.weighter.keep.values()))[kind, np.digitize(pt, [50, 90]), (eta >= 0) * 1]
    np.testing.assert_allclose(batch["weight"], keep * trained.weighter.factor, rtol=1e-6)


def test_collision_data_converts_without_truth(files, tmp_path):
    weights = FULL["weights"] | {"per_sample": {"total": "xsec", "sum": "1"}}
    simulated = FULL | {"samples": {"mc": {"match": "jets_*", "xsec": 2}}, "weights": weights}
    trained = convert(simulated | {"metadata": ["id", "kind", "sample"]}, files[:2], tmp_path / "s.zarr")
    file = write_root(
        tmp_path / "run.root", {name: values for name, values in jets(200, 400).items() if name != "kind"}
    )
    with pytest.raises(DataError, match="run.root"):
        convert(trained, file, tmp_path / "data.zarr")
    data = convert(trained, file, tmp_path / "data.zarr", no_truth=True)
    twin = convert(trained, files[2], tmp_path / "twin.zarr").to_numpy()
    assert_same_batch(data.to_numpy(), {key: twin[key] for key in ("jet", "part", "part_mask")})
    assert (data.pipeline.metadata, data.classes) == (["id"], ["z", "b", "m"])


def test_test_data_without_truth_may_be_split_by_a_column_that_it_lacks(files, tmp_path):
    trained = convert(FULL, files[0], tmp_path / "s.zarr")
    file = write_root(tmp_path / "run.root", {k: v for k, v in jets(50).items() if k not in ("kind", "id")})
    assert list(convert(trained, file, tmp_path / "data.zarr", no_truth=True).splits) == ["test"]


def test_test_data_cannot_replace_its_training_set(trained, files):
    with pytest.raises(UsageError, match="Choose another output"):
        convert(trained, files[2], trained.store)


def test_an_append_can_keep_the_statistics_of_an_earlier_version(trained, files, tmp_path):
    store = tmp_path / "s.zarr"
    convert(FULL, files[:2], store)
    grown = convert(FULL, files[2], store, append=True, stats_from=f"{store}@1")
    assert len(grown) > len(trained)
    assert_same_statistics(grown, trained)
    own = convert(FULL, files, store)
    assert (own.run.tasks_run, own.stats["count"].iloc[0]) == (0, len(own["train"]))


def test_borrowed_class_weights_follow_the_names(trained, files, tmp_path):
    reordered = FULL | {"labels": {"classes": dict(reversed(FULL["labels"]["classes"].items()))}, "weights": None}
    dc = convert(reordered, files[2], tmp_path / "s.zarr", stats_from=trained)
    assert dc.class_weights() == pytest.approx(trained.class_weights())


@pytest.mark.parametrize(
    ("change", "words"),
    [("inputs.jet.normalize=robust", "no `robust` statistics for 'pt'"), ("weights.bins={eta: [0, 1]}", "no weighter")],
)
def test_statistics_that_a_store_lacks_cannot_be_borrowed(trained, files, tmp_path, change, words):
    with pytest.raises(UsageError, match=words):
        convert(FULL, files[2], tmp_path / "s.zarr", stats_from=trained.store, set=[change])
    assert not (tmp_path / "s.zarr").exists()


def test_statistics_alone_are_those_of_a_whole_conversion(trained, files, tmp_path):
    means = convert(FULL, files[:2], tmp_path / "means.zarr", stats_only=True)
    assert (len(means), list(tmp_path.glob("means.zarr/parts/*/*"))) == (0, [])
    assert_same_statistics(means, trained)
    assert command("info", means.store).status == 0
    borrowed = convert(FULL, files[:2], tmp_path / "s.zarr", stats_from=means.store)
    assert_same_batch(borrowed.to_numpy(), trained.to_numpy(), rtol=1e-6)
    assert convert(means.store, files[2], tmp_path / "t.zarr").splits.keys() == {"test"}
    assert len(convert(FULL, files[:2], means.store)) == len(trained)
    with pytest.raises(UsageError, match="holds rows"):
        convert(FULL, files[:2], means.store, stats_only=True)


def test_a_limit_takes_from_every_file_and_can_be_lifted(files, tmp_path):
    store = tmp_path / "s.zarr"
    trial = convert(PIPELINE, files, store, limit=60)
    assert trial.metadata()["id"].tolist() == [*range(30), *range(300, 310), *range(400, 420)]
    assert not convert(PIPELINE, files, store, limit=60).run.published
    quick = convert(PIPELINE, files, tmp_path / "quick.zarr", limit=60, stats_only=True)
    pd.testing.assert_frame_equal(quick.stats, trial.stats)
    assert dcdask.plan(PIPELINE, files, store).reasons == {"the limit changed": 3}
    assert len(convert(PIPELINE, files, store)) == len(convert(PIPELINE, files, store, limit=10**9)) == 600


def test_a_plan_says_what_a_run_then_does_and_writes_nothing(tmp_path):
    files, store = jet_files(tmp_path, [20, 20, 20, 20]), tmp_path / "s.zarr"
    assert dcdask.plan(PIPELINE, files, store).reasons == {"new file": 4}
    assert not store.exists()
    convert(PIPELINE, files[:3], store)
    write_root(files[1], jets(25, 500))
    before = sorted(store.rglob("*"))
    plan = dcdask.plan(PIPELINE, files[1:], store, prune=True)
    assert [(task.file, task.stop, task.reason) for task in plan.tasks] == [
        (str(files[1]), 25, "the file changed"),
        (str(files[3]), 20, "new file"),
    ]
    assert (plan.tasks_reused, plan.dropped, sorted(store.rglob("*"))) == (1, [str(files[0])], before)
    assert "the file changed" in str(plan)
    assert "the file changed" in plan._repr_html_()
    assert convert(PIPELINE, files[1:], store, prune=True).run.reasons == plan.reasons
    assert dcdask.plan(PIPELINE, files[1:], store, set=["inputs.part.length=9"]).tasks == []
    assert dcdask.plan(PIPELINE, files[1:], store, set=["select=pt > 0"]).reasons == {"the pipeline changed: select": 3}


def test_the_graph_of_a_plan_builds_its_parts(files, tmp_path):
    dcdask.plan(PIPELINE, files, tmp_path / "s.zarr").graph.compute(scheduler="sync")
    run = convert(PIPELINE, files, tmp_path / "s.zarr").run
    assert (run.tasks_run, run.tasks_reused) == (0, 3)


def test_a_dry_run_names_the_files_that_would_fail(files, tmp_path):
    (tmp_path / "bad.root").write_text("not ROOT")
    (tmp_path / "p.yaml").write_text("inputs: {jet: pt}")
    done = command("convert", tmp_path / "p.yaml", files[0], tmp_path / "bad.root", "-o", tmp_path / "s", "--dry-run")
    assert done.status == 1
    assert f"would fail: {tmp_path / 'bad.root'}" in done.out


def test_test_data_from_a_training_file_is_named(trained, files, tmp_path):
    with pytest.warns(dcdask.DcdaskWarning, match=f"training rows from {files[1]}, so"):
        convert(trained.store, files[1:], tmp_path / "t.zarr")


def test_test_data_whose_classes_are_numbers_cannot_take_named_classes(tmp_path):
    for name, labels in {"names": ["0", "1", "10", "2"], "numbers": [0, 1, 2, 2]}.items():
        pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0], "kind": labels}).to_parquet(tmp_path / f"{name}.parquet")
    names = convert({"inputs": {"x": "x"}, "labels": {"column": "kind"}}, tmp_path / "names.parquet", tmp_path / "a")
    with pytest.raises(DataError, match="numbers.parquet has numbers"):
        convert(names, tmp_path / "numbers.parquet", tmp_path / "b")
