"""The page, the command that writes it, and what a browser makes of it."""

import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import pytest
from helpers import command, convert

import dcdask
from dcdask.report.survey import surveys


class Page(HTMLParser):
    """The elements of some HTML, and the texts within each kind."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append((self.elements[-1][0] if self.elements else None, text))

    def within(self, tag):
        return [text for own, text in self.texts if own == tag]


def assert_inert(html, *names):
    page = Page(html)
    assert not {"script", "img", "i", "u"} & {tag for tag, _ in page.elements}
    assert not [key for _, attributes in page.elements for key in attributes if key.startswith("on")]
    for name in names:
        assert any(name in text for _, text in page.texts), name


def test_the_page_has_its_sections_and_a_plot_for_each_column(clean):
    page = Page(clean.report().html)
    sections = "Needs attention, Ledger, Classes and splits, Inputs, List lengths, Weights, Files, Provenance"
    assert page.within("h2") == sections.split(", ")
    plots = [attributes["aria-label"] for tag, attributes in page.elements if tag == "svg"]
    columns = ["jet.pt", "jet.eta", "part.part_pt", "part.part_eta", "length of part"]
    spectra = ["pt, before", "pt, after", "eta, before", "eta, after"]
    assert plots == [
        *(f"Histogram of {name}" for name in columns),
        *spectra,
        *(f"Keep probability of {c}" for c in "abc"),
    ]
    assert f"{clean.splits['train']:,}" in page.within("td")
    links = [value for _, own in page.elements for key, value in own.items() if key.endswith(("href", "src"))]
    ids = [own["id"] for _, own in page.elements if "id" in own]
    assert len(ids) == len(set(ids))
    assert [link for link in links if not link.startswith("data:") and link[1:] not in ids] == []


def test_markup_stays_text_in_the_page(marked, markup):
    report = marked.report(compare="val")
    assert {finding.kind for finding in report.findings} == {"constant", "odd file"}
    assert_inert(report.html, *markup.values(), "<u>jet")
    in_plots = [text.strip("\N{ZERO WIDTH SPACE}") for text in Page(report.html).within("text")]
    assert {markup["class"], markup["column"], "喷注"} <= set(in_plots)
    ((tag, frame),) = Page(report._repr_html_()).elements
    assert (tag, frame["sandbox"]) == ("iframe", "")
    assert_inert(frame["srcdoc"], *markup.values())


def test_markup_stays_text_in_notebook_displays(marked, markup, tmp_path):
    plan = dcdask.plan(marked.pipeline, list(marked.files.path), tmp_path / "<i>.zarr")
    assert_inert(plan._repr_html_(), markup["file"], "<i>.zarr")
    assert_inert(marked.show(9)._repr_html_(), *markup.values())
    for shown in marked, marked.pipeline, marked.weighter:
        assert_inert(shown._repr_html_(), markup["class"], markup["column"])


def test_the_users_matplotlib_settings_neither_matter_nor_change(clean):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        html = clean.filter("id < 50").report().html
        assert matplotlib.rcParams["font.size"] == 30
    assert "30px" not in "".join(re.findall("<svg.*?</svg>", html))


def test_beyond_its_limit_of_plots_it_draws_those_with_findings(make, monkeypatch):
    monkeypatch.setattr("dcdask.report.figures.MOST_PLOTS", 2)
    html = make(define={"x": "pt * 0"}, inputs={"jet": ["pt", "eta", "x"]}, weights=None).report().html
    assert re.findall('aria-label="Histogram of (.*?)"', html) == ["jet.pt", "jet.x"]
    assert "Checked but not drawn: eta." in html


def test_the_command_writes_the_page_and_prints_the_findings(marked, tmp_path):
    done = command("report", marked.store, "-o", tmp_path / "a.html", "--split", "val", "--filter", "pt > 25", "--json")
    assert done.status == 0
    assert [finding["kind"] for finding in json.loads(done.out)["findings"]] == ["odd file", "constant"]
    page = Page((tmp_path / "a.html").read_text())
    assert page.within("h1") == ["jets.zarr@1 val"]
    assert f"{len(marked['val'].filter('pt > 25')):,}" in page.within("b")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-o", "data.root"], 2, "one HTML file"),
        (["-o", "absent/a.html"], 2, "no folder absent"),
        (["-o", "a.html", "--split", "vall"], 2, "Did you mean 'val'"),
        (["-o", "a.html", "--filter", "pt < 0"], 2, "has no rows"),
        (["-o", "a.html", "--compare", "@7"], 2, "has no version 7"),
        (["-o", "a.html", "--compare", "vall"], 2, "Did you mean 'val'"),
        (["-o", "a.html", "--compare", "absent/b.zarr"], 1, "no dcdask store"),
    ],
)
def test_a_wrong_call_is_explained_and_writes_nothing(clean, tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.root").write_text("precious")
    done = command("report", clean.store, *arguments)
    assert (done.status, message in done.err) == (status, True), done.err
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"data.root": "precious"}


def test_the_command_compares_the_same_choice_of_rows_on_both_sides(clean, tmp_path):
    choice = ["--filter", "pt > 50", "--split", "train", "--compare", "@1", "--json"]
    done = command("report", clean.store, "-o", tmp_path / "a.html", *choice)
    assert [each for each in json.loads(done.out)["findings"] if each["kind"] == "changed"] == []
    assert "Compared with the other jets.zarr@1 train" in (tmp_path / "a.html").read_text()


def compared(report):
    return re.findall('aria-label="Comparison of (.*?)"', report.html)


def test_the_most_changed_columns_come_first(clean, make):
    other = make(lambda own, _: {"part_eta": own["part_eta"] + 0.6, "pt": own["pt"] * 1.25}, seed=1, weights=None)
    report = other.report(compare=clean.store)
    assert compared(report)[:2] == ["part.part_eta", "jet.pt"]
    assert [(each.kind, each.subject) for each in report.findings] == [
        ("changed", "part.part_eta"),
        ("changed", "jet.pt"),
    ]


def test_the_distance_is_kolmogorovs(clean):
    from scipy.stats import ks_2samp

    from dcdask.report.comparison import changes

    sides = clean.filter("label == 0 and pt > 40"), clean.filter("label == 0")
    first = changes(*surveys(*(("", dc.view) for dc in sides)))[0]
    binned = [first.edges.searchsorted(dc.metadata().pt, "right") for dc in sides]
    assert first.distance == pytest.approx(ks_2samp(*binned).statistic)


def test_a_change_in_one_class_is_shown_in_that_class(clean, make):
    other = make(lambda own, _: {"eta": own["eta"] + 1.5 * (own["kind"] == 1)}, weights=None)
    assert compared(other.report(compare=clean))[0] == "jet.eta in b"


def test_a_split_is_compared_with_the_other_rows_and_is_alike(clean):
    report = clean.report(compare="val")
    assert (report.title, report.findings) == ("jets.zarr@1 train", [])
    assert "Compared with jets.zarr@1 val" in report.html


def test_data_without_truth_is_compared_with_all_classes(clean, tmp_path):
    data = convert(clean, list(clean.files.path), tmp_path / "data.zarr", no_truth=True)
    for report in clean.report(compare=data), data.report(compare=clean):
        assert (len(compared(report)), report.findings) == (5, [])


def test_a_version_with_other_columns_and_classes_is_compared_in_what_they_share(make):
    first = make(weights=None)
    pipeline = first.pipeline.changed(inputs={"jet": ["pt", "kind"]}, labels={"classes": {"z": "pt > 0"}})
    report = convert(pipeline, list(first.files.path), first.store).report(compare=1)
    assert compared(report) == ["jet.pt"]
    assert "Only in jets.zarr@2: jet.kind." in report.html


@pytest.mark.slow
def test_a_cluster_gives_the_same_page_without_this_process_reading(clean, client, monkeypatch, tmp_path):
    def steady(report):
        return re.sub(r"\b[mp][0-9a-f]{10}\b|image[0-9a-f]{10}|<dt>this report.*?</dd>", "", report.html)

    expected = steady(clean.report())
    monkeypatch.setattr("dcdask.store.storage.Folder.read", None)
    assert steady(dcdask.open(clean.store, client=client).report()) == expected
    done = command("report", clean.store, "-o", tmp_path / "a.html", "--scheduler", client.scheduler.address)
    assert done.out.startswith("jets.zarr@1: 0 findings"), done.err


@pytest.mark.slow
def test_the_page_of_200_columns_and_10000_files_is_under_10_mb(make):
    names = {f"x{number}": f"sin(id * {number + 1.1}) * pt" for number in range(200)}
    own = {"define": names, "inputs": {"jet": list(names)}, "labels": {"column": "kind"}, "weights": None}
    dc = make(lambda own, _: {"kind": own["id"] % 10}, files=2, rows=3000, **own)
    files = [
        replace(dc.view.files[0], path=f"/eos/{number:0120d}.root", identity=str(number)) for number in range(9998)
    ]
    many = dc._of(replace(dc.view, files=[*dc.view.files, *files]))
    html = many.report(compare=dc).html
    assert html.count("Histogram of") == 200
    assert len(html.encode()) < 10e6


@pytest.mark.slow
@pytest.mark.parametrize("width", [1400, 360])
def test_a_browser_shows_it_with_no_request_error_or_overflow(browser, marked, markup, tmp_path, width):
    marked.report(tmp_path / "report.html", compare="val")
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: events.append(request.url))
    for kind in "console", "pageerror", "dialog":
        page.on(kind, events.append)
    page.goto((tmp_path / "report.html").as_uri(), wait_until="networkidle")
    assert events == [(tmp_path / "report.html").as_uri()]
    assert all(name in page.inner_text("body") for name in markup.values())
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert min(plot.bounding_box()["width"] for plot in page.locator("svg").all()) > 270
    page.get_by_role("link", name=f"<u>jet.{markup['column']}").click()
    assert page.locator("figure:target figcaption b").inner_text() == markup["column"]


@pytest.mark.slow
def test_links_in_a_notebooks_frame_stay_within_it(browser, marked, markup, tmp_path):
    (tmp_path / "notebook.html").write_text(marked.report()._repr_html_(), encoding="utf-8-sig")
    page = browser.new_page()
    page.goto((tmp_path / "notebook.html").as_uri())
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="Provenance").click()
    assert frame.locator("section:target h2").inner_text() == "Provenance"
