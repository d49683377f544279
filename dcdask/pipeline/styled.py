"""A pipeline as YAML that a person would have written."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

_IN_LINE = ("normalize", "class_shares", "fractions")


def styled(sections: dict[str, Any]) -> str:
    """A blank line between sections; a line for each definition, cut and column with settings of its own."""
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    for key, value in sections.items():
        text.write("\n")
        yaml.dump({key: _styled(value, key, False)}, text)
    return text.getvalue()


def _styled(value: Any, key: str, in_line: bool) -> Any:
    made: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        in_line = in_line or key in _IN_LINE
        made = CommentedMap({_scalar(name): _styled(each, name, in_line) for name, each in value.items()})
    elif isinstance(value, list):
        value = [each["name"] if key == "columns" and _has_only_a_name(each) else each for each in value]
        short = len(str(value)) < 110 or not any(isinstance(each, str | dict) for each in value)
        in_line = in_line or (
            short and not key.endswith("select") and not any(isinstance(each, dict) for each in value)
        )
        made = CommentedSeq([_styled(each, key, True) for each in value])
    else:
        return _scalar(value)
    made.fa.set_flow_style() if in_line else made.fa.set_block_style()
    return made


def _scalar(value: Any) -> Any:
    """ruamel.yaml would leave these without quotes, and then misread them inside brackets."""
    return DoubleQuotedScalarString(value) if isinstance(value, str) and value.startswith(("?", ":")) else value


def _has_only_a_name(column: Any) -> bool:
    return isinstance(column, dict) and column.keys() == {"name"}
