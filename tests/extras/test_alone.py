"""The wheel with one extra at a time, in a new environment, so that a dependency that is not declared shows.

SLURM, Kubernetes and S3 are stand-ins here; `make test-cluster` has the real ones.
"""

import functools
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import CHECKOUT, write_root
from installing import EXTRAS, PROJECT, UV, installed, output
from packaging.requirements import Requirement
from packaging.version import Version

pytestmark = pytest.mark.extras
FRAMEWORKS = ["onnx", "torch", "keras"]
SINGLE = [name for name in EXTRAS if name != "all"]
SLURM = {
    "sbatch": 'bash "${@: -1}" > worker-1.log 2>&1 & echo $! > pid; echo Submitted batch job 1',
    "squeue": "echo '1|RUNNING|None'",
    "scancel": 'kill "$(cat pid)"',
}


class Handler(http.server.SimpleHTTPRequestHandler):
    """Files as a web server and S3 give them, and a Kubernetes that refuses everything."""

    def do_GET(self):
        if "Range" not in self.headers:
            return super().do_GET()
        data = Path(self.translate_path(self.path)).read_bytes()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        span = f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"
        return self.answer(206, data[first : last + 1], {"Content-Range": span})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(403, json.dumps({"message": "no Jobs for you"}).encode(), {})

    def answer(self, status, data, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def end_headers(self):
        self.send_header("ETag", '"1"')
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The wheel, and an input for each feature."""
    import h5py
    import onnx.parser
    from PIL import Image

    folder = tmp_path_factory.mktemp("extras")
    output(UV, "build", "--wheel", "--out-dir", folder, CHECKOUT)
    for name in "a.root", "bucket/a.root":
        write_root(folder / name, {"x": np.arange(4.0)})
    with h5py.File(folder / "a.h5", "w") as file:
        file["x"] = np.arange(4.0)
    for number in range(40):
        (place := folder / "pictures" / ["cat", "dog"][number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(place / f"{number}.png")
    model = '<ir_version: 9, opset_import: ["": 17]> negate (float[B, 1] x) => (float[B, 1] y) {y = Neg(x)}'
    onnx.save(onnx.parser.parse_model(model), folder / "negate.onnx")
    (folder / "version").mkdir()
    (folder / "version/index.html").write_text('{"major": "1", "minor": "34", "gitVersion": "v1.34.0"}')
    (folder / "slurm").mkdir()
    for name, code in SLURM.items():
        (folder / "slurm" / name).write_text(f"#!/bin/bash\n{code}\n")
        (folder / "slurm" / name).chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def use(folder):
    """Runs an extra's feature in the latest environment, and gives the last line of its complaint, or None."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}"
        entries = {"cluster": {"server": url}, "user": {"token": "none"}, "context": {"cluster": "a", "user": "a"}}
        config = {f"{kind}s": [{"name": "a", kind: entry}] for kind, entry in entries.items()}
        (folder / "kubeconfig").write_text(json.dumps(config | {"current-context": "a"}))
        environment = {
            "PATH": f"{folder}/slurm{os.pathsep}{os.defpath}",
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "AWS_ENDPOINT_URL": url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "DCDASK_RETRY_SECONDS": "0",
            # Every environment has the same path, so nothing is compiled twice.
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "NUMBA_CACHE_DIR": str(folder / "kernels"),
        }

        def use(extra, **variables):
            call = [folder / "env/bin/python", Path(__file__).with_name("features.py"), extra]
            done = subprocess.run(call, cwd=folder, env=environment | variables, capture_output=True, text=True)
            return done.stderr[-3000:] if done.returncode else None

        yield use
        server.shutdown()


def install(folder, extra=None):
    (wheel,) = folder.glob("*.whl")
    installed(folder, f"{wheel}[{extra}]" if extra else wheel)


def test_a_missing_extra_gives_its_install_command(folder, use):
    install(folder)
    for extra in SINGLE:
        complaint = use(extra)
        assert f"pip install '.[{extra}]'" in complaint
        assert "Traceback" not in complaint


@pytest.mark.parametrize("extra", [name for name in SINGLE if name not in ("torch", "keras")])
def test_an_extra_is_enough_for_its_feature(folder, use, extra):
    install(folder, extra)
    assert use(extra) is None


def test_all_has_formats_plots_and_clusters_and_no_framework(folder, use):
    install(folder, "all")
    assert [extra for extra in SINGLE if use(extra)] == FRAMEWORKS


def test_torch_is_enough_for_its_feature(folder, use):
    """It comes through pip, which honours a site's own build of it."""
    import torch

    install(folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "env", "install", "--no-compile"]
    output(*pip, f"{next(folder.glob('*.whl'))}[torch]", f"torch=={Version(torch.__version__).public}")
    assert use("torch") is None


def test_keras_asks_for_a_backend_and_then_works(folder, use):
    install(folder, "keras")
    assert "KERAS_BACKEND" in use("keras")
    output(UV, "pip", "install", "--python", folder / "env", "jax")
    assert use("keras", KERAS_BACKEND="jax") is None


def test_each_lower_bound_is_the_version_that_make_test_lowest_installs():
    extras = ["--extra=all", "--extra=onnx", "--extra=keras"]
    options = ["--resolution=lowest-direct", "--no-deps", "--only-binary=:all:", "--no-header", "--no-annotate"]
    lowest = output(UV, "pip", "compile", "--python", sys.executable, *options, *extras, CHECKOUT / "pyproject.toml")

    def versions(lines):
        found = map(Requirement, lines)
        return {(each.name.replace(".", "-"), Version(next(iter(each.specifier)).version)) for each in found}

    declared = [*PROJECT["dependencies"], *(line for name in SINGLE if name != "torch" for line in EXTRAS[name])]
    assert versions(lowest.split()) == versions(declared)
