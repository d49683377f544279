"""The result of an import."""

from dataclasses import dataclass, field

from dcdask.pipeline import Pipeline


@dataclass(frozen=True)
class Imported:
    """A weaver config gives a `pipeline`, a DeepJetCore collection its `files`. `text` is either, ready to save."""

    text: str = field(repr=False)
    differences: list[str]
    pipeline: Pipeline | None = None
    files: list[str] = field(default_factory=list)
