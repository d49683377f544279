"""The options of `convert`, declared once for the command line and for Python."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    workers: int | None = None
    """Start a local cluster of this many processes. 0 works in this process. Default: one for each core."""
    scheduler: str | None = None
    """The address of a running Dask scheduler."""
    cluster: str | None = None
    """A cluster file: start workers on SLURM, HTCondor or Kubernetes."""
    stats_from: str | None = None
    """Take means, norms and weighter from this store or STORE@VERSION."""
    stats_only: bool = False
    """Compute means, norms and weighter, and store no rows."""
    no_truth: bool = False
    """Leave out labels, targets, weights and absent metadata, as for collision data."""
    skip_bad: bool = False
    """Leave out files that cannot be converted, record them, and try them again next time."""
    append: bool = False
    """Keep the store's files that are not in the list."""
    prune: bool = False
    """Drop the store's files that are not in the list."""
    set: list[str] = field(default_factory=list)
    """KEY=VALUE: change the pipeline, such as inputs.jet.normalize=robust."""
    limit: int | None = None
    """Take about this many entries, spread over all files."""
    settle: float = 0
    """Leave files that changed within this many seconds for a later run."""
    progress: bool = True
    """Show progress on a terminal or in a notebook."""
