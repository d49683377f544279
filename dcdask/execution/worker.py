"""What a farm's jobs run: `dask worker`, with the settings that all of dcdask's clusters have."""

from typing import Any

# Dask's own allocator settings hand every freed array back to the system, to be faulted in again.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}


def worker_settings() -> dict[str, Any]:
    import dask.config
    import distributed  # noqa: F401 (it declares the defaults)

    return {
        "distributed.nanny.pre-spawn-environ": dask.config.get("distributed.nanny.pre-spawn-environ") | _ALLOCATOR,
        "distributed.worker.profile.enabled": False,
        "distributed.worker.http.routes": [],
        # Results are small, so a pause frees nothing and would last for ever. At its limit a worker is restarted.
        "distributed.worker.memory.pause": False,
        # Dask's timers would take 7% of a core, which a machine whose cores all convert does not have to spare.
        "distributed.admin.tick.interval": "500ms",
        "distributed.admin.system-monitor.interval": "2s",
        "distributed.admin.system-monitor.gil.enabled": False,
        "distributed.worker.memory.monitor-interval": "500ms",
    }


def scheduler_settings(dashboard: bool) -> dict[str, Any]:
    """Dask's HTTP server cannot be switched off, and asks for no key. Without routes it shows nothing."""
    return {} if dashboard else {"distributed.scheduler.http.routes": []}


if __name__ == "__main__":
    import dask.config
    from distributed.cli.dask_worker import main

    dask.config.set(worker_settings() | {"distributed.comm.require-encryption": True})
    main()
