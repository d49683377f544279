"""dcdask against weaver-core, djcdata and ROOT. Installs the last two; ROOT needs micromamba."""

import subprocess
import sys
import warnings

from bench_layouts import sweep
from contest import Contestant, contest, show_lead
from harness import CACHE, HERE, show, workload
from layouts import JETCLASS, made

import dcdask


def install(name: str, *commands: list[object]) -> None:
    if not (CACHE / name / "installed").exists():
        for command in commands:
            subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
        (CACHE / name / "installed").touch()


if __name__ == "__main__":
    djc, root = CACHE / "djc", CACHE / "root"
    install("djc", [sys.executable, "-m", "venv", djc], [djc / "bin/pip", "install", "-q", "djcdata==2.1.6", "uproot"])
    install("root", ["micromamba", "create", "-y", "-p", root, "-c", "conda-forge", "root_base>=6.40", "numpy"])
    with_root = ["micromamba", "run", "-p", str(root), "python"]
    both = ["convert", "load"]
    ours, weaver = Contestant("dcdask", both), Contestant("weaver", ["load"])
    djcdata = Contestant("djcdata", both, [djc / "bin/python"])
    rdf = Contestant("root", both, with_root)
    contest(ours, weaver, djcdata, rdf, rounds=5)
    show_lead("load", ours, weaver, djcdata, rdf, least=10)
    show_lead("convert", ours, rdf, least=2)
    show("bytes stored, against djcdata", ours.stored_bytes / djcdata.stored_bytes, "times", most=1)
    write = [*with_root, HERE / "peers" / "write_vectors.py"]
    vectors = made("vectors.root", lambda path: subprocess.run([*write, path, *workload()[:2]], check=True))
    warnings.simplefilter("ignore", dcdask.DcdaskWarning)
    sweep("std::vector", JETCLASS, vectors)
