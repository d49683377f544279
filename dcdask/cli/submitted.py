"""What the job of `dcdask submit` runs, in the private folder that holds its request."""

import contextlib
import json
import os
import pickle
import sys
from pathlib import Path

from dcdask.cli import status_of
from dcdask.expressions import register


def main() -> int:
    folder = Path.cwd()
    request = json.loads((folder / "request.json").read_text("utf-8"))
    for name, value in request["environment"].items():
        os.environ.setdefault(name, value)
    for name, pickled in request["functions"].items():
        register(pickle.loads(bytes.fromhex(pickled)), name=name)
    with contextlib.suppress(OSError):  # a Pod may not have it
        os.chdir(request["directory"])
    pipeline = request["pipeline"] or str(folder / "pipeline.yaml")
    cluster = f"--cluster={folder / 'cluster.yaml'}"
    sys.argv[1:] = ["convert", cluster, *request["arguments"], "--", pipeline, *request["files"]]
    status = status_of(sys.argv[1:])
    if status < 128:  # it may hold credentials; but a job that was stopped may be started again
        with contextlib.suppress(OSError):
            (folder / "request.json").unlink()
    return status


if __name__ == "__main__":
    sys.exit(main())
