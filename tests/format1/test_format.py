"""Format 1 stays readable: by dcdask, and by the reader in docs/format.md. So does what dcdask writes today."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from format1 import make_views
from format1.make import LOADERS, make
from helpers import CHECKOUT
from stores import contents, flip

import dcdask

PAGE = (CHECKOUT / "docs/format.md").read_text()


@pytest.fixture(scope="module", params=["committed", pytest.param("made now", marks=pytest.mark.slow)])
def folder(request, tmp_path_factory):
    if request.param == "committed":
        return Path(__file__).parent
    make(made := tmp_path_factory.mktemp("format"))
    return made


def load(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_the_store_is_whole_and_has_its_history(folder):
    assert dcdask.validate(folder / "store")
    assert [(each.version, each.tags) for each in dcdask.log(folder / "store")] == [(1, ["first"]), (3, [])]
    assert dcdask.open(f"{folder}/store@first").classes == ["c", "u"]


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_resumes_to_the_recorded_batches(folder, name):
    loader, recorded = dcdask.open(folder / "store")["train"].batches(**LOADERS[name]), load(folder, "remaining")[name]
    loader.load_state_dict(load(folder, "states")[name])
    assert len(recorded) > 2
    for batch, expected in zip(loader, recorded, strict=True):
        assert batch.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(batch[key], values, rtol=1e-5, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("name", make_views.LOADERS)
def test_a_state_of_a_view_resumes_to_the_recorded_rows(tmp_path, name):
    loader, recorded = make_views.loader_of(name, tmp_path), load(make_views.HERE, "views")[name]
    loader.load_state_dict(recorded["state"])
    assert [batch["id"].tolist() for batch in loader] == recorded["remaining"]


def test_a_state_of_a_newer_format_is_refused_by_name(folder):
    loader = dcdask.open(folder / "store")["train"].batches(**LOADERS["shuffled"])
    with pytest.raises(dcdask.UsageError, match="format 2"):
        loader.load_state_dict(load(folder, "states")["shuffled"] | {"format": 2})


def test_the_pages_reader_gives_the_sources_values(folder, reader):
    manifest = reader.read_manifest(folder / "store")
    rows = [row for split in manifest["rows"] for row in reader.read_rows(folder / "store", split)]
    source, (part,) = [jet for jet in load(folder, "source") if jet["pt"] > 22], manifest["stored_as"]["inputs"]["part"]
    for row, jet in zip(sorted(rows, key=lambda row: row["id"]), source, strict=True):
        assert [row[key] for key in ("id", "pt", "flavour", "tags")] == [
            jet[key] for key in ("id", "pt", "flavour", "tags")
        ]
        assert row[part].tolist() == sorted((pt for pt in jet["part_pt"] if pt > 1), reverse=True)
        assert manifest["classes"][row["label"]] == jet["flavour"]


def test_the_pages_rules_give_dcdasks_batch(folder, reader):
    manifest, rows = reader.read_manifest(folder / "store"), list(reader.read_rows(folder / "store", "train"))
    batch, weighter = dcdask.open(folder / "store")["train"].to_numpy(), manifest["stats"]["weighter"]

    def normalised(row, name):
        for column, line in zip(
            manifest["stored_as"]["inputs"][name], manifest["stats"]["inputs"][name].values(), strict=True
        ):
            yield np.nan_to_num((row[column] - line.get("median", line["mean"])) / line.get("spread", line["std"]))

    def weight(row):
        cell = np.searchsorted(weighter["bins"]["pt"][1:-1], row[manifest["stored_as"]["bins"][0]], side="right")
        keep = weighter["keep"][manifest["classes"][row["label"]]][cell]
        return keep * row["weight_value"] * row["weight_scale"] * weighter["factor"]

    expected = {
        "jet": [list(normalised(row, "jet")) for row in rows],
        "part": [[[value] for value in [*next(normalised(row, "part")), 0, 0, 0][:3]] for row in rows],
        "label": [row["label"] for row in rows],
        "mass": [row[manifest["stored_as"]["targets"]["mass"]] for row in rows],
        "weight": list(map(weight, rows)),
    }
    for key, values in expected.items():
        np.testing.assert_allclose(batch[key], values, rtol=1e-5, atol=1e-6, err_msg=key)


def test_the_pages_reader_notices_damage(folder, reader, tmp_path):
    flip(next(shutil.copytree(folder / "store", tmp_path / "store").glob("parts/*/*/label/c.0")), 20)
    with pytest.raises(ValueError, match="damaged"):
        list(reader.read_rows(tmp_path / "store", "train"))


def test_the_page_names_every_member(folder, reader):
    manifest = reader.read_manifest(folder / "store")
    file, state = manifest["files"][0], load(folder, "states")["shuffled"]
    table = np.load(folder / f"store/versions/blocks-{manifest['blocks_digest']}.npz")
    names = {
        *manifest,
        *file,
        *file["parts"][0],
        *manifest["fields"]["pt"],
        *manifest["stats"]["weighter"],
        *table,
        *state,
    }
    assert {name for name in names if f"`{name}`" not in PAGE} == {"checksum"}
    assert contents(folder / "store")["zarr.json"].decode() in PAGE
