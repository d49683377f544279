"""A weaver data config as a pipeline."""

import ast
import contextlib
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dcdask.errors import PipelineError
from dcdask.expressions import parse, quoted
from dcdask.migration.array_code import Translator, arguments_of, tree_of
from dcdask.migration.imported import Imported
from dcdask.migration.weaver_config import Config, Group, Labels, Variable, Weights, read_config
from dcdask.migration.weaver_differences import differences
from dcdask.pipeline import Pipeline
from dcdask.pipeline.styled import styled


def import_weaver(path: Path) -> Imported:
    config = read_config(path)
    translation = _Translation(config)
    sections = {key: value for key, value in translation.sections().items() if value}
    if translation.problems:
        raise PipelineError("\n  ".join([f"Cannot translate these parts of {path}:", *translation.problems]))
    pipeline = Pipeline.from_dict(sections, f"{path}, once translated")
    notes = differences(config, translation.code.indexes)
    header = ["# Translated from a weaver data config. What differs from weaver:"]
    header += [textwrap.fill(note, 118, initial_indent="# - ", subsequent_indent="#   ") for note in notes]
    return Imported("\n".join([*header, styled(sections)]), notes, pipeline)


class _Translation:
    def __init__(self, config: Config) -> None:
        self.config, self.code = config, Translator()
        self.define: dict[str, str] = {}
        self.problems: list[str] = []

    @contextlib.contextmanager
    def _at(self, place: str) -> Iterator[None]:
        """Note a failure and go on, so that one run lists them all."""
        try:
            yield
        except PipelineError as error:
            self.problems.append(f"{place}: {error}")
        except RecursionError:
            self.problems.append(f"{place}: it nests too deeply; give its parts names of their own")

    def _text(self, place: str, code: str | ast.expr) -> str:
        with self._at(place):
            parse(text := self.code.text(code))
            return text
        return "0"

    def _column(self, place: str, name: str) -> str:
        self._text(place, ast.Name(name if name.isidentifier() else quoted(name)))
        self.code.names.add(name)
        return name

    def sections(self) -> dict[str, Any]:
        config = self.config
        for name, values in config.file_magic.items():
            choices = [f"{value} if matches(source_file, {pattern!r}) else " for pattern, value in values.items()]
            self.define[name] = "".join(choices) + "0"
        for name, code in config.new_variables.items():
            with self._at(f"new_variables.{name}"):
                if code.strip() != name and (text := self.code.definition(name, code)):
                    parse(text)
                    self.define[name] = text
        sections = {
            "source": config.treename and {"tree": config.treename},
            "define": self.define,
            "select": self._cuts("selection"),
            "test_select": self._cuts("test_time_selection"),
            "inputs": {name: self._input(name, group) for name, group in config.inputs.items()},
            **(self._truth(config.labels) if config.labels else {}),
            "metadata": [self._column("observers", name) for name in (*config.observers, *config.monitor_variables)],
            "weights": config.weights and self._weights(config.weights),
        }
        for name in sorted(self.code.names - self.define.keys()):
            branch = name
            for written, meant in config.branch_magic.items():
                branch = branch.replace(written, meant)
            self.define |= {name: quoted(branch)} if branch != name else {}
        return sections

    def _cuts(self, key: str) -> list[str]:
        with self._at(key):
            return self.code.cuts(code) if (code := getattr(self.config, key)) else []
        return []

    def _input(self, name: str, group: Group) -> dict[str, Any]:
        """The input holds the commonest treatment, and a column only what departs from it."""
        own = [self._treatment(variable, group) for variable in group.vars]
        kinds = list(map(repr, own))
        shared = own[kinds.index(max(dict.fromkeys(kinds), key=kinds.count))] | {"pad": 0}
        columns: list[Any] = []
        for variable, treatment in zip(group.vars, own, strict=True):
            column = self._column(f"inputs.{name}", variable.name)
            departures = {key: value for key, value in treatment.items() if value != shared[key]}
            columns.append({"name": column, **departures} if departures else column)
        spec = {"columns": columns} | {key: value for key, value in shared.items() if value}
        if group.length is None:
            return spec | ({"layout": "squeezed"} if len(columns) == 1 else {})
        spec |= {"length": group.length, "layout": "channels_first"}
        spec |= {"pad": "wrap"} if group.pad_mode == "wrap" else {}
        spec |= {"as_list": True} if group.pad_mode != "wrap" or group.length == 1 else {}
        return spec | ({"mask": False} if f"{name}_mask" in self.config.inputs else {})

    def _treatment(self, variable: Variable, group: Group) -> dict[str, Any]:
        name, preprocess = variable.name, self.config.preprocess
        variable = preprocess.params.get(name, variable)
        is_auto = variable.center == "auto" or (
            "center" not in variable.model_fields_set and preprocess.method.startswith("auto")
        )
        pad = _plain(variable.pad_value) if group.length and group.pad_mode == "constant" else 0
        if name.endswith("_mask") if is_auto else variable.center is None:
            return {"normalize": "none", "clip": None, "pad": pad}
        fixed = {"center": _plain(variable.center), "scale": _plain(variable.scale)}
        clip = [_plain(variable.min), _plain(variable.max)]
        return {"normalize": "robust" if is_auto else fixed, "clip": clip, "pad": pad}

    def _truth(self, labels: Labels) -> dict[str, Any]:
        if isinstance(labels.value, dict):
            return {"targets": {name: self._target(name, code) for name, code in labels.value.items()}}
        classes = {name: self._text(f"labels.value.{name}", name) for name in labels.value}
        return {"labels": {"classes": labels.value if list(classes.values()) == labels.value else classes}}

    def _target(self, name: str, code: str) -> Any:
        """In weaver, a custom label is also a variable."""
        with self._at(place := f"labels.value.{name}"):
            tree = tree_of(code)
            if isinstance(tree, ast.Call) and ast.unparse(tree.func) == "_pad":
                return self._padded_target(tree)
            text = self._text(place, tree)
            if name in {*self.config.observers, *self.config.monitor_variables, *self.code.names} and text != name:
                self.define[name], text = text, name
            return text
        return "0"

    def _padded_target(self, call: ast.Call) -> dict[str, Any]:
        a, *others = arguments_of(call, "a, maxlen, value=0, dtype='float32'").values()
        length, pad, dtype = map(ast.unparse, others)
        like = next((name for name, group in self.config.inputs.items() if str(group.length) == length), None)
        if like is None:
            raise PipelineError(f"a padded label takes its length from an input, and none has the length {length}")
        if not re.fullmatch(r"-?\d+(\.\d*)?", pad):
            raise PipelineError(f"the padding `{pad}` is not a plain number")
        return {
            "value": self.code.text(a),
            "like": like,
            "pad": _plain(float(pad)),
            "dtype": dtype.strip("'").removeprefix("np."),
        }

    def _weights(self, weights: Weights) -> dict[str, Any]:
        if weights.use_precomputed_weights:
            product = "*".join(weights.weight_branches)
            return {"value": self._text("weights.weight_branches", product), "negative": "keep"}
        classes, shares = weights.reweight_classes, weights.class_weights
        for key in ("reweight_method", "reweight_vars", "reweight_classes"):
            if not getattr(weights, key):
                self.problems.append(f"weights.{key}: it is needed unless use_precomputed_weights is true")
        if shares and len(shares) < len(classes):
            self.problems.append("weights.class_weights: there are fewer than reweight_classes")
        by_reference = weights.reweight_method == "ref" and classes
        section: dict[str, Any] = {
            **({"method": "reference", "reference": classes[0]} if by_reference else {"method": "flat"}),
            "bins": {
                self._text("weights.reweight_vars", name): list(map(_plain, edges))
                for name, edges in weights.reweight_vars.items()
            },
            "outside": "zero" if weights.reweight_discard_under_overflow else "edge",
            "clip_percentile": _plain(weights.reweight_threshold),
            "class_shares": dict(zip(classes, map(_plain, shares), strict=False)) if shares else "equal",
        }
        labels = self.config.labels.value if self.config.labels else {}
        if isinstance(labels, dict) or set(classes) != set(labels):
            tests = {name: self._text("weights.reweight_classes", f"({name}) == 1") for name in classes}
            section |= {"classes": tests, "unmatched": "zero"}
        if weights.reweight_basewgt:
            section |= {"value": self._text("weights.reweight_basewgt", weights.reweight_basewgt), "negative": "keep"}
        return section


def _plain(number: Any) -> Any:
    """5 for 5.0, as people write it."""
    return int(number) if isinstance(number, float) and number.is_integer() and abs(number) < 1e15 else number
