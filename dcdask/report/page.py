"""The report: one page that needs no other file."""

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

from markupsafe import Markup

from dcdask.errors import DcdaskError, UsageError
from dcdask.markup import STYLE, counted, number, soft, tag
from dcdask.report import figures, tables
from dcdask.report.comparison import changed, changes
from dcdask.report.findings import Finding, findings
from dcdask.report.survey import Survey, surveys
from dcdask.sizes import format_bytes
from dcdask.view import View

_PAGE = Markup("""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">{base}<title>{title}</title><style>{style}</style></head>
<body class="dcdask">{body}</body></html>
""")


@dataclass(frozen=True)
class Report:
    """`findings` is what needs attention, and `html` the page. A notebook shows it in a frame."""

    findings: list[Finding]
    title: str
    body: Markup = field(repr=False)

    def _page(self, base: str) -> str:
        style = STYLE + Markup(resources.files("dcdask.report").joinpath("page.css").read_text("utf-8"))
        return str(_PAGE.format(title=self.title, style=style, body=self.body, base=base))

    @property
    def html(self) -> str:
        return self._page("")

    def save(self, path: str | os.PathLike[str]) -> None:
        try:
            checked_path(path).write_text(self.html, encoding="utf-8", errors="replace")
        except OSError as error:
            raise DcdaskError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None

    def __str__(self) -> str:
        return "\n".join(
            [f"{self.title}: {counted(len(self.findings), 'finding')}", *(f"  {f}" for f in self.findings)]
        )

    def _repr_html_(self) -> str:
        page = self._page(Markup('<base href="about:srcdoc">'))  # or links within it would load the notebook
        return str(tag("iframe", srcdoc=page, sandbox="", title=self.title, style="width:100%;height:720px;border:0"))


def checked_path(path: str | os.PathLike[str]) -> Path:
    """Refuses a place where the page could not be written, or would replace something other than a page."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or os.path.isdir(path):
        raise UsageError(f"The report is one HTML file, so {path} cannot be it. Give a name such as report.html.")
    if not os.path.isdir(path.parent):
        raise UsageError(f"There is no folder {path.parent} for the report. Create it, or choose another.")
    return path


def report(store: str, version: int, views: Mapping[str, View]) -> Report:
    """The report of the first view, which is of this version. A second one is compared with it."""
    here, *others = surveys(*views.items())
    origin = here.view.executor.call(functools.partial(tables.read_origin, version), store)
    found = findings(here, origin.skipped)
    compared = [(other, changes(here, other)) for other in others]
    found += [finding for other, own in compared for finding in changed(own, other.name)]
    plots = figures.Plots(here, found)
    targets = here.with_role("target")
    sections = {
        "Needs attention": tables.attention(found, plots.anchors),
        **{f"Compared with {other.name}": figures.comparison(here, other, own) for other, own in compared},
        "Ledger": tables.ledger(here),
        "Classes and splits": tables.classes(here),
        "Inputs": plots.inputs(),
        "Targets": [plots.histograms(targets)] if targets else [],
        "List lengths": plots.lengths(),
        "Weights": figures.weights(here),
        "Files": tables.files(here, found),
        "Provenance": tables.provenance(here, origin),
    }
    return Report(found, here.name, _header(here) + _sections(sections))


def _header(survey: Survey) -> Markup:
    view = survey.view
    totals = {
        "rows": number(len(view)),
        "files": number(tables.file_count(view)),
        "classes": number(len(view.classes)) if view.pipeline.labels else None,
        "input columns": number(sum(map(len, view.stats.inputs.values()))),
        "in the store": format_bytes(sum(part.nbytes for file in view.files for part in file.parts)),
    }
    tiles = (tag("div", tag("b", value), soft(name)) for name, value in totals.items() if value)
    return tag("header", tag("div", soft("dcdask report"), tag("h1", survey.name)), tag("div", *tiles, class_="totals"))


def _sections(sections: Mapping[str, Iterable[Markup]]) -> Markup:
    filled = [(title, content) for title, parts in sections.items() if (content := list(parts))]
    links = (tag("a", title, href=f"#section-{at}") for at, (title, _) in enumerate(filled))
    bodies = (tag("section", tag("h2", title), *parts, id=f"section-{at}") for at, (title, parts) in enumerate(filled))
    return tag("nav", *links) + tag("main", *bodies)
