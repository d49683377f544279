"""The sections of the report that hold plots."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from dcdask.errors import listing
from dcdask.markup import bar, counted, folded, number, percent, soft, table, tag
from dcdask.report import drawing
from dcdask.report.comparison import Change
from dcdask.report.findings import Finding
from dcdask.report.histograms import Histogram, shares
from dcdask.report.images import pictures
from dcdask.report.survey import Survey
from dcdask.report.svg import svg
from dcdask.report.variables import Variable
from dcdask.report.weighting import Control, weight_curves
from dcdask.stats import Weighter

MOST_PLOTS, MOST_COMPARED, MOST_PICTURES = 250, 60, 44  # so that the page stays below 10 MB


def _figure(title: str, plot: Markup, note: object = "", flags: Iterable[str] = (), **anchor: str) -> Markup:
    caption = tag("figcaption", tag("b", title), *(tag("mark", flag) for flag in flags), soft(note))
    return tag("figure", caption, plot, **anchor)


def _grid(figures: Iterable[Markup]) -> Markup:
    return tag("div", *figures, class_="grid")


class Plots:
    """Histograms by class. If there are too many, those with a finding and then the first ones are drawn."""

    def __init__(self, survey: Survey, found: Sequence[Finding]) -> None:
        self.survey = survey
        self.flags: dict[str, list[str]] = {}
        for finding in found:
            self.flags.setdefault(finding.plot or "", []).append(finding.kind)
        ranked = sorted(survey.variables, key=lambda each: (each.name not in self.flags, each.role == "input"))
        self.anchors = {each.name: f"plot-{place}" for place, each in enumerate(ranked[:MOST_PLOTS])}
        self._pictures_left = MOST_PICTURES

    def inputs(self) -> Iterator[Markup]:
        for key, lines in self.survey.view.stats.inputs.items():
            own = [each for each in self.survey.with_role("input") if each.key == key]
            yield tag("h3", key, " ", soft(counted(len(lines), "column")))
            yield self.histograms(own)
            names = ["count", "missing", "mean", "std", "min", "max"]
            cells = [[label, *("" if line[n] is None else line[n] for n in names)] for label, line in lines.items()]
            yield folded("Statistics of the training rows", table(["column", *names], cells, MOST_PLOTS))

    def histograms(self, variables: Sequence[Variable]) -> Markup:
        drawn = _grid(
            [*(self._histogram(v) for v in variables if v.name in self.anchors), *self._mean_images(variables)]
        )
        others = [each.label for each in variables if each.name not in self.anchors]
        return drawn + (tag("p", soft(f"Checked but not drawn: {listing(others, 50)}.")) if others else "")

    def _histogram(self, variable: Variable) -> Markup:
        histogram = self.survey.of(variable)
        is_flag = drawing.holds_whole_numbers(histogram.edges) and np.ptp(histogram.edges) <= 3
        curves = drawing.side_by_side if is_flag else drawing.by_curve

        def draw(ax: Any) -> None:
            curves(ax, histogram.edges, shares(histogram.counts, histogram.present), self.survey.curves)
            drawing.finish(ax, histogram.edges, variable.label, f"share of {variable.unit}", as_shares=True)
            if variable.length:
                drawing.mark_length(ax, variable.length)

        plot = svg(draw, f"Histogram of {variable.name}", len(self.survey.curves.names))
        flags = self.flags.get(variable.name, ())
        return _figure(variable.label, plot, _extent(histogram), flags, id=self.anchors[variable.name])

    def _mean_images(self, variables: Sequence[Variable]) -> Iterator[Markup]:
        sums = self.survey.sums
        for stored in dict.fromkeys(str(each.quantity.source) for each in variables if each.role != "length"):
            if stored in sums.images and self._pictures_left > 0:
                curves = zip(self.survey.curves.names, sums.images[stored], sums.rows, strict=True)
                means = {f"mean of {name}": total / rows for name, total, rows in curves if rows}
                for caption, plot in pictures(stored, self.survey.view.fields[stored], means):
                    self._pictures_left -= 1
                    yield _figure(caption, plot)

    def lengths(self) -> Iterator[Markup]:
        lines = [
            [each.key, each.length or "none", int(self.survey.of(each).high.max()), percent(rows), percent(lost)]
            for each, rows, lost in self.survey.truncation()
        ]
        if lines:
            yield table(["list", "length", "longest", "rows cut", "elements lost"], lines)
            yield self.histograms(self.survey.with_role("length"))


def _extent(histogram: Histogram) -> str:
    low, high = histogram.low.min(), histogram.high.max()
    notes = [f"{number(low)} to {number(high)}"] if low <= high else []
    parts = {"missing": histogram.missing_share, "off the axis": histogram.beyond_share}
    return " · ".join([*notes, *(f"{percent(share)} {what}" for what, share in parts.items() if share)])


def weights(survey: Survey) -> Iterator[Markup]:
    weighter, control = survey.view.stats.weighter, survey.sums.control
    if weighter is None or control is None:
        return
    curves, effective = weight_curves(weighter), control.effective_rows
    whole = f"{effective[-1]:,.0f} of {counted(len(survey.view), 'row')}"
    share = percent(effective[-1] / len(survey.view))
    yield tag("p", "The effective sample size, (Σw)² / Σw², is ", tag("b", whole), f" ({share}).")
    lines = [
        [name, int(rows), round(size), percent(kept / rows), percent(part), bar(max(part, 0))]
        for name, (rows, kept, _, _), size, part in zip(
            curves.names, control.sums.T, effective, shares(control.sums[2]), strict=False
        )
        if rows
    ]
    yield table(["class", "rows", "effective rows", "kept by resampling", "share of the weight", ""], lines)

    yield _grid(_spectra(weighter, control, len(survey.view)))
    if len(weighter.bins) == 2:
        yield _grid(_keep_map(weighter, name) for name in curves.own)


def _spectra(weighter: Weighter, control: Control, rows: int) -> Iterator[Markup]:
    fate = "counted in the edge bins" if weighter.outside == "edge" else "given weight 0"
    for (name, both), outside in zip(control.spectra.items(), control.outside, strict=True):
        axis: dict[str, Any] = {"name": name, "edges": weighter.bins[name], "curves": weight_curves(weighter)}
        note = f"{percent(outside / rows)} lie outside, {fate}" if outside else ""
        for when, sums in zip(["before", "after"], both, strict=True):
            title = f"{name}, {when}"
            draw = functools.partial(drawing.spectrum, sums=sums, when=when, **axis)
            yield _figure(title, svg(draw, title, len(sums)), note)


def _keep_map(weighter: Weighter, name: str) -> Markup:
    tables: dict[str, Any] = {"bins": weighter.bins, "keep": weighter.keep[name], "counts": weighter.counts[name]}
    title = f"Keep probability of {name}"
    return _figure(title, svg(functools.partial(drawing.keep_map, **tables), title))


def comparison(here: Survey, other: Survey, changes: Sequence[Change]) -> Iterator[Markup]:
    names = here.name, other.name
    yield tag("p", "The most changed columns come first. The distance is the largest gap between cumulative shares.")
    ours, theirs = ([each.name for each in survey.variables] for survey in (here, other))
    for name, own, rest in (here.name, ours, set(theirs)), (other.name, theirs, set(ours)):
        if alone := [each for each in own if each not in rest]:
            yield tag("p", f"Only in {name}: {listing(alone, 50)}.")
    yield _grid(_overlay(change, names) for change in changes[:MOST_COMPARED])
    lines = [[c.variable.name, c.within or "all", percent(c.distance), _verdict(c)] for c in changes]
    yield folded("The distance of each column", table(["column", "class", "distance", ""], lines, 1000))
    yield tag("h3", "Rows")
    yield _rows_of_both(here.curves.names, {here.name: here.sums.rows, other.name: other.sums.rows})


def _verdict(change: Change) -> str:
    return "more than chance" if change.beyond_chance > 0 else "within chance"


def _overlay(change: Change, names: Sequence[str]) -> Markup:
    variable, slots = change.variable, change.slots

    def draw(ax: Any) -> None:
        drawing.overlay(ax, change.edges, shares(slots[:, 1:-2], slots[:, :-1].sum(axis=1)), names)
        drawing.finish(ax, change.edges, variable.label, f"share of {variable.unit}", as_shares=True)

    note = f"distance {percent(change.distance)}, {_verdict(change)}"
    if (missing := shares(slots)[:, -1]).any():
        note += f" · missing {percent(missing[0])} and {percent(missing[1])}"
    title = f"{variable.name} in {change.within}" if change.within else variable.name
    return _figure(title, svg(draw, f"Comparison of {title}"), note, ["changed"] * change.is_notable)


def _rows_of_both(classes: Sequence[str], rows: Mapping[str, Any]) -> Markup:
    counts = np.array(list(rows.values()))
    lines = [
        [name, own[0], percent(parts[0]), own[1], percent(parts[1])]
        for name, own, parts in zip(classes, counts.T, shares(counts).T, strict=True)
        if own.any()
    ]
    return table(["class", *(cell for name in rows for cell in (name, "share"))], lines)
