"""Against Kubernetes' own control plane and the real Dask operator. A stand-in runs the Pods as processes."""

import json
import signal
import sys

import pytest
from farm_helpers import DCDASK, ODD, TEMPLATES, needs
from real_services import SECRET, private_network, running, until

pytestmark = needs("kubernetes")


@pytest.fixture(scope="module")
def cluster():
    with private_network() as within, running("kubernetes", within) as service:
        service.run("kubectl", "apply", "-f", TEMPLATES / "kubernetes-rbac.yaml")
        yield service


def objects(cluster, kinds="daskclusters,daskworkergroups,deployments,pods,secrets,jobs"):
    return json.loads(cluster.run("kubectl", "get", kinds, "-o", "json"))["items"]


@pytest.fixture(autouse=True)
def nothing_is_left(cluster):
    yield
    try:
        until(lambda: not objects(cluster), 90)
    finally:
        cluster.run("kubectl", "delete", "cronjobs,jobs", "--all")


def site(conversion, **changes):
    return conversion.cluster_file("kubernetes", **{"workers": 2, "interface": "lo", "connect": "service"} | changes)


def start(cluster, conversion, **changes):
    conversion.shut()
    conversion.started.append(
        cluster.start(*DCDASK, "convert", *conversion.arguments("--cluster", site(conversion, **changes)))
    )
    return conversion.started[-1]


def test_a_conversion_over_tls_equals_a_local_one_though_a_pod_is_deleted(cluster, conversion, monkeypatch):
    monkeypatch.setenv("HANDED_ON", SECRET)
    run = start(cluster, conversion, forward="HANDED_ON", environment={"ODD": f"$(PATH) {ODD}"})
    worker = conversion.waiting(2)[0]
    with open(f"/proc/{worker}/environ") as variables:
        assert f"ODD=$(PATH) {ODD}" in variables.read().split("\0")
    public = json.dumps(objects(cluster, "daskclusters,deployments,pods,services,jobs"))
    assert (SECRET in public, "PRIVATE KEY" in public) == (False, False)
    stranger = "from distributed import *; Client('tls://127.0.0.1:8786', security=Security.temporary(), timeout=2)"
    assert "TLS" in cluster.run(sys.executable, "-c", stranger, status=1)
    lost = next(pod for pod in objects(cluster, "pods") if "worker" in pod["metadata"]["name"])
    cluster.run("kubectl", "delete", "pod", lost["metadata"]["name"])
    until(lambda: len(list(cluster.folder.glob("pods/*-worker-*"))) >= 3)
    conversion.open()
    assert (run.communicate()[1], run.returncode) == ("", 0)
    conversion.assert_equals_local()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill -9"])
def test_an_ended_driver_leaves_nothing(cluster, conversion, number):
    run = start(cluster, conversion, workers=1, idle="20s" if number == signal.SIGKILL else "1h")
    conversion.waiting()
    run.send_signal(number)
    assert "Traceback" not in run.communicate()[1]
    until(lambda: not objects(cluster))


@pytest.mark.parametrize("changes", [{"python": "false"}, {"worker_options": ["--wrong"]}], ids=["all", "workers"])
def test_pods_that_die_at_once_fail_the_run(cluster, conversion, changes):
    error = start(cluster, conversion, **changes).communicate()[1]
    assert "CrashLoopBackOff" in error
    assert "kubectl logs" in error


def finished(cluster, job):
    """The log of a Job, which must succeed. It is deleted."""

    def ending():
        status = json.loads(cluster.run("kubectl", "get", "job", job, "-o", "json"))["status"]
        return status.get("succeeded") or -status.get("failed", 0)

    succeeded = until(ending, 240) > 0
    log = "".join(path.read_text() for path in cluster.folder.glob(f"pods/{job}-*/log"))
    assert succeeded, log
    cluster.run("kubectl", "delete", "job", job)
    return log


def test_a_submitted_run_needs_only_the_shipped_rights(cluster, conversion):
    (listed := conversion.folder / "files.txt").write_text("in/*.root")
    arguments = conversion.arguments("--cluster", site(conversion, workers=1, connect=None), "--json", files=listed)
    taken = json.loads(cluster.run(*DCDASK, "submit", *arguments))
    listed.unlink()
    assert "Published version 1" in finished(cluster, taken["job"])
    conversion.assert_equals_local()


def test_the_cronjob_template_converts_from_s3_to_s3(cluster, conversion):
    conversion.pipeline.write_text(conversion.pipeline.read_text().replace("gated(pt)", "pt"))
    template = (TEMPLATES / "cronjob.yaml").read_text().replace("s3://physics", "s3://test").replace('"600"', '"0"')
    (conversion.folder / "cronjob.yaml").write_text(template)
    upload = (
        "import pathlib, sys; from dcdask.store.storage import storage_at\n"
        "storage_at('s3://test/incoming').write({p.name: [p.read_bytes()] for p in map(pathlib.Path, sys.argv[1:])})"
    )
    with running("s3", cluster.within) as minio:
        minio.run(sys.executable, "-c", upload, *conversion.files)
        settings = [f"--from-file={path}" for path in (conversion.pipeline, site(conversion, workers=1))]
        cluster.run("kubectl", "create", "configmap", "dcdask-jets", *settings)
        variables = [f"--from-literal={name}={value}" for name, value in minio.variables.items()]
        cluster.run("kubectl", "create", "secret", "generic", "s3-credentials", *variables)
        cluster.run("kubectl", "apply", "-f", conversion.folder / "cronjob.yaml")
        cluster.run("kubectl", "create", "job", "now", "--from=cronjob/dcdask-jets")
        done = json.loads(finished(cluster, "now").splitlines()[-1])
        cluster.run("kubectl", "delete", "secret", "s3-credentials")
    assert (done["published"], done["rows"], done["store"]) == (True, 150, "s3://test/jets.zarr")
