"""`export`: a collection's preprocessing as files that need no store."""

import json
from pathlib import Path
from typing import Any

from dcdask.errors import UsageError
from dcdask.expressions import quoted
from dcdask.pipeline import Contents, Pipeline
from dcdask.pipeline.outputs import channel_count
from dcdask.serving.cmssw import preprocess_json
from dcdask.serving.files import Location, local_path, replacing
from dcdask.serving.scores import default_names
from dcdask.stats.statistics import channels
from dcdask.view import View

_HEADER = "# Written by `dcdask export`: every center and scale is that of "


def export(view: View, origin: str, out: Location, names: list[str], cmssw: bool, arranged: bool) -> list[Path]:
    """Writes nothing if anything is refused."""
    folder = local_path(out)
    pipeline, described = folder / "pipeline.yaml", folder / "preprocess.json"
    texts = {}
    if cmssw:
        names = names or default_names(view.classes, list(view.pipeline.targets), len(view.pipeline.targets) or 1)
        texts[described] = json.dumps(preprocess_json(view, names, arranged), indent=2, allow_nan=False) + "\n"
    texts = {pipeline: f"{_HEADER}{json.dumps(origin)}.\n{frozen(view).to_yaml()}", **texts}
    is_ours = pipeline.is_file() and pipeline.read_bytes().startswith(_HEADER.encode())
    for path in (pipeline, described):
        if path.exists() and not is_ours:
            raise UsageError(f"{path} is not from an export, so it is not replaced. Choose another folder.")
    if described.exists() and not cmssw:
        raise UsageError(f"{described} would be left over from an earlier export. Delete it, or choose another folder.")
    for path, text in texts.items():
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
    return list(texts)


def frozen(view: View) -> Pipeline:
    """The view's pipeline, with the center and scale of each column, and the order of its classes, written out."""
    inputs, stored = view.pipeline.to_dict()["inputs"], Contents(view.pipeline).inputs
    for name, own in channels(view.pipeline, view.fields).items():
        scalings = iter([view.stats.scaling(name, channel, column) for channel, column in own.items()])
        columns = zip(inputs[name]["columns"], view.pipeline.inputs[name].resolved(), stored[name], strict=True)
        for written, column, source in columns:
            (center, scale), *others = {next(scalings) for _ in range(channel_count(view.fields[source]))}
            if others:
                raise UsageError(
                    f"inputs.{name}: each channel of '{column.name}' has statistics of its own, and a pipeline file "
                    "gives a column one center and scale. Use the store itself: `dc.preprocess`, or `dcdask convert "
                    "STORE` for new data."
                )
            if column.normalize in ("standard", "robust"):
                written["normalize"] = {"center": center, "scale": scale}
    return view.pipeline.changed(inputs=inputs, labels=_numbered_labels(view))


def _numbered_labels(view: View) -> dict[str, Any] | None:
    """A column of names would be numbered afresh, and otherwise for files that lack a class."""
    labels, classes = view.pipeline.to_dict().get("labels"), list(view.classes)
    are_numbers = classes == list(map(str, range(len(classes)))) and not any(f.survey.get("names") for f in view.files)
    if not labels or not labels.get("column") or are_numbers:
        return labels
    column = quoted(labels.pop("column"))
    return labels | {"classes": {name: f"{column} == {name!r}" for name in classes}}
