"""The Kubernetes objects of a cluster and of a submitted driver."""

from collections.abc import Mapping, Sequence
from typing import Any

from dcdask.execution.cluster_file import Kubernetes, seconds
from dcdask.execution.farm import ALLOWED_FAILURES, DEATH_TIMEOUT, network_options, worker_options
from dcdask.sizes import parse_bytes

Manifest = dict[str, Any]
PORT = 8786
FILES = "/run/dcdask"  # where each Pod finds its Secret
_LOGS_KEPT_SECONDS = 7 * 86400
_SCHEDULER_SETTINGS = {  # `dask scheduler` refuses --interface beside its own options for keys
    "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
    "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": f"{FILES}/cert.pem",
    "DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT": f"{FILES}/cert.pem",
    "DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY": f"{FILES}/key.pem",
    "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": str(ALLOWED_FAILURES),
}


def service_address(name: str, namespace: str) -> str:
    return f"tls://{name}-scheduler.{namespace}.svc:{PORT}"


def _merged(own: Any, given: Any) -> Any:
    """Mappings are merged and lists joined; otherwise the user's value counts."""
    if isinstance(own, dict) and isinstance(given, dict):
        return own | {key: _merged(own.get(key), value) for key, value in given.items()}
    return own + given if isinstance(own, list) and isinstance(given, list) else given


def _literal(text: str) -> str:
    return text.replace("$", "$$")  # Kubernetes expands $(NAME)


def _pod(site: Kubernetes, name: str, role: str, arguments: Sequence[str], memory: str, **more: Any) -> Manifest:
    nbytes = str(parse_bytes(memory, "memory"))
    variables = site.environment | (_SCHEDULER_SETTINGS if role == "scheduler" else {})
    container = {
        "name": role,
        "image": site.image,
        "command": [_literal(word) for word in [site.python or "python", "-m", *arguments]],
        "env": [{"name": key, "value": _literal(value)} for key, value in variables.items()],
        "resources": {"requests": {"cpu": site.cpu, "memory": nbytes}, "limits": {"memory": nbytes}},
        "volumeMounts": [{"name": "dcdask", "mountPath": FILES, "readOnly": True}],
    }
    own = {
        "containers": [_merged(container, site.container) | more],
        "volumes": [{"name": "dcdask", "secret": {"secretName": name}}],
        "automountServiceAccountToken": role == "driver",
    }
    return _merged(own, site.pod)


def _job(name: str, pod: Manifest, **spec: Any) -> Manifest:
    template = {"spec": pod | {"restartPolicy": "Never"}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec | {"template": template}}


def owner(site: Kubernetes, name: str) -> Manifest:
    """A Job that runs no Pod, and owns all else. Once its deadline is no longer put off, Kubernetes deletes it."""
    pod = {"containers": [{"name": "none", "image": site.image}]}
    deadline = seconds(site.idle)
    return _job(name, pod, parallelism=0, completions=1, activeDeadlineSeconds=deadline, ttlSecondsAfterFinished=0)


def driver(site: Kubernetes, name: str, module: str) -> Manifest:
    pod = _pod(site, name, "driver", [module], site.driver.memory, workingDir=FILES)
    deadline = seconds(site.driver.walltime)
    return _job(name, pod, backoffLimit=2, activeDeadlineSeconds=deadline, ttlSecondsAfterFinished=_LOGS_KEPT_SECONDS)


def _owned_by(job: Mapping[str, Any]) -> Manifest:
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    return {"name": name, "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}]}


def secret(job: Mapping[str, Any], files: Mapping[str, str]) -> Manifest:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": _owned_by(job), "stringData": dict(files)}


def dask_cluster(site: Kubernetes, job: Mapping[str, Any]) -> Manifest:
    """Written out here, since dask-kubernetes' KubeCluster cannot use TLS."""
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    scheduler = ["distributed.cli.dask_scheduler", "--port", str(PORT), *network_options(site)]
    worker = ["dcdask.execution.worker", service_address(name, namespace), "--nthreads", "1"]
    worker += ["--memory-limit", str(site.memory_bytes), "--death-timeout", str(DEATH_TIMEOUT)]
    worker += worker_options(site, FILES)
    service = {
        "type": "ClusterIP",
        "selector": {"dask.org/cluster-name": name, "dask.org/component": "scheduler"},
        "ports": [{"name": "tcp-comm", "protocol": "TCP", "port": PORT}],
    }
    probe = {"tcpSocket": {"port": "tcp-comm"}, "periodSeconds": 1, "failureThreshold": 300}
    listening = {"ports": [{"name": "tcp-comm", "containerPort": PORT}], "startupProbe": probe}
    pod = _pod(site, name, "scheduler", scheduler, site.driver.memory, **listening)
    return {
        "apiVersion": "kubernetes.dask.org/v1",
        "kind": "DaskCluster",
        "metadata": _owned_by(job),
        "spec": {
            "scheduler": {"spec": pod, "service": service},
            "worker": {"replicas": 1, "spec": _pod(site, name, "worker", worker, site.memory)},
        },
    }
