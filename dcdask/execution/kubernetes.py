"""Workers as Pods, through the Dask operator, which also replaces those that are lost."""

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from distributed import Security

from dcdask.errors import RunError, listing
from dcdask.execution import pods
from dcdask.execution.cluster_file import Kubernetes, seconds
from dcdask.execution.farm import Farm, Load, Submission, temporary_keys
from dcdask.extras import require

_BROKEN = {"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RunContainerError"}
_BROKEN |= {"CreateContainerConfigError", "CreateContainerError"}
_OPERATOR_SECONDS = 60


class KubernetesFarm(Farm[Kubernetes]):
    """It only ever adds workers: the operator removes them through the dashboard's port, which is closed."""

    _cluster: Any
    _replicas = 1

    @functools.cached_property
    def _api(self) -> Any:
        errors: tuple[type[Exception], ...] = (*_errors(), ValueError, KeyError)
        try:
            return require("kr8s", "kubernetes").api(namespace=self.site.namespace)
        except errors as error:
            raise RunError(
                f"Cannot log in to Kubernetes ({error}). Check KUBECONFIG, with `kubectl get pods`."
            ) from None

    @functools.cached_property
    def _namespace(self) -> str:
        return self.site.namespace or self._api.namespace

    @property
    def logs(self) -> str:
        return f"kubectl logs -n {self._namespace} --prefix -l dask.org/cluster-name={self.name}"

    @contextlib.contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        errors = _errors()
        try:
            yield
        except errors as error:
            raise RunError(
                f"Kubernetes did not {what} ({error}). Check the cluster file, that the Dask operator is installed, "
                "and that you have the rights in cluster/kubernetes-rbac.yaml."
            ) from None

    def _create(self, manifest: pods.Manifest) -> Any:
        manifest["metadata"]["namespace"] = self._namespace
        with self._asking(f"create a {manifest['kind']}"):
            made = require("kr8s.objects", "kubernetes").object_from_spec(manifest, self._api, allow_unknown_type=True)
            made.create()
        return made

    def _delete(self, job: Any) -> None:
        with contextlib.suppress(RunError), self._asking("delete a Job"):  # then its deadline does
            job.delete(propagation_policy="Background")

    def submit_driver(self, module: str, files: Mapping[str, str]) -> Submission:
        job = self._create(pods.driver(self.site, self.name, module))
        with contextlib.ExitStack() as undo:
            undo.callback(self._delete, job)
            self._create(pods.secret(job.raw, files))
            undo.pop_all()
        named = f"-n {self._namespace} job/{self.name}"
        return Submission(self.name, f"kubectl logs {named}", f"kubectl delete {named}")

    @contextlib.contextmanager
    def scheduler(self) -> Iterator[tuple[str, Security]]:
        security, keys = temporary_keys()
        with contextlib.ExitStack() as stack:
            owner = self._create(pods.owner(self.site, self.name))
            stack.callback(self._delete, owner)
            stack.enter_context(self._keeping(owner))
            self._create(pods.secret(owner.raw, keys))
            self._cluster = self._create(pods.dask_cluster(self.site, owner.raw))
            pod = self._running_scheduler()
            is_inside = "KUBERNETES_SERVICE_HOST" in os.environ
            if (self.site.connect or ("service" if is_inside else "port-forward")) == "service":
                yield pods.service_address(self.name, self._namespace), security
            else:
                port = stack.enter_context(pod.portforward(pods.PORT, local_port=None, address="127.0.0.1"))
                yield f"tls://127.0.0.1:{port}", security

    @contextlib.contextmanager
    def _keeping(self, owner: Any) -> Iterator[None]:
        """Put off the owner's deadline for as long as this process lives."""
        started, grace, done = time.time(), seconds(self.site.idle), threading.Event()

        def put_off() -> None:
            while not done.wait(grace / 10):
                with contextlib.suppress(RunError), self._asking("change a Job"):
                    owner.patch({"spec": {"activeDeadlineSeconds": math.ceil(time.time() - started + grace)}})

        threading.Thread(target=put_off, name="dcdask-deadline", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _pods(self, role: str | None = None) -> list[Any]:
        labels = {"dask.org/cluster-name": self.name} | ({"dask.org/component": role} if role else {})
        with self._asking("list Pods"):
            return list(self._api.get("pods", namespace=self._namespace, label_selector=labels))

    def _running_scheduler(self) -> Any:
        started = time.monotonic()
        while True:
            found, waited = self._pods("scheduler"), time.monotonic() - started
            self._refuse_broken(found)
            if found and _state(found[0].raw)[0] == "Running":
                return found[0]
            if waited > seconds(self.site.wait) or (not found and waited > _OPERATOR_SECONDS):
                raise self._never_started("No scheduler", waited)
            time.sleep(1)

    def _refuse_broken(self, found: list[Any]) -> None:
        """The Pods are deleted when the run ends, so the error carries the end of a log."""
        states = [_state(pod.raw) for pod in found]
        if not states or any(state not in _BROKEN for state, _ in states):
            return
        lines = []
        with contextlib.suppress(RunError), self._asking("give a log"):
            lines = list(found[0].logs(tail_lines=5))
        raise RunError(
            "\n  ".join([f"The Pod {found[0].name} does not run ({': '.join(filter(None, states[0]))}).", *lines])
            + f"\nCorrect the cluster file or the image, and try it with `dcdask cluster check`. Logs: {self.logs}"
        )

    def _fit(self, load: Load) -> None:
        found: list[Any] = []
        with contextlib.suppress(RunError):  # the API server may be away for a moment
            if (wanted := min(load.tasks, self.site.workers)) > self._replicas:
                with self._asking("scale the cluster"):
                    self._cluster.patch({"spec": {"worker": {"replicas": wanted}}})
                self._replicas = wanted
            found = self._pods("worker") if load.tasks and not load.workers else []
        self._refuse_broken(found)

    def _why_waiting(self) -> str:
        states = {": ".join(filter(None, _state(pod.raw))) for pod in self._pods()}
        return listing(sorted(states), 3) or "there is no Pod: is the Dask operator running, and is there quota left?"


def _errors() -> tuple[type[Exception], ...]:
    kr8s, httpx = require("kr8s", "kubernetes"), require("httpx", "kubernetes")
    return kr8s.ServerError, kr8s.NotFoundError, kr8s.APITimeoutError, httpx.HTTPError, OSError


def _state(pod: Mapping[str, Any]) -> tuple[str, str]:
    """A word such as Running, Pending or CrashLoopBackOff, and what Kubernetes says about it."""
    status = pod.get("status", {})
    waiting = [each["state"].get("waiting") for each in status.get("containerStatuses", ())]
    unmet = [each for each in status.get("conditions", ()) if each["status"] == "False" and each.get("reason")]
    first: dict[str, str] = next(filter(None, [*waiting, *unmet]), {})
    return first.get("reason") or status.get("phase", "Pending"), first.get("message", "")
