"""What a farm's jobs run: `dask worker`, with the settings that all of dcdask's workers have."""

from typing import Any

# Dask's own allocator settings hand every freed array back to the system, to be faulted in again.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}


def worker_settings() -> dict[str, Any]:
    import dask.config
    import distributed  # noqa: F401 (it declares the defaults)

    return {
        "distributed.nanny.pre-spawn-environ": dask.config.get("distributed.nanny.pre-spawn-environ") | _ALLOCATOR,
        "distributed.worker.profile.enabled": False,
        # Results are small, so a pause frees nothing and would last for ever. At its limit a worker is restarted.
        "distributed.worker.memory.pause": False,
    }


if __name__ == "__main__":
    import dask.config
    from distributed.cli.dask_worker import main

    dask.config.set(worker_settings() | {"distributed.comm.require-encryption": True})
    main()
