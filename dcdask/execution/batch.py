"""Workers as jobs of a batch system. dask-jobqueue writes the job scripts; this keeps enough of them alive.

Jobs run in a private folder and name its files without a path, so no user's text enters a job's description.
"""

import contextlib
import itertools
import logging
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar
from unittest import mock

import dask.config
from distributed import Scheduler, Security, SpecCluster

from dcdask.errors import RunError, UsageError, listing
from dcdask.execution.cluster_file import Batch, seconds
from dcdask.execution.farm import (
    ALLOWED_FAILURES,
    DEATH_TIMEOUT,
    Farm,
    Load,
    Submission,
    temporary_keys,
    worker_options,
)
from dcdask.execution.worker import scheduler_settings
from dcdask.extras import require
from dcdask.sizes import parse_bytes

B = TypeVar("B", bound=Batch)
State = Literal["waiting", "running", "stuck"]
_STILLBORN = 5  # jobs in a row that end without a worker, from which on the farm counts as broken
_SUBMISSIONS = 25  # at most, between two looks at the work
_COMMAND_SECONDS = 120
_KEPT_DAYS = 30
_FILTERS = ("SQUEUE_", "SCANCEL_")  # a user's defaults for these commands would hide jobs from them


@dataclass
class _Job:
    id: str
    state: State = "waiting"
    reason: str = "just submitted"
    has_worked: bool = False


class BatchFarm(Farm[B]):
    def __init__(self, site: B) -> None:
        super().__init__(site)
        with mock.patch("signal.signal"):  # its import would make Ctrl-C exit with status 0, and fails in a thread
            self._library = require("dask_jobqueue", "jobqueue")
        self.folder = Path(site.folder) / self.name
        self._address = ""
        self._jobs: dict[str, _Job] = {}  # by the name of their workers
        self._numbers = itertools.count()
        self._deaths: list[str] = []  # why each job ended, since a worker last came or went
        self._workers: set[str] = set()
        self._changed = self._polled = self._died = self._needed = time.monotonic()

    @abstractmethod
    def _job(self, role: Literal["worker", "driver"], **keywords: Any) -> Any:
        """A dask-jobqueue Job whose name in the queue is this farm's, and whose log is ROLE-ID.log."""

    @abstractmethod
    def _queue(self) -> dict[str, tuple[State, str]]:
        """By id, this farm's jobs that have not ended, each with the reason for its state."""

    @abstractmethod
    def _cancel_all(self) -> list[str]:
        """The command that cancels by name, which also finds a job whose submission was never answered."""

    @property
    def logs(self) -> str:
        return str(self.folder)

    def _command(self, words: Sequence[str]) -> str:
        try:  # in a session of its own, so that Ctrl-C does not cut it short
            done = subprocess.run(
                words,
                cwd=self.folder,
                env={name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_COMMAND_SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise RunError(f"{words[0]} gave no answer in {_COMMAND_SECONDS} s") from None
        if done.returncode:
            raise RunError(f"{words[0]} failed: {' '.join(done.stderr.split())}")
        return done.stdout

    def _prepare(self, files: Mapping[str, str]) -> None:
        if not shutil.which(program := self._cancel_all()[0]):
            raise UsageError(f"There is no {program} here. Run this on a machine that can submit jobs.")
        launcher = [
            'set -e; dcdask_folder="$PWD"',
            *(f"export {name}={shlex.quote(value)}" for name, value in self.site.environment.items()),
            *self.site.setup,
            'cd "$dcdask_folder"',
            f'exec {shlex.quote(self.site.python or sys.executable)} "$@"\n',
        ]
        try:
            self.folder.mkdir(0o700, parents=True)
            for name, text in {**files, "python.sh": "\n".join(launcher)}.items():
                (self.folder / name).touch(0o600)
                (self.folder / name).write_text(text, "utf-8")
        except OSError as error:
            raise UsageError(
                f"Cannot write to {self.folder}: {error.strerror}. Set `folder` in the cluster file."
            ) from None
        for old in self.folder.parent.glob("dcdask-" + "[0-9a-f]" * 10):
            with contextlib.suppress(OSError):
                if (old / "python.sh").exists() and time.time() - old.stat().st_mtime > _KEPT_DAYS * 86400:
                    shutil.rmtree(old)

    def _submit(self, role: Literal["worker", "driver"], **keywords: Any) -> str:
        job = self._job(role, python="exec /bin/bash python.sh", shebang="#!/bin/bash", **keywords)
        (self.folder / f"{role}.job").write_text(job.job_script(), "utf-8")
        answer = self._command([*shlex.split(job.submit_command), f"{role}.job"])
        if not (found := re.search(job.job_id_regexp, answer)):
            raise RunError(f"the submission gave no job number: {answer.strip()}")
        return found["job_id"]

    def submit_driver(self, module: str, files: Mapping[str, str]) -> Submission:
        self._prepare(files)
        memory = parse_bytes(self.site.driver.memory, "driver.memory")
        with contextlib.ExitStack() as undo:
            undo.callback(shutil.rmtree, self.folder)
            undo.callback(self._cancel, self._cancel_all())  # it may have been taken, and only the answer lost
            try:  # the module ignores the arguments that are meant for a worker
                job = self._submit("driver", scheduler="", name="driver", cores=1, memory=memory, worker_command=module)
            except RunError as error:
                raise RunError(f"The job was refused ({error}). Check `driver` in the cluster file.") from None
            undo.pop_all()
        return Submission(job, str(self.folder / f"driver-{job}.log"), shlex.join(self._cancel_all()))

    @contextlib.contextmanager
    def scheduler(self) -> Iterator[tuple[str, Security]]:
        site, (security, keys) = self.site, temporary_keys()
        dashboard = site.dashboard or "ipykernel" in sys.modules
        options = {
            "host": site.host,
            "interface": site.interface,
            "port": site.port,
            "protocol": "tls",
            "security": security,
            "allowed_failures": ALLOWED_FAILURES,
            "dashboard_address": "127.0.0.1:0",
            "dashboard": dashboard,
        }
        with contextlib.ExitStack() as stack:
            self._prepare(keys)
            for name in keys:
                stack.callback((self.folder / name).unlink, missing_ok=True)
            try:
                spec = {"cls": Scheduler, "options": options}
                with dask.config.set(scheduler_settings(dashboard)):
                    cluster = stack.enter_context(
                        SpecCluster({}, spec, security=security, silence_logs=logging.CRITICAL)
                    )
            except (OSError, RuntimeError, ValueError) as error:
                raise RunError(
                    f"The scheduler cannot listen ({error.__cause__ or error}). Check `host`, `interface` and `port`."
                ) from None
            stack.callback(self._cancel, self._cancel_all())
            if dashboard:
                self.dashboard = f"http://127.0.0.1:{cluster.scheduler.http_server.port}/status"
            self._address = cluster.scheduler_address
            yield self._address, security

    def _cancel(self, command: Sequence[str]) -> None:
        with contextlib.suppress(RunError):  # there may be no job left; and one that is missed times out
            self._command(command)

    def _drop(self, names: Sequence[str]) -> None:
        if names:
            self._cancel([self._cancel_all()[0], *(self._jobs.pop(name).id for name in names)])

    def _fit(self, load: Load) -> None:
        now, size = time.monotonic(), self.site.workers_per_job
        self._notice(load)
        wanted = min(math.ceil(load.tasks / size), self.site.workers // size)
        if wanted >= len(self._jobs):
            self._needed = now
        elif now - self._needed > seconds(self.site.idle):
            busy = {_job_name(worker) for worker, is_busy in load.workers.items() if is_busy}
            spare = sorted(self._jobs.keys() - busy, key=lambda name: self._jobs[name].has_worked)
            self._drop(spare[: len(self._jobs) - wanted])
        if len(self._deaths) >= _STILLBORN:
            if wanted and not load.workers and not any(job.state == "running" for job in self._jobs.values()):
                self._give_up()
            if now - self._died < min(2 * len(self._deaths), 300):
                return
            wanted = min(wanted, len(self._jobs) + 1)
        for _ in range(min(wanted - len(self._jobs), _SUBMISSIONS)):
            if self._closing.is_set():  # a slow queue must not delay the cancelling until a SIGKILL comes
                break
            try:
                self._add()
            except RunError as error:  # such as a limit on a user's jobs: those that were taken do the work
                self._count_death(str(error))
                break

    def _add(self) -> None:
        name, size = f"job{next(self._numbers)}", self.site.workers_per_job
        options = ["--nworkers", str(size), *worker_options(self.site, ".")]
        job = self._submit(
            "worker",
            scheduler=self._address,
            name=name,
            cores=size,
            processes=size,
            memory=size * self.site.memory_bytes,
            worker_command="dcdask.execution.worker",
            worker_extra_args=list(map(shlex.quote, options)),
            death_timeout=DEATH_TIMEOUT,
        )
        self._jobs[name], self._changed = _Job(job), time.monotonic()

    def _notice(self, load: Load) -> None:
        """Learn what became of the jobs. The queue is asked less and less often while nothing changes."""
        now = time.monotonic()
        if load.workers.keys() != self._workers:
            self._workers, self._changed, self._deaths = set(load.workers), now, []
        for name in self._jobs.keys() & set(map(_job_name, load.workers)):
            self._jobs[name].has_worked = True
        if not self._jobs or now - self._polled < min((now - self._changed) / 4, 30):
            return
        self._polled = now
        try:
            queue = self._queue()
        except RunError:  # a busy controller says nothing about the jobs
            return
        for name, job in list(self._jobs.items()):
            if job.id in queue:
                job.state, job.reason = queue[job.id]
            elif not self._jobs.pop(name).has_worked:
                self._count_death(_last_words(self.folder / f"worker-{job.id}.log"))
        stuck = [name for name, job in self._jobs.items() if job.state == "stuck"]
        for name in stuck:
            self._count_death(f"it cannot start: {self._jobs[name].reason}")
        self._drop(stuck)

    def _count_death(self, cause: str) -> None:
        self._deaths.append(cause)
        self._died = time.monotonic()

    def _give_up(self) -> None:
        deaths, self._deaths = self._deaths, []
        self._drop(list(self._jobs))
        raise RunError(
            f"{len(deaths)} jobs in a row gave no worker. The last: {deaths[-1]}\n"
            f"Correct the cluster file, and try it with `dcdask cluster check`. Logs: {self.logs}"
        )

    def _why_waiting(self) -> str:
        states = {f"{job.state}: {job.reason}" for job in self._jobs.values()}
        return listing(sorted(states) or self._deaths[-1:], 3)


def _job_name(worker: str) -> str:
    return worker.partition("-")[0]


def _last_words(log: Path) -> str:
    try:
        with open(log, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - 2000, 0))
            lines = file.read().decode(errors="replace").splitlines()[-3:]
    except OSError:
        return f"it left no {log.name}; can the nodes write to `folder`?"
    return "\n  ".join([f"{log.name} ends with", *lines]) if lines else f"{log.name} is empty."
