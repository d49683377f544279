"""A version in words and numbers, for `dcdask info` and the end of a conversion."""

from collections.abc import Iterable, Sequence
from typing import Any

from dcdask.columns import Field
from dcdask.errors import listing
from dcdask.pipeline import Pipeline
from dcdask.pipeline.outputs import outputs
from dcdask.sizes import format_bytes
from dcdask.store.sealed import decoding
from dcdask.store.versions import Store, manifest_key
from dcdask.view.stored import Location


def info(store: Location) -> dict[str, Any]:
    """The facts of a version, as JSON values. It reads the manifest alone."""
    found, version = Store.locate(store)
    manifest = found.manifest(found.resolve(version))
    fields = {name: Field.from_json(field) for name, field in manifest.fields.items()}
    with decoding(found.storage, manifest_key(manifest.version)):
        keys = outputs(Pipeline.from_dict(manifest.pipeline), fields)
    missing = {
        f"{name}.{column}": line["missing"]
        for name, own in manifest.stats["inputs"].items()
        for column, line in own.items()
    }
    totals = [sum(line) for line in zip(*(file.ledger for file in manifest.files if file.ledger), strict=True)]
    return {
        "store": str(found),
        "version": manifest.version,
        "time": manifest.time,
        "rows": sum(manifest.rows.values()),
        "files": sum(file.entries if "members" in file.survey.get("listed", {}) else 1 for file in manifest.files),
        "stored_bytes": sum(part.nbytes for part in manifest.parts),
        "splits": manifest.rows,
        "classes": manifest.classes,
        "class_rows": manifest.class_rows,
        "ledger": [list(pair) for pair in zip(manifest.ledger, totals, strict=False)],
        "batch": {key.key: {"dtype": key.dtype, "shape": list(key.shape), "masked": key.masked} for key in keys},
        "missing": {name: count for name, count in (missing | manifest.stats["target_missing"]).items() if count},
        "skipped": manifest.skipped,
        "options": {key: value for key, value in manifest.options.items() if value},
    }


def describe(facts: dict[str, Any]) -> str:
    """What `info` returns, for a person."""
    size = f"{facts['rows']:,} rows from {facts['files']:,} file(s), {format_bytes(facts['stored_bytes'])}"
    sections = [f"{facts['store']}, version {facts['version']}: {size}"]
    names = [*facts["classes"], "unlabelled" if facts["classes"] else "rows"]
    counts = [[name, *line] for name, *line in zip(names, *facts["class_rows"].values(), strict=True)]
    counts = counts[:-1] if facts["classes"] and not any(counts[-1][1:]) else counts
    shown = (
        counts if len(counts) <= 30 else [*counts[:29], [f"{len(counts) - 29:,} more", *[""] * len(facts["splits"])]]
    )
    total = [["all", *facts["splits"].values()]] * (len(counts) > 1)
    if facts["rows"]:
        sections.append(_table([["", *facts["splits"]], *shown, *total]))
    cuts = [
        [name if at in (0, len(facts["ledger"]) - 1) else f"- {name}", count]
        for at, (name, count) in enumerate(facts["ledger"])
    ]
    sections.append(_table(line for line in cuts if line[1] or line[0] != "- unmatched"))
    sections.append(
        _table(
            [key, own["dtype"], _shape(own["shape"]) + " with a mask" * own["masked"]]
            for key, own in facts["batch"].items()
        )
    )
    notes = [
        f"Missing in training rows: {listing(f'{name} {count:,}' for name, count in facts['missing'].items())}"
    ] * bool(facts["missing"])
    notes += [
        f"Made with --{key.replace('_', '-')} {'' if value is True else value}".strip()
        for key, value in facts["options"].items()
        if key in ("limit", "stats_only", "stats_from")
    ]
    notes += [f"Left out {each['file']}: {each['error']}" for each in facts["skipped"][:10]]
    return "\n\n".join(filter(None, [*sections, "\n".join(notes)]))


def _shape(shape: Sequence[int | None]) -> str:
    return "(" + ", ".join(["B", *("longest" if size is None else str(size) for size in shape)]) + ")"


def _table(lines: Iterable[Sequence[Any]]) -> str:
    """Columns of numbers are set flush right."""
    lines = list(lines)
    cells = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [">" if any(isinstance(cell, int) for cell in column) else "<" for column in zip(*lines, strict=True)]
    return "\n".join(
        "  " + "  ".join(f"{c:{s}{w}}" for c, s, w in zip(line, sides, widths, strict=True)).rstrip() for line in cells
    )
