"""A wrong call says what to write, from Python and from the command line."""

import json

import pytest
from helpers import PIPELINE, command, convert, jet_files

import dcdask
from dcdask import limits


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prune": "no"}, "prune is 'no'. Give True or False"),
        ({"limit": 1e2}, "limit is 100.0. Give a whole number"),
        ({"workers": "2"}, "workers is '2'"),
        ({"dry_run": True}, "dcdask.plan"),
        ({"skipbad": True}, "Did you mean 'skip_bad'"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(dcdask.UsageError, match=message):
        convert(PIPELINE, jet_files(tmp_path, [3]), tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def test_an_unknown_option_still_gives_one_json_object(tmp_path):
    done = command("convert", "nanoaod", tmp_path, "-o", tmp_path / "store", "--json", "--skip-bat")
    assert (done.status, json.loads(done.out)["exit_status"]) == (2, 2)
    assert "--skip-bat" in json.loads(done.out)["error"]


def test_a_dry_run_gives_the_keys_of_every_json_object(tmp_path):
    (tmp_path / "p.yaml").write_text(json.dumps(PIPELINE))
    call = ["convert", tmp_path / "p.yaml", *jet_files(tmp_path, [3]), "-o", tmp_path / "store", "--json", "--dry-run"]
    facts = json.loads(command(*call).out)
    assert [facts[key] for key in ("version", "rows", "tasks_run", "tasks_reused", "skipped")] == [None, None, 0, 0, []]


def test_a_time_that_is_no_number_names_its_variable(monkeypatch):
    monkeypatch.setenv("DCDASK_RETRY_SECONDS", "2m")
    with pytest.raises(dcdask.DcdaskError, match="DCDASK_RETRY_SECONDS is '2m'"):
        limits.retry_seconds()


def test_in_asks_for_a_split(tmp_path):
    dc = convert(PIPELINE, jet_files(tmp_path, [3]), tmp_path / "store")
    assert ("train" in dc, "test" in dc) == (True, False)
