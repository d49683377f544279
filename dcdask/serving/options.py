"""The options of `predict`, declared once for the command line and for Python."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    names: list[str] = field(default_factory=list)
    """A name for each value that the model gives for a row. Default: prob_CLASS."""
    metadata: list[str] = field(default_factory=list)
    """Stored columns to write beside them, such as label."""
    batch_size: int = 512
    """The rows in one call of the model."""
    tree: str = "predictions"
    """The name of the friend trees."""
    workers: int | None = None
    """Start a local cluster of this many processes. Default: work in this process."""
    scheduler: str | None = None
    """The address of a running Dask scheduler."""
    cluster: str | None = None
    """A cluster file: start workers on SLURM, HTCondor or Kubernetes."""
    progress: bool = True
    """Show progress on a terminal."""
