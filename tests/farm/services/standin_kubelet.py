"""NOT a kubelet: it runs each Pod's command as a local process, and reports what becomes of it.

It honours variables, Secrets, ConfigMaps, tokens and start-up probes, and ignores images and limits. It stands in for
the cluster's DNS by adding to /etc/hosts, so it needs network and mount namespaces of its own.
"""

import base64
import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import kr8s

STATE = Path(sys.argv[1])


def contents(kind, name):
    data = next(iter(kr8s.get(kind, name))).raw["data"]
    return {key: base64.b64decode(value).decode() if kind == "secrets" else value for key, value in data.items()}


def credentials(spec, folder):
    if not spec.get("automountServiceAccountToken", True):
        return {}
    config = json.loads(subprocess.check_output(["kubectl", "config", "view", "-o", "json"]))
    token = subprocess.check_output(["kubectl", "create", "token", spec["serviceAccountName"]], text=True)
    config["users"][0]["user"] = {"token": token.strip()}
    (folder / "kubeconfig").write_text(json.dumps(config))
    return {"KUBECONFIG": str(folder / "kubeconfig")}


def launch(pod):
    spec, folder = pod.raw["spec"], STATE / "pods" / pod.name
    container, script = spec["containers"][0], ["mount -n -t tmpfs none /run"]
    folder.mkdir(parents=True, exist_ok=True)
    variables = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": str(folder)}
    variables |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "AWS_EC2_METADATA_DISABLED": "true"}
    for source in container.get("envFrom", ()):
        variables |= contents("secrets", source["secretRef"]["name"])

    def expanded(text):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)

    for variable in container.get("env", ()):
        variables[variable["name"]] = expanded(variable.get("value", ""))
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    for mount in container.get("volumeMounts", ()):
        volume, own = volumes[mount["name"]], folder / mount["name"]
        if "secret" in volume:
            files = contents("secrets", volume["secret"]["secretName"])
        elif "configMap" in volume:
            files = contents("configmaps", volume["configMap"]["name"])
        else:
            continue
        own.mkdir(exist_ok=True)
        for name, text in files.items():
            (own / name).write_text(text)
        script += [shlex.join(["mkdir", "-p", mount["mountPath"]])]
        script += [shlex.join(["mount", "-n", "--bind", "-o", "ro", str(own), mount["mountPath"]])]
    script += [f"cd {shlex.quote(container.get('workingDir', str(folder)))}", 'exec "$@"']
    if pod.labels.get("dask.org/component") == "scheduler":
        with open("/etc/hosts", "a") as hosts:
            hosts.write(f"127.0.0.1 {pod.labels['dask.org/cluster-name']}-scheduler.{pod.namespace}.svc\n")
    command = map(expanded, container["command"] + container.get("args", []))
    with open(folder / "log", "a") as log:
        return subprocess.Popen(
            ["unshare", "-m", "bash", "-ec", "\n".join(script), "bash", *command],
            env=variables | credentials(spec, folder),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def report(pod, phase, waiting=None):
    container = pod.raw["spec"]["containers"][0]
    about = {"name": container["name"], "image": container["image"], "imageID": "", "ready": False, "restartCount": 0}
    statuses = [about | {"state": {"waiting": {"reason": waiting}}}] if waiting else []
    with contextlib.suppress(kr8s.NotFoundError):
        pod.patch({"status": {"phase": phase, "containerStatuses": statuses}}, subresource="status")


def has_started(pod):
    container = pod.raw["spec"]["containers"][0]
    if "startupProbe" not in container:
        return True
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", ports[container["startupProbe"]["tcpSocket"]["port"]]))


def kill(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    running, seen = {}, set()
    try:
        while True:
            pods = {pod.name: pod for pod in kr8s.get("pods")}
            for name in pods.keys() - seen:
                with contextlib.suppress(StopIteration, kr8s.NotFoundError):  # its Secret is yet to come
                    running[name] = launch(pods[name])
                    seen.add(name)
            for name, process in list(running.items()):
                if name not in pods:
                    kill(running.pop(name))
                elif process.poll() is not None:
                    del running[name]
                    if pods[name].raw["spec"]["restartPolicy"] == "Always":
                        report(pods[name], "Running", "CrashLoopBackOff")
                    else:
                        report(pods[name], "Failed" if process.returncode else "Succeeded")
                elif pods[name].raw["status"]["phase"] == "Pending" and has_started(pods[name]):
                    report(pods[name], "Running")
            time.sleep(0.5)
    finally:
        for process in running.values():
            kill(process)


main()
