"""What is particular to SLURM and to HTCondor."""

import math
import os
import re
import shlex
from typing import Any

from dcdask.execution.batch import BatchFarm, State
from dcdask.execution.cluster_file import HTCondor, Slurm, seconds

# SLURM's reasons for waiting that never pass by themselves.
_HOPELESS = re.compile(r"Partition(Time|Node)Limit|PartitionConfig|BadConstraints|Invalid|Max\w*PerJob|requeued held")
_CONDOR_STATES: dict[str, State] = {"1": "waiting", "2": "running", "5": "stuck", "6": "running", "7": "running"}


class SlurmFarm(BatchFarm[Slurm]):
    def _job(self, role: str, **keywords: Any) -> Any:
        site = self.site
        walltime = site.walltime if role == "worker" else site.driver.walltime
        job = self._library.slurm.SLURMJob(
            job_name=self.name,
            queue=site.partition,
            account=site.account,
            walltime=str(math.ceil(seconds(walltime) / 60)),
            job_extra_directives=[each.removeprefix("#SBATCH ") for each in site.directives],
            **keywords,
        )
        log = f"{str(self.folder).replace('%', '%%')}/{role}-%j.log"
        own = [f"--job-name={self.name}", f"--output={log}", f"--error={log}", "--chdir=."]
        job.submit_command = shlex.join(["sbatch", *own])  # these outrank directives and SBATCH_* variables
        return job

    def _own(self) -> list[str]:
        return [f"--user={os.getuid()}", f"--name={self.name}"]

    def _queue(self) -> dict[str, tuple[State, str]]:
        found: dict[str, tuple[State, str]] = {}
        asking = ["squeue", "--all", "--noheader", "--format=%i|%T|%r", *self._own()]  # in hidden partitions too
        for line in self._command(asking).splitlines():
            job, state, reason = line.split("|", 2)
            if state == "PENDING":
                found[job] = "stuck" if _HOPELESS.search(reason) else "waiting", reason
            elif state != "COMPLETING":
                found[job] = "running", "not yet connected"
        return found

    def _cancel_all(self) -> list[str]:
        return ["scancel", *self._own()]


class HTCondorFarm(BatchFarm[HTCondor]):
    def _job(self, role: str, **keywords: Any) -> Any:
        own = {
            "batch_name": self.name,
            **dict.fromkeys(["output", "error"], f"{role}-$(ClusterId).$(ProcId).log"),
            "log": "events.log",
            "transfer_executable": "false",
        }
        if role == "worker":  # the node need not see the folder
            inputs = ["python.sh", "cert.pem", "key.pem", self.site.directives.get("transfer_input_files")]
            own |= {"transfer_input_files": ",".join(filter(None, inputs)), "transfer_output_files": '""'}
        else:  # it submits jobs, which only the access point can
            own |= {"universe": "local", "getenv": "PATH,HOME,CONDOR_CONFIG"}
        return self._library.htcondor.HTCondorJob(
            disk=self.site.disk,
            job_extra_directives=self.site.directives | own,
            submit_command_extra=["-terse"],
            **keywords,
        )

    def _own(self) -> list[str]:
        return ["-constraint", f'JobBatchName == "{self.name}"']

    def _queue(self) -> dict[str, tuple[State, str]]:
        lines = self._command(["condor_q", *self._own(), "-af:j", "JobStatus", "HoldReason"]).splitlines()
        return {
            job: (_CONDOR_STATES[status], reason.replace("undefined", "see `condor_q -better-analyze`"))
            for job, status, reason in (line.split(maxsplit=2) for line in lines)
            if status in _CONDOR_STATES
        }

    def _cancel_all(self) -> list[str]:
        return ["condor_rm", *self._own()]
