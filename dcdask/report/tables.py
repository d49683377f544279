"""The sections of the report that hold no plot."""

import datetime
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from dcdask.errors import listing
from dcdask.markup import Figures, bar, counted, facts, folded, percent, soft, table, tag
from dcdask.report.cards import batch_table
from dcdask.report.drawing import colour
from dcdask.report.findings import Finding
from dcdask.report.survey import Survey
from dcdask.sizes import format_bytes
from dcdask.sources.listed import Listed
from dcdask.store.versions import Store
from dcdask.view import View
from dcdask.view.slabs import SEVERAL

MOST_FILES = 2_000
_SHOWN_FINDINGS, _MOST_FINDINGS = 5, 200  # of one kind


@dataclass(frozen=True)
class Origin:
    """What a version's manifest says of its making."""

    store: str
    version: int
    time: str
    command: str
    options: dict[str, Any]
    libraries: dict[str, str]
    skipped: list[dict[str, str]]


def read_origin(version: int, location: str) -> Origin:
    own = Store.at(location).manifest(version)
    return Origin(location, version, own.time, own.command, own.options, own.libraries, own.skipped)


def attention(found: Sequence[Finding], anchors: Mapping[str, str]) -> Iterator[Markup]:
    if not found:
        checks = "constant or mostly missing columns, empty classes or bins, heavy truncation, odd files and leaks"
        yield tag("p", tag("b", "Nothing was found"), f" by the checks for {checks} of the label.", class_="clean")
    kinds: dict[str, list[Finding]] = {}
    for finding in found:
        kinds.setdefault(finding.kind, []).append(finding)
    for kind, own in kinds.items():
        lines = [_finding(each, anchors.get(each.plot or "")) for each in own[:_MOST_FINDINGS]]
        rest = len(own) - _SHOWN_FINDINGS
        more = folded(f"{rest:,} more", *lines[_SHOWN_FINDINGS:]) if rest > 0 else None
        advice = " ".join(dict.fromkeys(each.advice for each in own)).split("`")
        marked = Markup().join(tag("code", part) if at % 2 else part for at, part in enumerate(advice))
        text = tag("div", *lines[:_SHOWN_FINDINGS], more, soft(marked))
        yield tag("div", tag("div", tag("mark", kind)), text, class_="finding")


def _finding(finding: Finding, anchor: str | None) -> Markup:
    subject = tag("a", finding.subject, href=f"#{anchor}") if anchor else finding.subject
    return tag("div", tag("b", subject), " ", finding.text)


def ledger(survey: Survey) -> Iterator[Markup]:
    view = survey.view
    if not (ledgers := [file.ledger for file in view.files if file.ledger]):
        return
    totals, last = np.sum(ledgers, axis=0).tolist(), len(view.ledger) - 1
    lines = [
        (name if at in (0, last) else soft("less: ") + name, count)
        for at, (name, count) in enumerate(zip(view.ledger, totals, strict=True))
        if count or name != "unmatched"
    ]
    read = max(totals[0], 1)
    yield table(["", "rows", "share", ""], [[n, c, percent(c / read), bar(c / read)] for n, c in lines], 500)
    if totals[-1] != len(view):
        yield soft(f"That was the conversion. This view has {counted(len(view), 'row')}.")


def classes(survey: Survey) -> Iterator[Markup]:
    view, curves = survey.view, survey.curves
    counts = np.array(list(survey.class_rows.values())).T
    counts = np.column_stack([counts, counts.sum(axis=1)])
    names = [*view.classes, "unlabelled"]
    lines = [
        [_dot(colour(curves, curve)) + name, *line, percent(line[-1] / len(view)), bar(line[-1] / len(view))]
        for name, curve, line in zip(names, curves.numbers(view.classes), counts, strict=True)
        if view.pipeline.labels and (line[-1] or name is not names[-1])
    ]
    total = [tag("b", "all"), *counts.sum(axis=0), percent(1), ""]
    header = ["class", *survey.class_rows, "all", "share", ""]
    yield table(header, [total, *lines], 1000)


def _dot(colour: str) -> Markup:
    return tag("span", class_="dot", style=f"background:{colour}")


def files(survey: Survey, found: Sequence[Finding]) -> Iterator[Markup]:
    view = survey.view
    odd = {finding.subject for finding in found if finding.kind == "odd file"}
    rows, own = view.rows_by_file(), [file for file in view.files if file.identity != SEVERAL]
    folder = _common_folder([file.path for file in own])
    has_samples = any(file.sample for file in view.files)
    lines = [
        [
            tag("span", file.path.removeprefix(folder), tag("mark", "odd file") if file.path in odd else None),
            *[file.sample or ""] * has_samples,
            file.entries,
            percent(file.ledger[-1] / file.ledger[0]) if file.ledger and file.ledger[0] else "",
            rows.get(file.identity, 0),
            Figures(format_bytes(sum(part.nbytes for part in file.parts))),
        ]
        for file in sorted(own, key=lambda file: file.path not in odd)
    ]
    if lines:
        yield tag("p", counted(file_count(view), "file"), f" in {folder}" if folder else None)
        yield table(["file", *["sample"] * has_samples, "entries", "kept", "rows here", "stored"], lines, MOST_FILES)


def file_count(view: View) -> int:
    """A pack of small files counts as its members."""
    return sum(len(Listed.of(file.path, file.survey).members) or file.identity != SEVERAL for file in view.files)


def _common_folder(paths: Sequence[str]) -> str:
    shared = os.path.commonprefix([path.split("/")[:-1] for path in paths])  # noqa: RUF071 (whole folders, also of URLs)
    return "".join(f"{folder}/" for folder in shared)


def provenance(survey: Survey, origin: Origin) -> Iterator[Markup]:
    stores = {slab.shelf.storage.url for slab in survey.view.slabs}
    yield facts(
        {
            "store": origin.store,
            "also reads": listing(sorted(stores - {origin.store})),
            "version": f"{origin.version}, of {origin.time}",
            "made by": tag("code", origin.command) if origin.command else None,
            "options": ", ".join(f"{key}: {value}" for key, value in origin.options.items() if value),
            "libraries": ", ".join(f"{name} {version}" for name, version in origin.libraries.items()),
            "this report": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        }
    )
    yield folded("What a batch holds", batch_table(survey.view))
    yield folded("The pipeline", tag("pre", survey.view.pipeline.to_yaml()))
