"""Runs that repeat by themselves, and what monitoring sees of them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from farm_helpers import TEMPLATES
from helpers import PIPELINE, command, convert, jet_files

import dcdask


@pytest.mark.slow
def test_the_crontab_template_takes_settled_files_and_bears_overlap(tmp_path):
    lines = [line for line in (TEMPLATES / "crontab").read_text().splitlines() if not line.startswith("#")]
    *assignments, job = lines
    variables = {"DCDASK": Path(sys.executable).with_name("dcdask"), "INCOMING": tmp_path / "in", "WORK": tmp_path}
    assert list(variables) == [line.partition("=")[0] for line in assignments]
    assert "%" not in job  # which cron takes for the end of the command
    (tmp_path / "pipeline.yaml").write_text(json.dumps(PIPELINE))

    def tick(runs=1):
        """As cron runs it: with sh, and next to no environment."""
        started = [
            subprocess.Popen(job.split(maxsplit=5)[5], shell=True, env=variables, stderr=-1) for _ in range(runs)
        ]
        endings = [(run.communicate()[1], run.returncode) for run in started]
        return endings, [json.loads(line) for line in (tmp_path / "runs.jsonl").read_text().splitlines()[-runs:]]

    first, second, growing = jet_files(tmp_path / "in", [10, 20, 40])
    whole = growing.read_bytes()
    growing.write_bytes(whole[:1000])
    for path in (first, second):
        os.utime(path, (0, 0))
    endings, (run,) = tick()
    assert (endings, run["version"], run["rows"], run["waiting"]) == ([(b"", 0)], 1, 30, [str(growing)])
    endings, (run,) = tick()
    assert (endings, run["version"], run["published"]) == ([(b"", 0)], 1, False)

    os.utime(growing, (0, 0))
    ((error, status),), (run,) = tick()
    assert (status, run["exit_status"], growing.name in error.decode()) == (1, 1, True)

    growing.write_bytes(whole)
    os.utime(growing, (0, 0))
    first.unlink()
    endings, runs = tick(2)
    assert endings == [(b"", 0)] * 2
    assert sorted((run["version"], run["rows"], run["published"]) for run in runs) == [(2, 70, False), (2, 70, True)]


def test_status_shows_a_failure_until_a_run_succeeds(tmp_path):
    files, store = jet_files(tmp_path / "in", [10, 20]), tmp_path / "out.zarr"
    assert command("status", store).status == 1
    (bad := tmp_path / "bad.root").write_bytes(b"not yet")
    with pytest.raises(dcdask.DataError):
        convert(PIPELINE, [*files, bad], store)
    failed = command("status", store)
    assert failed.status == 1
    assert "3/3 files" in failed.out
    assert "bad.root: it is not a ROOT file" in failed.out

    convert(PIPELINE, [*files, bad], store, skip_bad=True)
    done = command("status", store, "--json")
    facts = json.loads(done.out)
    assert (done.status, facts["state"], facts["version"], facts["runs"]) == (0, "done", 1, [])
    assert (facts["latest"]["rows"], facts["latest"]["skipped"][0]["file"]) == (30, str(bad))
