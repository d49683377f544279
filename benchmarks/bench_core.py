"""The main job: against weaver and a plain script; with two workers; at the start; at ten times the size."""

import compileall
import functools
import subprocess
import sys
import time
import warnings
from pathlib import Path

from contest import Contestant, contest, show_lead
from harness import disposable, fresh, jetclass_store, peak_megabytes, race, rows_of, show, workload

import dcdask

_CONVERT = "import sys, warnings, dcdask; warnings.simplefilter('ignore')\n"
_CONVERT += "dcdask.convert('jetclass', sys.argv[2:], sys.argv[1], workers=0)"
_EPOCH = "import sys, dcdask\nfor _ in dcdask.open(sys.argv[1]).batches(512, shuffle=True, memory='200MB'): pass"
_FIRST_BATCH = "import sys, dcdask; next(iter(dcdask.open(sys.argv[1])['train'].batches(512, shuffle=True)))"


def against_weaver_and_a_script() -> None:
    ours = Contestant("dcdask", ["convert", "load"])
    weaver, script = Contestant("weaver", ["load"]), Contestant("script", ["convert"])
    contest(ours, weaver, script, rounds=2)
    show_lead("load", ours, weaver, least=6)
    show_lead("convert", ours, script, least=6)


def two_against_one() -> None:
    dc = jetclass_store()
    loaders = {count: dc.batches(512, shuffle=True, threads=count) for count in (1, 2)}
    timed = race({str(count): functools.partial(rows_of, loader) for count, loader in loaders.items()}, rounds=5)
    show("load, wall time: 2 threads against 1", timed["1"].wall / timed["2"].wall, "times", least=1.7)
    with dcdask.cluster({"kind": "local", "workers": 1}) as one, dcdask.cluster({"kind": "local", "workers": 2}) as two:
        timed = race(
            {
                "1": lambda: dcdask.convert("jetclass", workload(), disposable(), client=one),
                "2": lambda: dcdask.convert("jetclass", workload(), disposable(), client=two),
            }
        )
    show("convert, wall time: 2 workers against 1", timed["1"].wall / timed["2"].wall, "times", least=1.7)


def starting() -> None:
    compileall.compile_dir(dcdask.__path__[0], quiet=1)  # as installing does
    store = jetclass_store().store
    calls = {
        "numpy": ["-c", "import numpy"],
        "dcdask --help": ["-m", "dcdask", "--help"],
        "dcdask info": ["-m", "dcdask", "info", store],
        "first batch in a new process": ["-c", _FIRST_BATCH, store],
    }
    run = functools.partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    timed = race({name: functools.partial(run, [sys.executable, *call]) for name, call in calls.items()}, rounds=7)
    for name, most in zip(list(calls)[1:], (2, 6, 12), strict=True):
        show(f"{name}, wall time against `import numpy`", timed[name].wall / timed["numpy"].wall, "times", most=most)


def growth() -> None:
    """`workers=0` does in one process what a worker does, and the driver's part too."""
    many = workload("jetclass", 20, 50_000)
    pairs = {
        "files": ([many[0], many[9]], many),  # jets differ in size by file: these two have the mean and the largest
        "entries": (workload("jetclass", 2, 50_000), workload("jetclass", 2, 500_000)),
    }
    for grown, sizes in pairs.items():
        stores = [fresh(), fresh()]
        peaks = {
            "convert": [peak_megabytes(_CONVERT, store, *files) for store, files in zip(stores, sizes, strict=True)],
            "load with memory=200MB": [peak_megabytes(_EPOCH, store) for store in stores],
        }
        for verb, (small, large) in peaks.items():
            show(f"{verb}, peak memory: 2 files of 50,000", small, "MB")
            show(f"{verb}, peak memory: 10 times the {grown}", large, "MB", most=round(1.1 * small))
        loaders = [dcdask.open(store).batches(512, shuffle=True, memory="200MB") for store in stores]
        for verb, job, inputs in ("convert", _convert, sizes), ("load", rows_of, loaders):
            small, large = race({str(n): functools.partial(job, own) for n, own in enumerate(inputs)}, 5).values()
            show(f"{verb}, CPU time: 10 times the {grown}", large.cpu / small.cpu, "times", most=11)


def _convert(files: list[Path]) -> int:
    return len(dcdask.convert("jetclass", files, disposable(), workers=0))


def nothing_to_do() -> None:
    files, store, seconds = workload("jetclass", 1000, 200), fresh(), []
    for _ in range(2):
        started = time.perf_counter()
        dcdask.convert("jetclass", files, store)
        seconds.append(time.perf_counter() - started)
    show("a rerun over 1,000 files with nothing to do, of the first run", 100 * seconds[1] / seconds[0], "%", most=5)


if __name__ == "__main__":
    warnings.simplefilter("ignore", dcdask.DcdaskWarning)
    parts = [against_weaver_and_a_script, two_against_one, starting, growth, nothing_to_do]
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
