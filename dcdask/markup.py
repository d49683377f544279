"""HTML for the report and for notebooks. Whatever is not `Markup` is escaped, so users' text stays text."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real

from markupsafe import Markup

# Greys are translucent and text inherits its colour, so that dark notebook themes work too.
STYLE = Markup("""
.dcdask{font:14px/1.45 system-ui,-apple-system,"Segoe UI",Roboto,sans-serif;overflow-wrap:anywhere}
.dcdask .soft{opacity:.7;font-weight:400}
.dcdask .bad{color:#d0421b}
.dcdask .scroll{overflow:auto;max-width:100%;max-height:34em}
.dcdask .beside{display:flex;flex-wrap:wrap;gap:12px 36px;align-items:flex-start}
.dcdask .scroll table{border-collapse:collapse;margin:0;font-size:13px;table-layout:auto;overflow-wrap:normal}
.dcdask .scroll table tr{background:none}
.dcdask .scroll table :is(th,td){padding:3px 16px 3px 0;text-align:left;vertical-align:top;max-width:none;
border-bottom:1px solid #8883}
.dcdask .scroll table th{font-weight:600;border-color:#8889;vertical-align:bottom}
.dcdask .scroll table .n{text-align:right;font-variant-numeric:tabular-nums}
.dcdask .scroll table td.n{white-space:nowrap}
.dcdask dl{display:grid;grid-template-columns:fit-content(14em) 1fr;gap:3px 16px;margin:0}
.dcdask dl :is(dt,dd){float:none;width:auto;margin:0;padding:0;font-weight:400}
.dcdask dt{opacity:.7}
.dcdask pre{margin:6px 0 0;padding:10px 12px;background:#8881;font-size:12.5px;overflow:auto}
.dcdask summary{cursor:pointer}
.dcdask .bar{display:inline-block;width:90px;height:8px;border-radius:4px;background:#8883;overflow:hidden}
.dcdask .bar span{display:block;height:100%;background:#3f90da}
.dcdask.card{box-sizing:border-box;width:fit-content;min-width:min(100%,32em);max-width:100%;margin-bottom:6px;
padding:12px 16px;border:1px solid #8884;border-radius:8px}
.dcdask.card>*+*{margin-top:10px}
.dcdask.card>.bar{display:block;width:100%}
.dcdask.card svg{max-width:100%;height:auto;background:#fff}
""")


class Figures(str):
    """A number already written out, which a table sets flush right."""


def tag(element: str, /, *children: object, **attributes: object) -> Markup:
    """An element. Children that are None are left out; `class_` gives `class`."""
    pairs = (Markup(' {}="{}"').format(key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items())
    inside = Markup().join(child for child in children if child is not None)  # type: ignore[misc]
    return Markup("<{0}{1}>{2}</{0}>").format(element, Markup().join(pairs), inside)


def soft(text: object) -> Markup:
    return tag("span", text, class_="soft")


def number(value: object) -> Figures:
    """Counts in full, and other numbers to four digits."""
    if isinstance(value, Integral) or (isinstance(value, Real) and 1e3 <= abs(float(value)) < 1e9):
        return Figures(f"{round(value):,}")
    return Figures(f"{value:.4g}")


def percent(share: float) -> Figures:
    """Never 0% for a few, nor 100% for most."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return Figures("<0.1%" if share < 0.5 else ">99.9%")
    return Figures(f"{share:.1%}".replace(".0%", "%"))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def bar(share: float) -> Markup:
    return tag("span", tag("span", style=f"width:{share:.1%}"), class_="bar")


def table(header: Sequence[object], lines: Sequence[Sequence[object]], most: int = 50) -> Markup:
    """The first `most` lines, and a note of the others."""
    cells = [[number(cell) if isinstance(cell, Real) else cell for cell in line] for line in lines[:most]]
    sides = [
        {"class_": "n"} if any(isinstance(line[at], Figures) for line in cells) else {} for at in range(len(header))
    ]

    def row(element: str, line: Iterable[object]) -> Markup:
        return tag("tr", *(tag(element, cell, **side) for cell, side in zip(line, sides, strict=True)))

    body = tag("table", tag("thead", row("th", header)), tag("tbody", *(row("td", line) for line in cells)))
    rest = soft(f"and {len(lines) - most:,} more") if len(lines) > most else None
    return tag("div", body, rest, class_="scroll")


def facts(values: Mapping[str, object]) -> Markup:
    """Names with their values. Empty ones are left out."""
    return tag("dl", *(tag("dt", name) + tag("dd", value) for name, value in values.items() if value not in (None, "")))


def beside(*blocks: object) -> Markup:
    return tag("div", *blocks, class_="beside")


def folded(summary: str, *content: object) -> Markup:
    return tag("details", tag("summary", summary), *content)


def card(title: str, subtitle: str, *content: object) -> str:
    """A notebook display. The classes keep MathJax from reading a name with dollar signs as a formula."""
    head = tag("div", tag("b", title), " ", soft(subtitle))
    return str(tag("style", STYLE) + tag("div", head, *content, class_="dcdask card tex2jax_ignore mathjax_ignore"))
