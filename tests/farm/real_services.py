"""Installing, starting and stopping the services in services/, for tests and benchmarks."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPTS = Path(__file__).parent / "services"
SECRET = "not-for-any-log"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def aws_variables(port):
    """All that an S3 client looks at, so that it asks no other server and finds no real credentials."""
    return {
        **dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], f"http://127.0.0.1:{port}"),
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.2)
    return value


class Service:
    """`variables` are what its clients need. `within` starts a command in the service's namespaces."""

    def __init__(self, name, folder, within):
        self.name, self.folder, self.within, self.port = name, folder, list(within), free_port()
        self.variables = {
            "s3": aws_variables(self.port),
            "slurm": {"SLURM_CONF": f"{folder}/slurm.conf"},
            "kubernetes": {"KUBECONFIG": f"{folder}/kubeconfig"},
        }.get(name, {})
        seen = [sys.base_prefix, sys.prefix, str(SCRIPTS.parents[2] / "dcdask")]
        self._own = {"PORT": self.port, "SECOND_PORT": free_port(), "PYTHON": sys.executable, "BIND": ":".join(seen)}

    def _script(self, verb):
        return [str(SCRIPTS / f"{self.name}.sh"), verb, str(self.folder)]

    def _environment(self):
        return os.environ | {name: str(value) for name, value in self._own.items()} | self.variables

    def do(self, verb):
        within = [] if verb == "install" else self.within
        subprocess.run([*within, *self._script(verb)], env=self._environment(), check=True)

    def start(self, *command):
        """Start a command where it can reach the service."""
        entry = self._script("run") if self.name in ("htcondor", "kubernetes") else []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        return subprocess.Popen([*self.within, *entry, *map(str, command)], env=self._environment(), **pipes)

    def run(self, *command, status=0):
        """The command's output; its errors if it is meant to fail."""
        out, err = (process := self.start(*command)).communicate()
        assert process.returncode == status, out + err
        return err if status else out


@contextlib.contextmanager
def running(name, within=()):
    folder = Path(tempfile.mkdtemp(prefix=f"dcdask-{name}-"))
    folder.chmod(0o755)  # some services are other users
    service = Service(name, folder, within)
    try:
        service.do("install")
        service.do("up")
        yield service
    finally:
        service.do("down")
        shutil.rmtree(folder)


@contextlib.contextmanager
def private_network():
    """The prefix for commands in a network of loopback alone, with an /etc/hosts of its own."""
    with tempfile.NamedTemporaryFile("w") as hosts:
        hosts.write(f"127.0.0.1 localhost {socket.gethostname()}\n")
        hosts.flush()
        os.chmod(hosts.name, 0o644)
        script = 'ip link set lo up; ip addr add 127.0.0.2/8 dev lo; mount --bind "$0" /etc/hosts; echo up; exec cat'
        command = ["unshare", "--net", "--mount", "bash", "-ec", script, hosts.name]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"up\n"
            yield ["nsenter", f"--target={holder.pid}", "--net", "--mount", f"--wd={os.getcwd()}"]
