"""Plots as inline SVG, drawn without pyplot or the user's Matplotlib settings."""

import io
import re
import uuid
import warnings
from collections.abc import Callable
from typing import Any

from markupsafe import Markup

from dcdask.extras import require

_SETTINGS = {
    "svg.fonttype": "none",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "0.4",
    "axes.formatter.limits": (-4, 6),
    "xtick.color": "0.4",
    "ytick.color": "0.4",
    "xtick.labelcolor": "0.2",
    "ytick.labelcolor": "0.2",
}
_WIDTH, _HEIGHT = 252, 187  # points
_MARGINS = {"left": 0.205, "right": 0.96, "top": 0.96}  # fixed, as a layout engine draws twice


def svg(draw: Callable[[Any], object], description: str, curves: int = 1) -> Markup:
    """What `draw(ax)` draws. The plot is higher where the legend has many `curves`."""
    style, figures = require("matplotlib.style", "plot"), require("matplotlib.figure", "plot")
    text, height = io.StringIO(), _HEIGHT + 7 * max(curves - 4, 0)
    # The plots of a page share one space of ids. The browser sets the text, so glyphs that Matplotlib lacks are fine.
    with style.context(["default", _SETTINGS, {"svg.hashsalt": uuid.uuid4().hex}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = figures.Figure((_WIDTH / 72, height / 72))
        draw(figure.subplots(gridspec_kw={"bottom": 33 / height, **_MARGINS}))
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    inside = text.getvalue().split("<svg", 1)[1].split(">", 1)[1]
    opening = Markup('<svg viewBox="0 0 {} {}" width="{}" role="img" aria-label="{}" stroke-linejoin="round">')
    return opening.format(_WIDTH, height, round(1.3 * _WIDTH), description) + Markup(_compact(inside))


def _compact(text: str) -> str:
    """Half the bytes. Only tags change: a user's text has no `<` left."""
    text = re.sub(r"<style.*?</style>|(?<=>)\s*\n\s*(?=<|$)", "", text, flags=re.DOTALL)
    text = re.sub(r'<g id="[^"]*"', "<g", text)
    return re.sub(
        r"<(?:path|use|text) [^>]*>", lambda tag: " ".join(re.sub(r"(\.\d\d)\d+", r"\1", tag[0]).split()), text
    )
