"""A first pipeline for some files, with remarks that say what to change."""

import textwrap
from collections.abc import Sequence
from typing import Any

from dcdask.errors import DataError, listing
from dcdask.pipeline.source import Source
from dcdask.pipeline.styled import styled
from dcdask.sources.listed import Listed
from dcdask.sources.rows import RowSource
from dcdask.sources.table import naming
from dcdask.starting.guessing import Guess, Guesser
from dcdask.starting.inspecting import inspect_file, origin_of, trees_to_choose_from

_FRACTIONS = {"train": 0.8, "val": 0.1, "test": 0.1}
_ENOUGH_ROWS = 200  # for no split to come out empty
_REMARKS = {
    "source": "Where rows come from. `rows: Jet` makes a row of each element of that collection.",
    "define": "New columns, from expressions (docs/expressions.md).",
    "select": "Cuts. The summary counts the rows that each removes.",
    "inputs": "Each input is a key of the batch. Values are standardised with the mean and spread of the training "
    "rows, unless `normalize` says otherwise. A list is cut or padded to `length`, and comes with a mask.",
    "labels": "The classes, in the order of their numbers.",
    "targets": "Values to predict, delivered as they are.",
    "metadata": "Kept for each row, for filters and plots.",
    "weights": "Weights that give the classes one spectrum (docs/weights.md).",
    "splits": "A row's split follows from the key in `by`, and stays when files are added. Choose a key that keeps "
    "related rows together.",
}


def starter(paths: Sequence[Listed], source: Source) -> str:
    """The guesses come from the first file, and the splits from the paths of all."""
    path = paths[0]
    source, others = _with_tree(path, source)
    with naming(path.name), origin_of(path, source) as origin:
        if "Jet_hadronFlavour" in origin.table.names and not source.rows and origin.is_list("Jet_hadronFlavour"):
            source = source.model_copy(update={"rows": "Jet"})
        guess = Guesser(RowSource(origin.table, source, origin.constants), len(paths) == 1).guess()
        if not guess.inputs:
            raise DataError("none of its columns holds numbers that look like inputs. See `dcdask inspect`.")
    plain = [name for name in guess.inputs.get("features", {}).get("columns", []) if name.isidentifier()]
    first = max(plain, key=lambda name: name.lower().endswith("pt"), default="pt")  # for the examples
    sections = {
        "source": (source.model_dump(mode="json", by_alias=True, exclude_defaults=True), {"rows": "Jet"}),
        "define": (None, {f"log_{first}": f"log({first})"}),
        "select": (None, [f"{first} > 0"]),
        "inputs": (guess.inputs, None),
        "labels": (guess.labels, {"classes": {"signal": "kind == 1", "background": "kind == 0"}}),
        "targets": (guess.targets, {"response": f"gen_pt / {first}"}),
        "metadata": (guess.metadata, [first]),
        "weights": (None, {"method": "flat", "bins": {first: [0, 50, 100, 500]}, "class_shares": "equal"}),
        "splits": (_splits(guess, paths, source), {"by": "source_file", "fractions": _FRACTIONS}),
    }
    text = _remark(f"A first pipeline for {path.name.rpartition('/')[2]}. The roles of the columns are guesses: check "
                   "them. docs/pipelines.md lists every key.")  # fmt: skip
    for key, (value, example) in sections.items():
        body = styled({key: value or example}).lstrip("\n")
        text += "\n" + _remark(_REMARKS[key]) + (body if value else textwrap.indent(body, "# "))
    left_out = {
        "Other trees": others,
        "Not among the inputs, since they look like truth or bookkeeping": guess.withheld,
        "Other columns": guess.unused,
    }
    return text + "".join("\n" + _remark(f"{why}: {listing(names, 30)}.") for why, names in left_out.items() if names)


def _remark(text: str) -> str:
    shown = "".join(letter if letter.isprintable() else "?" for letter in text)
    return textwrap.fill(shown, 118, initial_indent="# ", subsequent_indent="# ") + "\n"


def _with_tree(path: Listed, source: Source) -> tuple[Source, list[str]]:
    """The tree that is named, else `Events`, else the largest; and the others."""
    trees = trees_to_choose_from(path, source)
    if not trees:
        return source, []
    best = "Events" if "Events" in trees else trees[0]
    if len(trees) > 1 and best != "Events":
        best = str(max(inspect_file(path, source, patterns=[""]).tables, key=lambda table: table.entries).tree)
    return source.model_copy(update={"tree": best}), [tree for tree in trees if tree != best]


def _splits(guess: Guess, paths: Sequence[Listed], source: Source) -> dict[str, Any] | None:
    given = {str(each.values.get("file_split", "")) for path in paths for each in path.members or [path]} - {""}
    if "train" in given and len(given) > 1:
        return {"by": "file_split", "values": {name: [name] for name in sorted(given - {"train"})}}
    if guess.key:
        return {"by": guess.key, "fractions": _FRACTIONS}
    related = source.format in ("segments", "recording") or bool(source.rows)  # or too few entries, with many rows
    return None if related or given or guess.rows < _ENOUGH_ROWS else {"by": "source_entry", "fractions": _FRACTIONS}
