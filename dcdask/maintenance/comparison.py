"""What differs between two versions. It reads their manifests alone."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcdask.stats import Stats
from dcdask.store.versions import Manifest

Changes = dict[str, tuple[Any, Any]]  # name: (old, new), with None for what is absent
_SHOWN = 20


@dataclass(frozen=True)
class Difference:
    """False if the versions hold the same. Library versions do not count."""

    old: str
    new: str
    added: list[str]
    removed: list[str]
    changed: list[str]  # the same path with other content
    moved: list[tuple[str, str]]
    reordered: bool
    rebuilt: list[str]  # the same content in other parts
    pipeline: Changes
    labels: Changes  # by class, its number
    rows: Changes  # by "split" and "split/class"
    stats: Changes  # by "input.column", each a dict of count, mean, std, ...
    weighter: Changes  # by class, each a table of keep probabilities; and "factor"
    libraries: Changes

    def __bool__(self) -> bool:
        return any(value for name, value in vars(self).items() if name not in ("old", "new", "libraries"))

    def __str__(self) -> str:
        sections = {
            "Files added": self.added,
            "Files removed": self.removed,
            "Files changed": self.changed,
            "Files moved": [f"{old} -> {new}" for old, new in self.moved],
            "Files converted again": self.rebuilt,
            "Pipeline": [f"{key}: {_json(old)} -> {_json(new)}" for key, (old, new) in self.pipeline.items()],
            "Labels": [f"{key}: {_json(old)} -> {_json(new)}" for key, (old, new) in self.labels.items()],
            "Rows": [f"{key}: {old or 0:,} -> {new or 0:,}" for key, (old, new) in self.rows.items()],
            "Statistics, largest shift first": [
                f"{key}: {_moments(old)} -> {_moments(new)}"
                for key, (old, new) in sorted(self.stats.items(), key=lambda item: -_shift(*item[1]))
            ],
            "Weighter": [f"{key}: {_tables(old, new)}" for key, (old, new) in self.weighter.items()],
            "Libraries": [f"{key}: {old} -> {new}" for key, (old, new) in self.libraries.items()],
        }
        lines = [f"{self.old} -> {self.new}" + ("" if self else ": no difference")]
        lines += ["The files are in another order."] * self.reordered
        for title, own in sections.items():
            if own:
                rest = [f"and {len(own) - _SHOWN:,} more"] * (len(own) > _SHOWN)
                lines += [f"{title}:", *(f"  {line}" for line in [*own[:_SHOWN], *rest])]
        return "\n".join(lines)


def compare(old: Manifest, new: Manifest, names: tuple[str, str]) -> Difference:
    before, after = ({file.path: file for file in manifest.files} for manifest in (old, new))
    left = {file.identity: path for path, file in before.items() if path not in after}
    moved = {
        path: left.pop(file.identity) for path, file in after.items() if path not in before and file.identity in left
    }
    origins = {moved.get(path, path): file for path, file in after.items()}
    pairs = [(before[path], file) for path, file in origins.items() if path in before]
    return Difference(
        *names,
        added=[path for path in origins if path not in before],
        removed=[path for path in before if path not in origins],
        changed=[now.path for then, now in pairs if then.content != now.content],
        moved=[(origin, path) for path, origin in moved.items()],
        reordered=[then.path for then, _ in pairs] != [path for path in before if path in origins],
        rebuilt=[
            now.path
            for then, now in pairs
            if then.content == now.content
            and [part.group_digest for part in then.parts] != [part.group_digest for part in now.parts]
        ],
        pipeline=_changes(dict(_leaves(old.pipeline)), dict(_leaves(new.pipeline))),
        labels=_changes(*({name: label for label, name in enumerate(each.classes)} for each in (old, new))),
        rows=_changes(_rows(old), _rows(new)),
        stats=_changes(_lines(old), _lines(new)),
        weighter=_changes(_weighter(old), _weighter(new)),
        libraries=_changes(old.libraries, new.libraries),
    )


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Changes:
    return {key: (old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)}


def _leaves(section: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    """The keys as `--set` takes them."""
    for key, value in section.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, f"{above}{key}.")
        else:
            yield above + key, value
    if above in ("labels.classes.", "splits.fractions."):  # here the order has a meaning
        yield f"{above[:-1]} (order)", list(section)


def _rows(manifest: Manifest) -> dict[str, int]:
    found = {}
    for split, counts in manifest.class_rows.items():
        found[split] = manifest.rows[split]
        found |= {f"{split}/{name}": count for name, count in zip(manifest.classes, counts, strict=False)}
    return found


def _lines(manifest: Manifest) -> dict[str, Any]:
    inputs = Stats.from_json(manifest.stats).inputs
    return {f"{name}.{column}": line for name, own in inputs.items() for column, line in own.items()}


def _weighter(manifest: Manifest) -> dict[str, Any]:
    weighter = Stats.from_json(manifest.stats).weighter
    if weighter is None:
        return {}
    return {f"keep[{name}]": table.tolist() for name, table in weighter.keep.items()} | {"factor": weighter.factor}


def _shift(old: Any, new: Any) -> float:
    """How far mean and spread moved, in units of the spread."""
    if not (old and new and old["count"] and new["count"]):
        return np.inf
    return float((abs(new["mean"] - old["mean"]) + abs(new["std"] - old["std"])) / (old["std"] or 1))


def _moments(line: Any) -> str:
    return f"{line['mean']:.6g} ± {line['std']:.6g}" if line and line["count"] else "none"


def _tables(old: Any, new: Any) -> str:
    if old is None or new is None:
        return "added" if old is None else "removed"
    if np.shape(old) != np.shape(new):
        return "other bins"
    return f"moved by up to {np.abs(np.subtract(new, old)).max():.3g}" if np.ndim(old) else f"{old:.6g} -> {new:.6g}"


def _json(value: Any) -> str:
    return "absent" if value is None else json.dumps(value, ensure_ascii=False)
