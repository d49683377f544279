"""One pipeline for the batch keys of several views, and which stored column of each view fills which of its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dcdask.errors import PipelineError, UnknownNameError, UsageError, listing, suggest
from dcdask.expressions import parse, quoted
from dcdask.pipeline import Contents, Pipeline
from dcdask.pipeline.inputs import Input
from dcdask.pipeline.model import PROVENANCE
from dcdask.view.view import View

Renaming = str | Sequence[str] | Mapping[str, str]
Slot = tuple[str, str, int]  # a section of the pipeline, a key in it, and a column's place in that
SECTIONS = ("metadata", "inputs", "targets")
_STORING = {"where", "sort_by", "store_dtype", "grid", "reduce", "as_list"}  # done by the time that rows are stored


def slots(pipeline: Pipeline) -> dict[Slot, str]:
    """The stored column at each place where the pipeline uses one."""
    contents = Contents(pipeline)
    sections: dict[str, Mapping[str, Sequence[str]]] = {
        "metadata": {key: [name] for key, name in contents.metadata.items()},
        "inputs": {key: contents.inputs[key] for key in pipeline.inputs},
        "targets": {key: [name] for key, name in contents.targets.items()},
        "splits": {"by": contents.keys},
        "weights": {"bins": contents.bins},
    }
    return {
        (section, key, place): name
        for section, keys in sections.items()
        for key, names in keys.items()
        for place, name in enumerate(names)
    }


def keys_of(view: View) -> list[str]:
    """The names of its inputs, targets and metadata."""
    return list(dict.fromkeys(key for section, key, _ in slots(view.pipeline) if section in SECTIONS))


def renaming(keys: Renaming, known: Iterable[str], whose: str) -> dict[str, str]:
    """The new name of each chosen key."""
    names = (
        dict(keys) if isinstance(keys, Mapping) else {key: key for key in ([keys] if isinstance(keys, str) else keys)}
    )
    known = list(known)
    for old, new in names.items():
        if old not in known:
            raise UnknownNameError(f"{whose} has no key '{old}'. {suggest(str(old), known)}")
        if not isinstance(new, str) or not new.strip() or "`" in new:
            raise UsageError(f"'{old}' cannot be renamed to {new!r}. Give a name, without backticks.")
        if list(names.values()).count(new) > 1:
            raise UsageError(f"Two keys of {whose} would both be named '{new}'. Give each its own name.")
    return names


class Schema:
    """A pipeline under construction. It starts as that of `base`, with or without the batch keys."""

    def __init__(self, base: View, *, keys: bool = True) -> None:
        self.data: dict[str, Any] = {"inputs": {}, "targets": {}, "metadata": []} | base.pipeline.to_dict()
        own, contents = slots(base.pipeline), Contents(base.pipeline)
        self._taken = {*PROVENANCE, *(base.fields.keys() - own.values())}
        if not keys:
            self.data |= {"inputs": {}, "targets": {}, "metadata": [], "define": {}}
            own = {slot: name for slot, name in own.items() if slot[0] not in SECTIONS}
        stored = [contents.stored[name] for name in own.values() if name in contents.stored]
        texts = [*self.data.get("define", {}).values(), *(text for each in stored for text in each.expressions())]
        self._taken |= {node.value for text in texts for node in parse(text).walk() if node.kind == "name"}
        self._taken |= {*self.data.get("define", ()), *own.values(), *self.data["metadata"]}
        # For each view, by its number: the stored column that fills each slot.
        self.fillings: dict[int, dict[Slot, str]] = {0: own}

    def has(self, key: str) -> bool:
        return any(key in self.data[section] for section in SECTIONS)

    def add_metadata(self, key: str) -> None:
        self.data["metadata"] = list(dict.fromkeys([*self.data["metadata"], key]))
        self._taken.add(key)

    def is_free(self, name: str) -> bool:
        return name not in self._taken and not self.has(name)

    def add(self, number: int, view: View, names: Mapping[str, str]) -> None:
        """Add these keys of a view under their new names. A key that is there already is shared."""
        own, filling, given = slots(view.pipeline), self.fillings.setdefault(number, {}), view.pipeline.to_dict()
        columns: dict[str, str] = {}  # for a stored column of the view: its name in the new pipeline's expressions

        def column(stored: str, *wishes: str) -> str:
            if stored not in columns:
                columns[stored] = next(name for name in _numbered(wishes) if name not in self._taken)
                self._taken.add(columns[stored])
            return columns[stored]

        for section, old in dict.fromkeys(slot[:2] for slot in own if slot[0] in SECTIONS and slot[1] in names):
            key, stored = names[old], [name for slot, name in own.items() if slot[:2] == (section, old)]
            if section == "metadata":
                if self.is_free(key):
                    columns.setdefault(stored[0], key)
                self.add_metadata(key)
            elif there := next((each for each in ("inputs", "targets") if key in self.data[each]), None):
                self._check_alike(key, there, self.data[there][key], section, given[section][old])
                section = there
            elif section == "inputs":
                spec = given[section][old]
                plain = not (_STORING - {"store_dtype"}) & spec.keys()
                made = []
                for each, name in zip(spec["columns"], stored, strict=True):
                    wishes = [each["name"]] * plain + [key] * (plain and len(stored) == 1) + [f"{key}.{each['name']}"]
                    made.append(_as_stored(each, spec) | {"name": column(name, *wishes)})
                self.data[section][key] = _as_stored(spec, spec) | {"columns": made}
            else:
                target = given[section][old] | {"value": quoted(column(stored[0], key, f"targets.{key}"))}
                self.data[section][key] = target | {"like": names.get(target.get("like"))}
            filling |= {(section, key, place): name for place, name in enumerate(stored)}

    def _check_alike(self, key: str, section: str, spec: dict[str, Any], other_section: str, other: Any) -> None:
        ours, theirs = _settings(section, spec), _settings(other_section, other)
        shared = ours.keys() & theirs.keys() if section == other_section else {"columns"}
        if differ := sorted(name for name in shared if ours[name] != theirs[name]):
            raise UsageError(
                f"The collections differ in {listing(differ)} of the key '{key}'. Convert them with the same settings "
                "for it, or give one of them another name with `keys`."
            )

    def pipeline(self) -> Pipeline:
        try:
            return Pipeline.from_dict(self.data, "The combined pipeline")
        except PipelineError as error:
            raise UsageError(f"{error} `keys` chooses and renames keys.") from None

    def sources(self, number: int, pipeline: Pipeline) -> dict[str, str]:
        """For the finished pipeline's stored columns: those of a view that fill them."""
        sources: dict[str, str] = {}
        for slot, name in slots(pipeline).items():
            if (own := self.fillings[number].get(slot)) and sources.setdefault(name, own) != own:
                raise UsageError(
                    f"The key '{slot[1]}' shares the column '{name}' with another key in one collection, but not in "
                    "all. Put that collection later, or give one of the keys another name with `keys`."
                )
        return sources


def _numbered(wishes: Sequence[str]) -> Iterator[str]:
    yield from wishes
    yield from (f"{wishes[-1]}_{number}" for number in range(2, 2**31))


def _as_stored(settings: dict[str, Any], spec: dict[str, Any]) -> dict[str, Any]:
    """An input's or column's settings, for values that have been stored by them."""
    done = _STORING | ({"missing"} if spec.get("grid") else set())
    return {name: value for name, value in settings.items() if name not in done}


def _settings(section: str, spec: dict[str, Any]) -> dict[str, Any]:
    """What must agree where two views fill one key. The name of a lone column need not."""
    if section == "targets":
        return {"columns": 1, "pad": spec.get("pad", 0), "missing": spec.get("missing", [])}
    model = Input.model_validate(spec)
    columns = [column.model_dump() for column in model.resolved()]
    settings = model.model_dump(exclude=_STORING | {"columns"})
    settings |= {name: [column[name] for column in columns] for name in columns[0].keys() - {"name", "pad"}}
    names = [column["name"] for column in columns]
    pads = [settings["pad"] == "wrap", *(column["pad"] for column in columns)]
    return settings | {"columns": names if len(names) > 1 else 1, "pad": pads}
