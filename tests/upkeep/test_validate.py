import json
import shutil

import numpy as np
import pytest
import uproot
from helpers import PIPELINE, command, convert, jet_files, jets, write_root
from stores import WEIGHTED, assert_same_rows, contents, everything, flip, manifest_of, part_folder, shard

import dcdask
from dcdask.expressions.registry import REGISTERED
from dcdask.store.storage import Folder
from dcdask.store.versions import Store


def test_a_whole_store_passes_and_is_left_untouched(store):
    before = contents(store)
    result = dcdask.validate(store, sources=True)
    assert (bool(result), result.versions, result.parts) == (True, [1, 2], 3)
    assert command("validate", store, "--repair", "--drop").status == 0
    assert contents(store) == before


def test_damage_exits_1_and_names_the_source_and_the_versions(store, files):
    flip(shard(store, 2))
    done = command("validate", store, "--json")
    (problem,) = json.loads(done.out)["problems"]
    assert (done.status, problem["kind"], problem["file"], problem["versions"]) == (1, "part", str(files[2]), [2])
    assert "--repair" in command("validate", store).out
    assert dcdask.validate(f"{store}@1")


def test_repair_reads_only_the_damaged_parts_source_and_restores_every_byte(store, files):
    before = contents(store)
    shutil.rmtree(part_folder(store, 1).parent)
    files[0].unlink(), files[2].unlink()
    assert command("validate", store, "--repair").status == 0
    assert contents(store) == before


@pytest.mark.slow
def test_repair_runs_on_a_cluster(store, client):
    before = contents(store)
    flip(shard(store, 0))
    assert dcdask.validate(store, repair=True, sources=True, client=client)
    assert contents(store) == before


@pytest.mark.slow
def test_a_side_file_is_restored_after_the_bins_have_changed(store, files):
    convert(WEIGHTED, files, store, set=["weights.bins.pt=[0, 30, 60, 10000]"])
    before = contents(store)
    flip(part_folder(store, 0).with_suffix(".npz"))
    assert dcdask.validate(store, repair=True)
    assert contents(store) == before


def test_a_rebuilt_part_with_other_bytes_makes_a_new_version(store, monkeypatch):
    expected = everything(store)
    flip(shard(store, 0))
    monkeypatch.setattr("dcdask.store.shards._LEVEL", 5)  # as another release of the codec would
    assert dcdask.validate(store, repair=True).published == 3
    assert_same_rows(store, expected)
    again = dcdask.validate(store)
    assert (again.ok, again.written_off[0].versions) == (True, [1, 2])
    assert not dcdask.validate(f"{store}@2")


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_repair_fails_without_the_source_and_publishes_nothing(store, files, fate):
    flip(shard(store, 1))
    files[1].unlink() if fate == "deleted" else write_root(files[1], jets(40, 30, seed=9))
    done = command("validate", store, "--repair")
    assert (done.status, "--drop" in done.out, manifest_of(store).version) == (1, True, 2)


@pytest.mark.slow
def test_a_moved_source_repairs_after_a_conversion_has_found_it(store, files, tmp_path):
    old = everything(f"{store}@1")
    flip(shard(store, 1))
    moved = files[1].rename(tmp_path / "moved.root")
    assert not dcdask.validate(store, repair=True)
    assert convert(WEIGHTED, [files[0], moved, files[2]], store).run.tasks_run == 1
    moved.unlink()
    assert dcdask.validate(store, repair=True)
    assert_same_rows(f"{store}@1", old)


def test_drop_gives_the_store_of_the_other_files_and_convert_brings_the_rows_back(store, files, tmp_path):
    whole = everything(store)
    flip(shard(store, 1))
    assert command("validate", store, "--drop").status == 0
    assert_same_rows(store, convert(WEIGHTED, files[::2], tmp_path / "other").store)
    assert command("validate", store).status == 0
    assert convert(WEIGHTED, files, store).run.tasks_run == 1
    assert_same_rows(store, whole)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.slow
def test_drop_keeps_a_files_other_parts_and_its_ledger_adds_up(tmp_path):
    pipeline, store = PIPELINE | {"select": "pt > 25"}, tmp_path / "s"
    big = write_root(tmp_path / "big.root", columns := jets(400), basket=50)
    convert(pipeline, big, store)
    whole, (start, stop) = everything(store), manifest_of(store).files[0].survey["ranges"][1]
    flip(shard(store, 1))
    assert dcdask.validate(store, drop=True)
    left = [n for n in range(400) if columns["pt"][n] > 25 and not start <= n < stop]
    assert everything(store)["id"].tolist() == left
    assert manifest_of(store).files[0].ledger == [400 - stop + start, 400 - stop + start - len(left), 0, len(left)]
    hidden = big.rename(tmp_path / "hidden")
    assert len(convert(pipeline, jet_files(tmp_path, [9], first_id=400), store, append=True)) > len(left)
    assert convert(pipeline, hidden.rename(big), store, prune=True).run.tasks_run == 1
    assert_same_rows(store, whole)


def test_repair_with_drop_drops_only_what_cannot_be_rebuilt(store, files):
    flip(shard(store, 0)), flip(shard(store, 1))
    files[1].unlink()
    assert dcdask.validate(store, repair=True, drop=True)
    assert everything(store)["id"].tolist() == [*range(30), *range(70, 120)]


@pytest.mark.slow
def test_drop_refuses_to_leave_no_rows(store):
    for number in range(3):
        flip(shard(store, number))
    with pytest.raises(dcdask.DataError, match="No row"):
        dcdask.validate(store, drop=True)
    assert dcdask.validate(store, repair=True).published is None


def test_a_lost_latest_manifest_is_an_error_and_not_the_version_before(store, files):
    before = contents(store)
    (store / "versions/000002.json").unlink()
    for use in (lambda: dcdask.open(store), lambda: convert(WEIGHTED, files, store), lambda: dcdask.gc(store)):
        with pytest.raises(dcdask.DamagedStoreError, match="000002.json is missing.*--repair"):
            use()
    assert dcdask.validate(store, repair=True)
    assert contents(store) == before


@pytest.mark.slow
def test_a_block_table_is_made_again_when_both_copies_are_lost(store):
    before = contents(store)
    for path in store.glob("versions/blocks-*"):
        path.unlink()
    assert dcdask.validate(store, repair=True)
    assert contents(store) == before


@pytest.mark.slow
def test_a_version_lost_twice_is_given_up_only_by_drop_and_its_number_stays_taken(store, files):
    for path in store.glob("versions/000002.*"):
        flip(path)
    assert not dcdask.validate(store, repair=True)
    assert dcdask.validate(store, drop=True)
    run = convert(WEIGHTED, files, store).run
    assert (Store.at(store).versions(), run.tasks_run) == ([1, 3], 0)


@pytest.mark.parametrize("pattern", ["versions/000002.*", "tags/*", "parts/*/*/label/c.0"])
def test_drop_gives_up_nothing_that_only_cannot_be_read_now(store, monkeypatch, pattern):
    dcdask.tag(f"{store}@1", "paper")
    before, read = contents(store), Folder.read
    closed = [str(path.relative_to(store)) for path in store.glob(pattern)][: 1 if "parts" in pattern else None]

    def refusing(storage, key, *span):
        if key in closed:
            raise dcdask.StoreError(f"Cannot read {key}: Permission denied.")
        return read(storage, key, *span)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "read", refusing)
        done = command("validate", store, "--drop")
    assert (done.status, "Restore the access" in done.out) == (1, True)
    assert contents(store) == before


@pytest.mark.slow
def test_a_block_table_is_made_again_from_parts_that_the_same_repair_rebuilds(store):
    before = contents(store)
    for path in [part_folder(store, 0).with_suffix(".npz"), *store.glob("versions/blocks-*")]:
        path.unlink()
    assert dcdask.validate(store, repair=True, drop=True)
    assert contents(store) == before


def test_a_damaged_part_of_an_unfinished_run_is_not_reused_after_a_repair(tmp_path, files):
    store = tmp_path / "new"
    with pytest.raises(dcdask.DataError):
        convert(PIPELINE, [files[0], tmp_path / "absent.root"], store)
    flip(next(store.glob("parts/*/*/lists_float32/c.0.0")))
    assert [each.kind for each in dcdask.validate(store).problems] == ["part", "versions"]
    assert "convert` again" in str(dcdask.validate(store, repair=True))
    assert convert(PIPELINE, files[0], store).run.tasks_run == 1


def test_sources_finds_a_value_edited_in_place(tmp_path):
    path, store = tmp_path / "a.root", tmp_path / "s"
    with uproot.recreate(path, compression=None) as file:
        file.mktree("tree", {"x": "f8"}).extend({"x": np.array([1.5, 2.5, 3.5])})
    convert({"inputs": {"x": {"columns": ["x"], "normalize": "none"}}}, path, store)
    path.write_bytes(path.read_bytes().replace(np.array(2.5, ">f8").tobytes(), np.array(9.0, ">f8").tobytes()))
    assert dcdask.validate(store)
    assert [each.kind for each in dcdask.validate(store, sources=True).problems] == ["values"]
    assert dcdask.validate(store, sources=True, repair=True).published == 2
    assert dcdask.open(store).to_numpy()["x"].ravel().tolist() == [1.5, 9, 3.5]


@pytest.mark.slow
def test_an_absent_source_fails_sources_and_is_never_dropped(store, files):
    files[0].unlink()
    done = command("validate", store, "--sources", "--drop")
    assert (done.status, "no such file" in done.out, manifest_of(store).version) == (1, True, 2)


@pytest.mark.slow
def test_repair_needs_the_function_that_made_the_part(tmp_path, files, monkeypatch):
    store, script = tmp_path / "s", tmp_path / "functions.py"
    script.write_text("import dcdask\n@dcdask.register\ndef twice(x):\n    return 2 * x\n")
    (tmp_path / "p.yaml").write_text(json.dumps(PIPELINE | {"select": "twice(pt) > 50"}))
    assert (
        command("convert", tmp_path / "p.yaml", *files, "-o", store, "--workers", 0, "--functions", script).status == 0
    )
    flip(shard(store, 0))
    del REGISTERED["twice"]
    assert "twice" in dcdask.validate(store, repair=True).problems[0].outcome
    monkeypatch.setitem(REGISTERED, "twice", lambda x: 3 * x)
    assert "no longer the one" in dcdask.validate(store, repair=True).problems[0].outcome
    assert command("validate", store, "--repair", "--functions", script).status == 0


@pytest.mark.slow
def test_a_saved_view_is_mended_by_saving_it_again(store, tmp_path):
    view = dcdask.open(store).filter("pt > 40")
    expected = everything(saved := view.save(tmp_path / "saved").store)
    flip(shard(saved, 0))
    assert "saved again" in dcdask.validate(saved, repair=True).problems[0].outcome
    view.save(saved)
    assert dcdask.validate(saved, repair=True)
    assert_same_rows(f"{saved}@1", expected)


@pytest.mark.parametrize("inside", [{}, {"versions/000001.json": "{}", "zarr.json": "mine"}])
def test_repair_leaves_a_folder_that_is_no_store_alone(tmp_path, inside):
    for name, text in inside.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    assert command("validate", tmp_path, "--repair", "--drop").status == 1
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "options", [{"limit": 30}, {"no_truth": True}, {"set": ["inputs.jet.normalize=robust"]}], ids=str
)
@pytest.mark.slow
def test_repair_follows_the_options_of_the_conversion(tmp_path, files, options):
    before = contents(store := convert(WEIGHTED, files[:2], tmp_path / "s", **options).store)
    flip(shard(store, 1))
    assert dcdask.validate(store, repair=True, sources=True)
    assert contents(store) == before


@pytest.mark.slow
def test_rows_that_came_from_memory_cannot_be_rebuilt_and_repair_says_so(tmp_path):
    import pandas as pd

    convert({"inputs": {"x": ["x"]}}, pd.DataFrame({"x": [1.0, 2.0]}), store := tmp_path / "s")
    flip(next(store.glob("parts/*/*/x/c.0")))
    assert "memory" in dcdask.validate(store, repair=True).problems[0].outcome
