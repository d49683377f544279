import random

import pytest
from farm_helpers import TEMPLATES
from helpers import command

import dcdask
from dcdask.errors import UsageError
from dcdask.execution import pods
from dcdask.execution.cluster_file import load_cluster, seconds
from dcdask.pipeline.styled import styled

KINDS = ["local", "slurm", "htcondor", "kubernetes"]


def loaded(tmp_path, text):
    (tmp_path / "site.yaml").write_text(text)
    return load_cluster(tmp_path / "site.yaml")


@pytest.mark.parametrize("kind", KINDS)
def test_a_shipped_file_is_valid_with_its_comments_switched_on_too(kind, tmp_path):
    text = (TEMPLATES / f"{kind}.yaml").read_text()
    head, _, body = text.partition("kind:")
    lines = [line.replace("# ", "", 1) if line.lstrip().startswith("#") else line for line in body.splitlines()]
    for each in (text, head + "kind:" + "\n".join(lines)):
        site = loaded(tmp_path, each)
        assert site.kind == kind
        assert loaded(tmp_path, styled(site.model_dump(mode="json", exclude_none=True))) == site


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "90s": 90,
        "30 min": 1800,
        "2 Hours": 7200,
        "1h30m": 5400,
        "1.5h": 5400,
        "01:30:00": 5400,
        "2-00:00:01": 172801,
    }.items(),
)
def test_lengths_of_time_as_people_write_them(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("walltme: 1h", "line 3.*Did you mean 'walltime'"),
        ("walltime: 30", "not a length of time"),
        ("walltime: 30:00", "not a length of time"),
        ("walltime: 500ms", "not a length of time"),
        ("memory: 2000", "with a unit"),
        ("memory: much", "line 3, memory"),
        ("workers: 3", "duplicate key"),
        ("workers_per_job: 3", "more than `workers`"),
        ('partition: "a\\n#SBATCH --x"', "not a name"),
        ('directives: ["--qos=a\\nrm x"]', "one line"),
        ("environment: {'A;B': 1}", "environment variable"),
        ("image: x", "unknown key 'image'"),
    ],
)
def test_a_mistake_is_named(tmp_path, line, message):
    with pytest.raises(UsageError, match=message):
        loaded(tmp_path, f"kind: SLURM\nworkers: 2\n{line}\n")


def test_a_file_of_another_sort_is_refused_before_anything_is_written(conversion):
    done = command("convert", *conversion.arguments("--cluster", conversion.pipeline))
    assert (done.status, "Add `kind:`" in done.err, conversion.store.exists()) == (2, True, False)


def test_damaged_files_give_settings_or_a_message(tmp_path):
    rng, outcomes = random.Random(0), set()
    values = ["", "[]", "{}", "-1", "1e999", "true", "[[a]]", "{a: {b: null}}", "2024-01-01", "'\\0'", "nan", "{1: 2}"]
    keys = ["kind", "workers", "memory", "wait", "setup", "directives", "environment", "pod", "driver", "folder", "1"]
    for _ in range(300):
        given = {"kind": rng.choice(KINDS), "workers": 1, rng.choice(keys): rng.choice(values)}
        given |= {"image": "x"} if given["kind"] == "kubernetes" else {}
        try:
            outcomes.add(loaded(tmp_path, "".join(f"{key}: {value}\n" for key, value in given.items())).kind)
        except UsageError:
            outcomes.add("refused")
    assert outcomes == {*KINDS, "refused"}


def test_a_sites_additions_are_merged_into_each_pod():
    volume, mount = {"name": "data", "emptyDir": {}}, {"name": "data", "mountPath": "/data"}
    container = {"volumeMounts": [mount], "resources": {"limits": {"cpu": 2}}}
    site = load_cluster(
        {"kind": "kubernetes", "workers": 1, "image": "x", "pod": {"volumes": [volume]}, "container": container}
    )
    job = {"metadata": {"name": "n", "namespace": "s", "uid": "u"}}
    pod = pods.dask_cluster(site, job)["spec"]["worker"]["spec"]
    assert [each["name"] for each in pod["volumes"]] == ["dcdask", "data"]
    assert pod["containers"][0]["volumeMounts"][1:] == [mount]
    assert pod["containers"][0]["resources"]["limits"] == {"memory": "2000000000", "cpu": 2}


@pytest.mark.parametrize(
    ("kind", "more", "message"),
    [("local", [], "takes no jobs"), ("slurm", ["--workers", 2], "Leave out workers"), ("slurm", [], "no scancel")],
)
def test_submit_refuses_what_cannot_run(conversion, monkeypatch, kind, more, message):
    monkeypatch.setenv("PATH", str(conversion.folder))
    done = command("submit", *conversion.arguments("--cluster", TEMPLATES / f"{kind}.yaml", *more))
    assert (done.status, message in done.err) == (2, True)


@pytest.mark.parametrize("status", [0, 1], ids=["taken", "answer lost"])
def test_a_submitted_run_names_its_store_in_full_or_leaves_nothing(conversion, monkeypatch, status):
    for name, script in {"sbatch": f"echo 7; exit {status}", "scancel": "touch ../cancelled"}.items():
        (conversion.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (conversion.folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(conversion.folder), prepend=":")
    monkeypatch.chdir(conversion.folder)
    site = conversion.cluster_file("slurm", folder="jobs")
    assert command("submit", *conversion.arguments("--cluster", site, store="out.zarr")).status == status
    requests = [path.read_text() for path in conversion.folder.glob("jobs/*/request.json")]
    assert [f"--output={conversion.store}" in text for text in requests] == ([] if status else [True])
    assert (conversion.folder / "jobs" / "cancelled").exists() == bool(status)


def test_submit_refuses_data_in_memory(conversion):
    with pytest.raises(UsageError, match="cannot take along a dict"):
        dcdask.submit(conversion.pipeline, {"pt": [1.0]}, conversion.store, TEMPLATES / "slurm.yaml")
