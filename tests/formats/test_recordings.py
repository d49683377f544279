import datetime
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from formats.samples import file_names, raw, write
from helpers import convert
from scipy import fft, signal, stats

from dcdask import DataError, PipelineError, UsageError, transforms

START = datetime.datetime(2016, 4, 7, 4, 59, 9)
SEGMENTS = {"format": "segments"}


def recording(root, animal, stage, hours, rows=2, steps=10):
    """Its name claims 720 rows, and has one digit for seconds below 10."""
    time = START + datetime.timedelta(hours=hours)
    values = np.random.default_rng([int(hours * 3600) % 2**32, *animal.encode()]).normal(size=(rows, steps)).round(3)
    lines = [f"{animal}-{hours}h,{row},{','.join(map(str, line))}\n" for row, line in enumerate(values)]
    name = f"{stage}-{time:%Y-%m-%dT%H-%M}-{time.second}-filter-5s-720-new.csv"
    return write(root / animal / stage / name, "".join(lines))


def study(root, animals=("rat1", "rat2"), hours=(0, 12, 30, 50, 80, 100)):
    for animal in animals:
        recording(root, animal, "BL", -200)
        for hour in hours:
            recording(root, animal, "STIM" if hour == 0 else "EPG", hour)
    return root


def eeg(files, store, *changes, **options):
    return convert("eeg", files, store, set=list(changes), **options)


def files_by_split(dc):
    return {split: set(rows["source_file"]) for split, rows in dc.metadata().groupby("split")}


def test_the_shipped_pipeline_counts_rows_from_the_data_and_keeps_animals_apart(tmp_path):
    dc = eeg(study(tmp_path / "my rats"), tmp_path / "s")
    rows = dc.metadata()
    assert (len(dc), list(dc.classes)) == (28, ["BL", "EPG"])
    assert rows["label"].tolist() == (rows["stage"] != "BL").astype(int).tolist()
    assert rows.groupby("split")["animal"].nunique().to_dict() == {"test": 1, "train": 1}
    expected = np.concatenate([pd.read_csv(path, header=None).iloc[:, 2:] for path in rows["source_file"].unique()])
    np.testing.assert_array_equal(dc.to_numpy()["signal"][..., 0], expected.astype("f4"))
    assert [len(batch["label"]) for batch in dc["test"].batches(4, shuffle=False)] == [4, 4, 4, 2]


def test_test_data_comes_in_time_order_and_uncapped(tmp_path):
    trained = eeg(study(tmp_path / "in"), tmp_path / "s", "source.files.cap={most: 1, per: animal}")
    for hours in (5, 1 / 3600, 0, -3):
        recording(tmp_path / "new", "rat3", "STIM" if hours < 0 else "EPG", hours, rows=1)
    rows = convert(trained, tmp_path / "new", tmp_path / "t")["test"].metadata()
    np.testing.assert_allclose(rows["hours"], [0, 3, 3 + 1 / 3600, 8])


def test_labels_and_animals_may_come_from_the_row(tmp_path):
    path = recording(tmp_path, "rat7", "BL", 0, rows=3)
    sections = {"labels": {"column": "label"}, "define": {"animal": "name_prefix"}, "targets": {"y": "label * 0.5"}}
    dc = convert(
        {"source": SEGMENTS, "inputs": {"signal": "signal"}, "metadata": "animal", **sections}, path, tmp_path / "s"
    )
    batch = next(iter(dc.batches(3, shuffle=False, metadata="animal", transform=transforms.one_hot(dc.classes))))
    np.testing.assert_array_equal(batch["label"], np.eye(3))
    assert (batch["animal"].tolist(), batch["y"].tolist()) == (["rat7"] * 3, [0, 0.5, 1])


@pytest.mark.parametrize(
    ("cut", "hours"), [("24 <= hours < 48", [30]), ("hours_left < 24", [80, 100]), ("day == 0", [0, 12])]
)
def test_files_are_selected_by_time_within_each_animal_before_they_are_read(tmp_path, cut, hours):
    root = study(tmp_path / "in")
    write(recording(root, "rat1", "EPG", 60), "unreadable")
    dc = eeg(root, tmp_path / "s", f"source.files.select=[stage != 'BL', '{cut}']")
    assert dc["train"].metadata()["hours"].unique().tolist() == hours


def test_early_and_late_days_follow_the_dates_that_the_user_gives(tmp_path):
    changes = [
        "source.files.timeline.starts={rat2: 2016-04-06}",
        "source.files.timeline.ends={rat2: 2016-04-12}",
        "select=stage != 'BL'",
        "labels={classes: {early: 0 <= day < 2, late: 0 <= days_left < 2}, unmatched: drop}",
    ]
    rows = eeg(study(tmp_path / "in"), tmp_path / "s", *changes).metadata()
    found = {key: sorted(set(group["name"])) for key, group in rows.groupby(["animal", "label"])}
    assert found == {
        ("rat1", 0): ["rat1-0h", "rat1-12h", "rat1-30h"],
        ("rat1", 1): ["rat1-100h", "rat1-80h"],
        ("rat2", 0): ["rat2-0h", "rat2-12h"],
        ("rat2", 1): ["rat2-100h"],
    }


def test_the_shipped_pipeline_takes_the_changes_that_its_page_lists(tmp_path):
    changes = [
        "labels=null",
        "targets.y=label",
        "define.animal=name_prefix",
        "splits={by: animal, values: {test: [rat2]}}",
    ]
    dc = eeg(study(tmp_path / "in", hours=[]), tmp_path / "s", *changes)["test"]
    assert (dc.to_numpy()["y"].tolist(), dc.metadata()["animal"].tolist()) == ([0, 1], ["rat2"] * 2)


BY_FILE = ["source.files.select=stage == 'EPG'", "source.files.hold_out={share: 0.3, per: [animal, stage]}"]


def test_a_cap_and_a_hold_out_are_exact_for_each_animal_and_class(tmp_path):
    root, cap = study(tmp_path / "in"), "source.files.cap={most: 4, per: [animal, stage]}"
    dc = eeg(root, tmp_path / "s", *BY_FILE, cap)
    counts = dc.metadata().groupby(["animal", "split"])["source_file"].nunique()
    assert counts.tolist() == [2, 2, 2, 2]  # ceil(0.3 x 4) of 4
    again = eeg(root, tmp_path / "t", *BY_FILE, cap, "source.files.seed=1")
    assert files_by_split(again) != files_by_split(dc)


def test_adding_or_moving_files_changes_no_split_and_redoes_nothing(tmp_path):
    root, store = study(tmp_path / "in", hours=range(1, 6)), tmp_path / "s"
    before = files_by_split(eeg(root, store, *BY_FILE))
    added = [recording(root, "rat1", "EPG", hour) for hour in range(6, 11)]
    dc = eeg(added, store, *BY_FILE, append=True)
    after = files_by_split(dc)
    assert (dc.run.tasks_run, len(after["test"])) == (5, 3 + 2)
    assert all(before[split] <= after[split] for split in before)
    assert dc.metadata().query("animal == 'rat1'")["hours"].max() == 9
    moved = eeg(shutil.move(root, tmp_path / "elsewhere"), store, *BY_FILE)
    assert moved.run.tasks_run == 0
    assert {path.replace("elsewhere", "in") for path in files_by_split(moved)["test"]} == after["test"]


def test_splits_are_saved_as_lists_and_reloaded(tmp_path):
    dc = eeg(study(tmp_path / "my rats"), tmp_path / "s", *BY_FILE)
    for split in ("train", "test"):
        dc[split].save_file_list(tmp_path / f"{split}.csv")
    saved = pd.read_csv(tmp_path / "test.csv")
    assert saved.columns.tolist() == ["path", "label", "rows", "animal"]
    assert saved.iloc[0, 1:].tolist() == [1, 2, "rat1"]
    again = eeg([tmp_path / "train.csv", tmp_path / "test.csv"], tmp_path / "t", "source.files.seed=5")
    assert files_by_split(again) == files_by_split(dc)
    with pytest.raises(UsageError, match="1 of the 2 rows"):
        dc.filter("source_entry == 0").save_file_list(tmp_path / "half.csv")


@pytest.mark.parametrize(
    "form",
    [
        "{},1,720,rat9\n",
        "Animal,note,Path,Label\nrat9,ok,{},1.0\n",
        "\ufeffMy files\r\n\r\npath;label;rows;animal\r\n{};1;720;rat9\r\n;;;\r\n",
    ],
)
def test_a_list_gives_labels_and_animals_but_no_row_counts(tmp_path, form):
    path = recording(tmp_path / "a b", "rat1", "BL", 0)
    listed = write(tmp_path / "list.txt", form.format(path.relative_to(tmp_path)))
    assert raw(listed, tmp_path / "s", ["list_label", "list_animal"], SEGMENTS) == {
        "list_label": [1, 1],
        "list_animal": ["rat9", "rat9"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "a,0,1.5,2,3\nb,1,4,5,6.25\n",
        "\ufeffa;0;1,5;2;3\r\n\r\n;;;;\r\nb;1;4;5;6,25\r\n",
        "Rat 1,,,,\nname,label,0,1,2\na,0,1.5,2,3\nb,1,4,5,6.25",
        "a,0,1.5,2,3,\nb,1,4,5,6.25,\n",
    ],
)
def test_segments_as_people_save_them(tmp_path, text):
    found = raw(write(tmp_path / "r.csv", text), tmp_path / "s", ["name", "signal"], SEGMENTS)
    assert found == {"name": ["a", "b"], "signal": [[1.5, 2, 3], [4, 5, 6.25]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,0,1,2,3\nb,0,1,2\n", "line 2 has 4 cell"),
        ("a,0\nb,0,1,2,3\nc,0,1,2,3\n", "line 1 has 2 cell"),
        ("a,0,1,2,3\n\nb,0,1,,\n", "line 3 has fewer than 3 samples"),
        ("a,0,1,2,3\nb,0,1,x,3\n", "line 2 has 'x' in cell 4"),
    ],
)
def test_a_short_line_or_a_text_cell_is_named(tmp_path, text, message):
    with pytest.raises(DataError, match=f"r.csv: {message}"):
        raw(write(tmp_path / "r.csv", text), tmp_path / "s", ["signal"], SEGMENTS)


def test_mistakes_in_the_choice_of_files_are_explained(tmp_path):
    root = study(tmp_path / "in", hours=[0])
    with pytest.raises(PipelineError, match="paths give no 'anmal'. Did you mean 'animal'"):
        eeg(root, tmp_path / "s", "source.files.cap={most: 1, per: anmal}")
    with pytest.raises(DataError, match="None of the files passes"):
        eeg(root, tmp_path / "s", "source.files.select=hours > 5")
    write(root / "rat1" / "BL" / "BL-2016-13-07T04-59-42.csv", "a,0,1\n")
    with pytest.raises(DataError, match="'2016-13-07T04-59-42' is not a time"):
        eeg(root, tmp_path / "s")


def test_real_recordings_equal_pandas_and_scipy(tmp_path, data):
    channels = ["TP9", "AF7", "AF8", "TP10"]
    pipeline = {
        "source": {"format": "recording", "steps": 1280, "rename": {"Marker0": "Marker"}},
        "inputs": {"signal": {"columns": channels, "normalize": "none", "dtype": "float64"}},
        "targets": {"marker": "Marker"},
    }
    dc = convert(pipeline, data / "eeg", tmp_path / "s")
    frames = [pd.read_csv(path) for path in sorted((data / "eeg").rglob("*.csv"))]
    whole = dc.to_numpy()
    np.testing.assert_array_equal(whole["signal"][whole["signal_mask"]], pd.concat(frames)[channels])
    np.testing.assert_array_equal(
        whole["marker"][whole["marker_mask"]], np.concatenate([f.iloc[:, -1] for f in frames])
    )
    steps = [transforms.zscore(), transforms.windows(512), transforms.log_spectrum(frame=128, step=32)]
    found = next(iter(dc.batches(len(dc), shuffle=False, transform=steps)))["signal"]
    rows = [stats.zscore(f[channels].to_numpy()[at : at + 1280]) for f in frames for at in range(0, len(f), 1280)]
    cut = np.array([row[at : at + 512] for row in rows for at in range(0, len(row) - 511, 512)])
    spectrum = signal.stft(cut, window="hann", nperseg=128, noverlap=96, boundary=None, padded=False, axis=1)[2] * 64
    np.testing.assert_allclose(found, np.log(abs(spectrum) ** 2 + 1e-13).transpose(0, 3, 1, 2), atol=1e-6)


@pytest.mark.parametrize(
    ("text", "line"),
    [("a,b\n1,2\n\n3,4\n", 3), ("a,b\n1,2\n3,4\n,\n5,6", 4), ('a\n1\n""\n2\n', 3), ("a\n\n1\n\n2\n\n\n3\n", 7)],
)
@pytest.mark.parametrize("piece", [1, 1000])
def test_a_blank_line_between_time_steps_is_not_dropped(tmp_path, monkeypatch, text, line, piece):
    monkeypatch.setattr("dcdask.sources.sheets.PIECE_CHARACTERS", piece)
    with pytest.raises(DataError, match=f"r.csv: line {line} is blank.*NaN"):
        raw(write(tmp_path / "r.csv", text), tmp_path / "s", ["a"], {"format": "recording", "steps": 2})


@pytest.mark.parametrize("text", ["\na,b\n\n1,0\nNaN,NaN\n3,0\n\n,\n", "a,b\r\r\n1,0\r\r\nNaN,NaN\r\r\n3,0\r\r\n"])
def test_blank_lines_around_a_recording_or_after_every_line_are_no_time_steps(tmp_path, text):
    found = raw(write(tmp_path / "r.csv", text), tmp_path / "s", ["a"], {"format": "recording", "steps": 3})
    np.testing.assert_array_equal(found["a"], [[1, np.nan, 3]])


def test_whole_numbers_in_a_list_are_class_numbers_however_they_are_written(tmp_path):
    labels = ["2", "1.0", "1.000000000000000000e+01"]
    lines = [f"{write(tmp_path / f'{n}.csv', f'a,0,{n}')},{label},1,rat\n" for n, label in enumerate(labels)]
    found = raw(write(tmp_path / "list.csv", "".join(lines)), tmp_path / "s", ["list_label"], SEGMENTS)
    assert found == {"list_label": [2, 1, 10]}


def test_windows_keep_their_label_file_and_animal_and_drop_the_remainder(tmp_path):
    dc = eeg(study(tmp_path / "in", hours=[0]), tmp_path / "s")
    options = {"shuffle": False, "metadata": ["animal", "source_file"]}
    rows = next(iter(dc.batches(8, **options)))
    cut = next(iter(dc.batches(8, transform=[transforms.zscore(), transforms.windows(4)], **options)))
    x = rows["signal"].astype("f8")
    scored = (x - x.mean(1, keepdims=True)) / (x.std(1, keepdims=True) + 1e-13)
    np.testing.assert_allclose(cut["signal"], scored[:, :8].reshape(16, 4, 1), atol=1e-6)
    for key in ("label", "animal", "source_file"):
        np.testing.assert_array_equal(cut[key], np.repeat(rows[key], 2))
    assert [Path(path).name for path in cut["source_file"][::2]] == file_names(dc)
    assert len(dc.segments(4, tails=False)) == 16


def test_a_flat_row_scores_zero():
    assert not transforms.zscore()({"signal": np.full((2, 1000, 1), 0.1)}, None)["signal"].any()


def test_an_fft_shorter_than_its_frame_takes_the_start_of_each_windowed_frame():
    x = np.random.default_rng(0).normal(size=(2, 1024, 1)).astype("f4")
    found = transforms.log_spectrum(frame=512, step=32, fft_length=128)({"signal": x}, None)["signal"]
    frames = np.stack([x[:, at : at + 512, 0] * signal.get_window("hann", 512) for at in range(0, 513, 32)], axis=1)
    assert (found.shape, found.dtype) == ((2, 17, 65, 1), np.float32)
    np.testing.assert_allclose(found[..., 0], np.log(abs(fft.rfft(frames, 128)) ** 2 + 1e-13), atol=1e-4)


def test_an_append_keeps_the_clock_of_files_that_were_not_selected(tmp_path):
    second_day = ["source.files.select=24 <= hours < 48", "labels=null"]
    eeg(study(tmp_path / "in"), tmp_path / "s", *second_day)
    added = [recording(tmp_path / "in", "rat1", "EPG", hours) for hours in (40, 60)]
    rows = eeg(added, tmp_path / "s", *second_day, append=True).metadata()
    assert sorted(set(zip(rows["animal"], rows["hours"], strict=True))) == [("rat1", 30), ("rat1", 40), ("rat2", 30)]


@pytest.mark.parametrize("append", [False, True])
def test_animals_whose_files_have_equal_names_keep_their_splits_when_moved(tmp_path, append):
    eeg(study(tmp_path / "in", ["rat1", "rat2"], [0]), tmp_path / "s")
    before = eeg(study(tmp_path / "in", ["rat3", "rat4"], [0]), tmp_path / "s").metadata()
    after = eeg(shutil.move(tmp_path / "in", tmp_path / "away"), tmp_path / "s", append=append).metadata()
    pd.testing.assert_frame_equal(*(rows.value_counts(["animal", "split"]).to_frame() for rows in (before, after)))


def test_plain_lists_named_for_splits_are_kept_as_splits(tmp_path):
    study(tmp_path, ["rat1", "rat2", "rat3"], [0])
    lists = [write(tmp_path / "train.txt", "rat1"), write(tmp_path / "rats_test.txt", "rat2\nrat3")]
    assert set(eeg(lists, tmp_path / "s")["test"].metadata()["animal"]) == {"rat2", "rat3"}


def test_an_append_to_no_store_selects_like_a_first_run(tmp_path):
    with pytest.raises(DataError, match="None of the files passes"):
        eeg(study(tmp_path / "in"), tmp_path / "s", "source.files.select=hours > 500", append=True)
