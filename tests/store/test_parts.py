"""Groups, attempts and records."""

import numpy as np
import pytest
from stores import contents, flip

from dcdask.columns import Column, concatenate, offsets_of, take
from dcdask.errors import DamagedStoreError
from dcdask.store import groups
from dcdask.store.parts import find_record, write_part
from dcdask.store.storage import storage_at

NAME = "ab" * 16


def written(folder, columns, block_rows=2):
    about = np.frombuffer(b'{"fields": {}, "names": null}', "u1")
    side = {"about": about, "blocks": np.empty((0, 4), int), "classes": np.empty((0, 3), int)}
    return write_part(storage_at(folder), NAME, columns, block_rows=block_rows, side=side, facts={}).part


def assert_same_columns(got, expected):
    assert got.keys() == expected.keys()
    for name, column in expected.items():
        np.testing.assert_array_equal(got[name].values, column.values, strict=True)
        np.testing.assert_array_equal(got[name].offsets, column.offsets)


@pytest.mark.parametrize("rows", [0, 1, 8, 40])
def test_every_kind_of_column_is_read_back_from_any_range(tmp_path, rows):
    rng = np.random.default_rng(rows)
    offsets = offsets_of(rng.integers(0, 4, rows))
    words = np.array(["", "é", "a\0b", "\udce9", '"], ["'], object)
    columns = {
        "extremes": Column(rng.choice(np.array([0, 2**64 - 1], "u8"), rows)),
        "floats": Column(rng.choice([np.nan, -np.inf, -0.0, 1e300], rows)),
        "image": Column(rng.random((rows, 2, 3)) > 0.5),
        "no width": Column(np.empty((rows, 0), "f4")),
        "list": Column(rng.random(offsets[-1]).astype("f2"), offsets),
        "boxes": Column(rng.random((offsets[-1], 4)), offsets),
        "empty": Column(np.empty(0, "i4"), np.zeros(rows + 1, "i8")),
        "text": Column(rng.choice(words, rows)),
        "texts": Column(rng.choice(words, offsets[-1]), offsets),
    }
    group = written(tmp_path, columns).open(storage_at(tmp_path))
    group.check()
    for start, stop in [(0, rows), (rows, rows), *np.sort(rng.integers(0, rows + 1, (20, 2))).tolist()]:
        assert_same_columns(group.read(start, stop, columns), take(columns, slice(start, stop)))
        assert groups.lengths([(group, start, stop)], "texts").tolist() == np.diff(offsets)[start:stop].tolist()
        assert groups.lengths([(group, start, stop)], "boxes").tolist() == np.diff(offsets)[start:stop].tolist()


def test_no_name_of_a_column_becomes_a_path_or_clashes(tmp_path):
    names = ["../../out", "/etc/x", "zarr.json", "c", "row", "PT", "pt", "", "é", "x" * 500, "__x"]
    columns = {name: Column(np.full((2, n + 1), n)) for n, name in enumerate(names)}
    part = written(tmp_path / "s", columns)
    assert len({path.name.lower() for path in (tmp_path / "s" / part.folder).glob("*/")}) == len(names)
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    assert_same_columns(part.open(storage_at(tmp_path / "s")).read(0, 2, names), columns)


@pytest.mark.slow
def test_each_changed_byte_of_a_part_is_an_error(tmp_path):
    part, storage = written(tmp_path, {"x": Column(np.arange(20.0))}), storage_at(tmp_path)
    for key, data in contents(tmp_path).items():
        for at in range(0, len(data), 1 if key.endswith("c.0") else 9) if key != part.record_key else ():
            flip(tmp_path / key, at, 1 << at % 8)
            with pytest.raises(DamagedStoreError, match=key):
                part.side(storage), part.open(storage).read(0, 20, ["x"])
            (tmp_path / key).write_bytes(data)


def test_a_lost_shard_is_an_error_and_not_zeros(tmp_path):
    part = written(tmp_path, {"x": Column(np.zeros(5))})
    (tmp_path / part.folder / "x/c.0").unlink()
    with pytest.raises(DamagedStoreError, match="is missing"):
        part.open(storage_at(tmp_path)).read(0, 5, ["x"])
    assert find_record(storage_at(tmp_path), NAME) is None


def test_a_later_attempt_returns_the_first_and_leaves_nothing(tmp_path):
    first = written(tmp_path, {"x": Column(np.ones(3))})
    before = contents(tmp_path)
    assert written(tmp_path, {"x": Column(np.ones(3) + 1e-15)}) == first
    assert contents(tmp_path) == before


def test_an_attempt_takes_over_from_an_incomplete_one_without_touching_it(tmp_path):
    first = written(tmp_path, {"x": Column(np.ones(3))})
    (tmp_path / first.side_key).unlink()
    second = written(tmp_path, {"x": Column(np.ones(3))})
    assert find_record(storage_at(tmp_path), NAME).part == second != first
    first.open(storage_at(tmp_path)).check()


def test_a_file_browsers_droppings_do_not_make_a_part_incomplete(tmp_path):
    part = written(tmp_path, {"x": Column(np.ones(3))})
    (tmp_path / part.folder / ".DS_Store").write_text("...")
    assert find_record(storage_at(tmp_path), NAME).part == part


def test_ranges_of_several_parts_are_read_as_one(tmp_path):
    rng, parts = np.random.default_rng(0), []
    for number, rows in enumerate([40, 3, 90]):
        offsets = offsets_of(rng.integers(0, 9, rows))
        columns = {"x": Column(rng.random(rows)), "y": Column(rng.random((offsets[-1], 2)), offsets)}
        group = written(tmp_path / str(number), columns, 2 + number).open(storage_at(tmp_path / str(number)))
        parts.append((group, columns))
    for _ in range(50):
        chosen = [
            (*parts[n], *sorted(rng.integers(0, parts[n][0].rows + 1, 2).tolist())) for n in rng.integers(0, 3, 4)
        ]
        got = groups.read([(group, start, stop) for group, _, start, stop in chosen], ["x", "y"])
        assert_same_columns(got, concatenate([take(own, slice(start, stop)) for _, own, start, stop in chosen]))
