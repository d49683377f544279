"""YAML in and out, within the limits of size and nesting."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError

from dcdask import limits
from dcdask.errors import PipelineError, read_text
from dcdask.pipeline.styled import styled


def read(path: Path, what: str) -> Any:
    return parse(read_text(path, what, limits.PIPELINE_BYTES + 1), str(path))


def parse(text: str, origin: str) -> Any:
    """The values in `text`. Its mappings and lists remember their line numbers."""
    if len(text) > limits.PIPELINE_BYTES:
        raise PipelineError(f"{origin} is larger than {limits.PIPELINE_BYTES:,} bytes. Is it the right file?")
    try:
        _check(text, origin)
        return YAML().load(text)
    except PipelineError:
        raise
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = str(error.problem).split(" with value")[0].removeprefix("but ")
        repeated = isinstance(error, DuplicateKeyError)
        advice = "Keep one." if repeated else "Indent with spaces, and quote text that holds : # ` [ { or *."
        raise PipelineError(f"{origin}{line}: {cause}. {advice}") from None
    except Exception as error:  # ruamel.yaml also lets assertions and overflows out
        raise PipelineError(f"{origin} is not YAML: {error}. Is it the right file?") from None


def _check(text: str, origin: str) -> None:
    """Refuse tags, and count nodes and levels as they will be once aliases are expanded, without expanding them."""
    nodes = 0
    anchors: dict[str | None, tuple[int, int]] = {}
    stack: list[list[Any]] = [[None, 0, 0]]  # anchor, nodes before it, height
    for event in YAML().parse(text):
        if getattr(event, "tag", None):  # `! isB` would be read as `isB`
            raise PipelineError(
                f"{origin}, line {event.start_mark.line + 1}: YAML takes a leading ! for a tag. "
                "In an expression write `not`; else put the text in quotes."
            )
        getattr(event, "value", "").encode()  # fails on an escape such as \ud800, which no store could hold
        if isinstance(event, events.CollectionStartEvent):
            stack.append([event.anchor, nodes, 0])
            anchors[event.anchor] = (limits.PIPELINE_NODES, 0)  # an alias inside its own anchor has no end
            nodes += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before, height = stack.pop()
            anchors[anchor] = (nodes - before, height + 1)
            stack[-1][2] = max(stack[-1][2], height + 1)
        elif isinstance(event, events.NodeEvent):
            size, height = anchors.get(event.anchor, (1, 0)) if isinstance(event, events.AliasEvent) else (1, 0)
            nodes += size
            stack[-1][2] = max(stack[-1][2], height)
        if nodes > limits.PIPELINE_NODES or len(stack) + stack[-1][2] > limits.PIPELINE_DEPTH:
            raise PipelineError(
                f"{origin}, line {event.start_mark.line + 1}: with aliases expanded, the file has more than "
                f"{limits.PIPELINE_NODES:,} values or {limits.PIPELINE_DEPTH} levels. Simplify it."
            )


def dump(sections: dict[str, Any]) -> str:
    return styled(sections).lstrip("\n")
