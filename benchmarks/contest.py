"""Alternating dcdask with the programs in peers/ on the `jetclass` workload."""

import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence

import numpy as np
from harness import HERE, fresh, show, workload

_SLOW = ("djcdata", "script")  # their conversions take about a minute and compile nothing, so they run once


class Contestant:
    def __init__(self, name: str, jobs: Sequence[str], python: Sequence[object] = (sys.executable,)) -> None:
        self.name, self.jobs, self.folder = name, jobs, fresh(name)
        self.folder.mkdir()
        self.runs: dict[str, list[dict[str, float]]] = {job: [] for job in jobs}
        call = [*python, HERE / "peers" / f"run_{name}.py", self.folder, *workload()]
        self._process = subprocess.Popen(list(map(str, call)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def do(self, job: str) -> dict[str, float]:
        if job == "convert":
            shutil.rmtree(self.folder / "data", ignore_errors=True)
        for path in [*workload(), *self.folder.rglob("*")] if job != "sample" else ():
            if path.is_file():  # the page cache may have let it go while the others ran
                path.read_bytes()
        print(job, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self.name} failed at {job}"))

    def rate(self, job: str, clock: str = "cpu") -> float:
        return statistics.median(run["rows"] / run[clock] for run in self.runs[job])

    @property
    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in (self.folder / "data").rglob("*") if path.is_file())

    def sample(self) -> np.ndarray:
        self.do("sample")
        return np.load(self.folder / "sample.npy")

    def close(self) -> None:
        self._process.communicate()


def contest(ours: Contestant, *peers: Contestant, rounds: int = 3) -> None:
    """One round to warm up and `rounds` that count; then a check that all give the same arrays."""
    everyone = [ours, *peers]
    for job in ours.jobs:
        for number in range(rounds + 1):
            for each in (each for each in everyone if job in each.jobs):
                if not (job == "convert" and each.name in _SLOW):
                    each.runs[job] += [each.do(job)][:number]
                elif not number:
                    each.runs[job].append(each.do(job))
    expected = ours.sample()
    real = expected[:, -1:] > 0  # weaver normalises its padding too
    for peer in peers:
        np.testing.assert_allclose(peer.sample() * real, expected, rtol=1e-5, atol=1e-5, err_msg=peer.name)
    print(f"{'':<18}{'jets/CPU-s':>12}{'spread':>8}{'jets/wall s':>13}{'peak MB':>9}{'bytes/jet':>11}")
    for job in ours.jobs:
        for each in (each for each in everyone if job in each.jobs):
            runs = each.runs[job]
            assert {run["rows"] for run in runs} == {ours.runs[job][0]["rows"]}, (each.name, runs)
            spread = np.ptp([run["rows"] / run["cpu"] for run in runs]) / each.rate(job)
            spread = f"{spread:.0%}" if len(runs) > 1 else "one run"
            stored = f"{each.stored_bytes / runs[0]['rows']:,.0f}" if job == "convert" else ""
            print(
                f"{job:<8}{each.name:<10}{each.rate(job):>12,.0f}{spread:>8}{each.rate(job, 'wall'):>13,.0f}"
                f"{max(run['peak'] for run in runs) / 1e6:>9,.0f}{stored:>11}"
            )
    for each in everyone:
        each.close()


def show_lead(job: str, ours: Contestant, *peers: Contestant, least: float) -> None:
    best = max(peers, key=lambda peer: peer.rate(job))
    show(f"{job}, per CPU-second, against {best.name}", ours.rate(job) / best.rate(job), "times", least=least)
