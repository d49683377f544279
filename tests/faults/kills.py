"""Kills at seeded moments. A program of its own, which warms up once and then forks each process that it needs.

python -m faults.kills FOLDER COMMAND VICTIM=KILLS... prints how the runs ended. VICTIM is `alone` for a run without a
cluster; or `driver`, `scheduler` or `worker`, for a run on a Dask cluster of a scheduler and two worker processes.
"""

import asyncio
import contextlib
import faulthandler
import gc
import json
import logging
import multiprocessing
import os
import random
import signal
import sys
import warnings
from collections import Counter

import dask.config
import distributed
from faults.scenes import SEED, Scene
from faults.steps import CHANGES, at_each_step

import dcdask

FORK = multiprocessing.get_context("fork")
PATIENCE = 120  # seconds after which a run counts as hanging
REFUSED = 3


class Trigger:
    """Counts the file operations of all processes together. The one that reaches `moment` kills the victim."""

    def __init__(self, moment):
        self.moment = moment
        self.count, self.victim, self.fired = FORK.RawValue("i", 0), FORK.RawValue("i", 0), FORK.RawValue("i", 0)

    def __call__(self, kind):
        self.count.value += 1
        if self.count.value > self.moment and not self.fired.value:
            self.fired.value = 1
            os.kill(self.victim.value or os.getpid(), signal.SIGKILL)


def serve(make, ready):
    async def main():
        async with make() as server:
            ready.send(server.address)
            await server.finished()

    asyncio.run(main())


def drive(scene, trigger, victim, address):
    faulthandler.dump_traceback_later(PATIENCE - 5)
    if victim == "driver":
        trigger.victim.value = os.getpid()
    try:
        scene.act(address)
    except dcdask.DcdaskError:
        sys.exit(REFUSED)


def run_once(scene, victim, trigger):
    """Gives the driver's exit status. The rerun starts while the rest of the cluster is still at work."""
    scene.reset()
    with contextlib.ExitStack() as stack:

        def start(target, *arguments):
            def watched():
                with at_each_step(scene.folder, CHANGES | {"read"}, trigger):
                    target(*arguments)

            (process := FORK.Process(target=watched)).start()
            stack.callback(process.join)
            stack.callback(process.kill)
            return process

        def server(make):
            ours, theirs = FORK.Pipe()
            process = start(serve, make, theirs)
            assert ours.poll(PATIENCE)
            return process, ours.recv()

        address, loopback = None, {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        if victim != "alone":
            scheduler, address = server(lambda: distributed.Scheduler(port=0, **loopback))
            for _ in range(2):
                server(lambda: distributed.Worker(address, nthreads=1, memory_limit=0, **loopback))
            trigger.victim.value = scheduler.pid if victim == "scheduler" else 0
        if victim == "worker":  # the one that is at work at that moment
            driver = FORK.Process(target=drive, args=(scene, trigger, victim, address))
            driver.start()
            stack.callback(driver.kill)
        else:
            driver = start(drive, scene, trigger, victim, address)
        driver.join(PATIENCE)
        assert driver.exitcode in (0, REFUSED, -signal.SIGKILL), f"hung or crashed at step {trigger.moment}"
        scene.check_versions()
        if victim != "alone":
            scene.act()
    scene.check_recovery()
    return driver.exitcode


def campaign(scene, victim, kills):
    unbroken, moments, endings = Trigger(2**30), random.Random(f"{SEED} {scene.name} {victim}"), Counter()
    assert run_once(scene, victim, unbroken) == 0
    while endings.total() < kills:
        status = run_once(scene, victim, trigger := Trigger(moments.randrange(unbroken.count.value)))
        if trigger.fired.value:
            endings[f"{victim}: " + {0: "finished", REFUSED: "clear error"}.get(status, "killed")] += 1
    return endings


def main(folder, command, *orders):
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    dask.config.set({"distributed.comm.timeouts.connect": "5s", "temporary-directory": folder})
    scene = Scene(command, f"{folder}/scene")
    gc.freeze()  # or each child would copy every page while it collects
    pairs = (order.split("=") for order in orders)
    print(json.dumps(sum((campaign(scene, victim, int(kills)) for victim, kills in pairs), Counter())))


if __name__ == "__main__":
    main(*sys.argv[1:])
