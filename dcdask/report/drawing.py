"""The pictures, on Matplotlib axes. The report and notebooks draw the same ones."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dcdask.columns import Array
from dcdask.extras import require
from dcdask.report.groups import Curves
from dcdask.report.histograms import shares

cbook, patches, ticker = (require(f"matplotlib.{name}", "plot") for name in ("cbook", "patches", "ticker"))

# Petroff's ten colours (arXiv:2107.02270), which stay apart for colour-blind readers.
PALETTE = ["#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6", "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"]
_INK = "#222222"
_LEGEND_POINTS = 8.5


def literal(text: str, most: int = 40) -> str:
    """A user's name as Matplotlib must get it: short, and not read as a formula or as a label to hide."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$")


def colour(curves: Curves, curve: int) -> str:
    return _INK if 0 < len(curves.own) == curve else PALETTE[curve]


def by_curve(ax: Any, edges: Array, heights: Array, curves: Curves, **style: Any) -> None:
    """A line for each curve that has anything to show."""
    shown = np.flatnonzero(heights.any(axis=1)).tolist()
    widths = np.linspace(2.2, 1, len(shown)) if 1 < len(shown) < 5 else [1.2] * len(shown)  # so that equal ones show
    for curve, width in zip(shown, widths, strict=True):
        own = {"label": curves.names[curve], "color": colour(curves, curve), "linewidth": width}
        steps(ax, edges, heights[curve], **own | cbook.normalize_kwargs(style, patches.Patch))


def side_by_side(ax: Any, edges: Array, heights: Array, curves: Curves) -> None:
    """Bars, for the few values of a flag, where lines would cover each other."""
    shown = np.flatnonzero(heights.any(axis=1)).tolist()
    for place, curve in enumerate(shown):
        ends = (edges[:-1, None] + 0.1 + 0.8 * (place + np.arange(2)) / len(shown)).ravel()
        bars = np.column_stack([heights[curve], np.zeros(len(edges) - 1)]).ravel()[:-1]
        steps(ax, ends, bars, curves.names[curve], color=colour(curves, curve), fill=True, linewidth=0)
    ax.update_datalim([(edges[0], 0), (edges[-1], 0)])


def holds_whole_numbers(edges: Array) -> bool:
    return bool((edges % 1 == 0.5).all())


def overlay(ax: Any, edges: Array, heights: Array, names: Sequence[str]) -> None:
    """A line over an area, so that the two differ by more than their colours."""
    steps(ax, edges, heights[0], names[0], color=PALETTE[0], fill=True, alpha=0.45, linewidth=0)
    steps(ax, edges, heights[1], names[1], color=PALETTE[2])


def steps(ax: Any, edges: Array, heights: Array, label: str, **style: Any) -> None:
    """What `ax.stairs` draws. That would take ten times as long, looking for extremes of Bézier curves."""
    style = {"fill": False, "baseline": 0 if style.get("fill") else None, "linewidth": 1.3, **style}
    ax.add_artist(patches.StepPatch(heights, edges, label=literal(label, 26), **style))
    ax.update_datalim([(edges[0], 0), (edges[-1], 0), *((edges[0], height) for height in heights)])


def finish(ax: Any, edges: Array, xlabel: str, ylabel: str, *, as_shares: bool, log: bool | None = None) -> None:
    """Label the axes, and make room for a legend above the curves. `log` is by default as the curves need."""
    drawn = [patch for patch in ax.patches if isinstance(patch, patches.StepPatch)]
    ax.set_xlabel(literal(xlabel))
    ax.set_ylabel(ylabel)
    if not drawn:
        ax.text(0.5, 0.5, "no values", transform=ax.transAxes, ha="center", va="center", color="0.45")
        ax.set_yticks([])
        return
    heights = [patch.get_data().values for patch in drawn]
    room = 1 - _legend(ax, drawn)
    low, top = min(line.min() for line in heights), max(line.max() for line in heights)
    if (_is_steep(heights) and low >= 0 if log is None else log) and top > 0:
        low = max(min(line[line > 0].min(initial=top) for line in heights), top * 1e-6, 4e-6 * as_shares) / 2
        ax.set_yscale("log")
        ax.set_ylim(low, low * (top / low) ** (1 / room))
        ax.yaxis.set_minor_locator(ticker.NullLocator())
    else:
        low = 1.05 * min(low, 0)
        ax.set_ylim(low, low + ((top - low) or 1) / room)
        ax.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(lambda y, _: f"{100 * y:g}%" if as_shares else f"{y:,.10g}")
    if as_shares and top <= 1:  # the room for the legend gets no ticks beyond 100%
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= min(ax.get_ylim()[1], 1 + 1e-9)])
    ax.set_xlim(*ax.dataLim.intervalx)
    whole = holds_whole_numbers(edges)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1 + (not whole)))


def _is_steep(heights: Sequence[Array]) -> bool:
    """Whether most bins would lie flat on a linear axis."""
    filled = np.concatenate([line[line > 0] for line in heights])
    return len(filled) > 4 * len(heights) and bool(np.median(filled) < 0.04 * filled.max())


def _legend(ax: Any, drawn: Sequence[Any]) -> float:
    """Draw it, and give the share of the height that it takes."""
    if [patch.get_label() for patch in drawn] == [Curves.of({}).rest]:
        return 0.05
    width, height = ax.bbox.size / ax.figure.dpi * 72 / _LEGEND_POINTS
    fitting = max(1, int(width // (2.6 + 0.6 * max(len(patch.get_label()) for patch in drawn))))
    lines = math.ceil(len(drawn) / fitting)
    spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1, "labelspacing": 0.25, "borderpad": 0}
    ncols = math.ceil(len(drawn) / lines)
    ax.legend(handles=drawn, loc="upper right", ncols=ncols, frameon=False, fontsize=_LEGEND_POINTS, **spacing)
    return min(0.6, (1.3 * lines + 1) / height)


def mark_length(ax: Any, length: int) -> None:
    """Shade the lists that are cut, if any in the plot are."""
    low, high = ax.get_xlim()
    if low <= length + 0.5 < high:
        ax.axvspan(length + 0.5, high, color="0.5", alpha=0.13, linewidth=0)
        side = {"ha": "right", "xytext": (-3, 0)} if length > (low + high) / 2 else {"ha": "left", "xytext": (3, 0)}
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        ax.annotate(f"cut at {length:,}", (length + 0.5, 0.55), color=_INK, fontsize="small", **side, **place)


def spectrum(ax: Any, name: str, edges: Sequence[float], sums: Array, curves: Curves, when: str) -> None:
    """Each class's share in each of the weighter's bins along one axis."""
    by_curve(ax, drawable := _finite(edges), shares(sums), curves)
    finish(ax, drawable, name, f"share {when} weighting", as_shares=True, log=False)
    _scale_to_bins(ax.xaxis, ax.set_xscale, drawable)


def keep_map(ax: Any, bins: Mapping[str, Sequence[float]], keep: Array, counts: Array) -> None:
    """One class's keep probability in two dimensions. Bins without a row stay blank."""
    (xlabel, x), (ylabel, y) = ((name, _finite(edges)) for name, edges in bins.items())
    table = np.ma.masked_where(counts == 0, keep).T
    mesh = ax.pcolormesh(x, y, table, vmin=0, vmax=1, cmap="cividis", rasterized=keep.size > 100)
    ax.figure.colorbar(mesh, ax=ax, label="keep probability", fraction=0.16, pad=0.03, anchor=(0, 0.5))
    ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel, 32))
    _scale_to_bins(ax.xaxis, ax.set_xscale, x)
    _scale_to_bins(ax.yaxis, ax.set_yscale, y)


def _finite(edges: Sequence[float]) -> Array:
    """A bin that is open at one end gets the width of its neighbour."""
    inner = np.array([edge for edge in edges if math.isfinite(edge)] or [0.0])
    widths = np.diff(inner) if len(inner) > 1 else [1.0]
    return np.clip(edges, inner[0] - widths[0], inner[-1] + widths[-1])


def _scale_to_bins(axis: Any, set_scale: Any, edges: Array) -> None:
    if edges[0] > 0 and edges[-1] > 10 * edges[0] and np.diff(edges).max() > 5 * np.diff(edges).min():
        set_scale("log")
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if edges[-1] < 200 * edges[0] else (1,)))
        axis.set_major_formatter(lambda x, _: f"{x:g}")
        axis.set_minor_locator(ticker.NullLocator())


def picture(ax: Any, pixels: Array, label: str, span: tuple[float, float], size: Sequence[int]) -> None:
    """An image of (height, width), with a colour bar; or of (height, width, 3), in its own colours."""
    place = {"extent": (0, size[1], size[0], 0), "interpolation": "none"}
    if pixels.ndim == 3:
        ax.imshow(np.clip((pixels - span[0]) / ((span[1] - span[0]) or 1), 0, 1), **place)
    else:
        shown = ax.imshow(pixels, cmap="cividis", vmin=span[0], vmax=span[1], **place)
        ax.figure.colorbar(shown, ax=ax, label=literal(label, 30), pad=0.03, anchor=(0, 0.5))
    ax.set(xlabel="pixel column", ylabel="pixel row")
