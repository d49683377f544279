import itertools
import shutil

import matplotlib
import pytest
from helpers import PIPELINE, convert, jets, write_root

matplotlib.use("agg")

# No list is cut, and no bin is empty.
CLEAN = PIPELINE | {
    "inputs": PIPELINE["inputs"] | {"part": {"columns": ["part_pt", "part_eta"], "length": 6}},
    "weights": {"method": "flat", "bins": {"pt": [20, 35, 60, 200], "eta": [-2, 0, 2]}},
    "splits": {"by": "id", "fractions": {"train": 0.7, "val": 0.3}},
}


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    """Gives a collection of files of `jets`. `change(columns, number)` gives columns to replace in a file."""

    def made(change=None, *, files=4, rows=600, kinds=(None,), seed=0, name="jets", options=None, **sections):
        folder, paths = tmp_path_factory.mktemp("report"), []
        for number, kind in zip(range(files), itertools.cycle(kinds)):
            columns = jets(rows, number * rows, kind, seed)
            columns |= (change and change(columns, number)) or {}
            paths.append(write_root(folder / f"{name}_{number}.root", columns))
        return convert(CLEAN | sections, paths, folder / "jets.zarr", **options or {})

    return made


@pytest.fixture(scope="session")
def clean(make):
    return make()


@pytest.fixture(scope="session")
def markup():
    """Names that would act in a page, a notebook or a Matplotlib label."""
    return {"column": "<img src=x onerror=alert(1)>", "class": "_<b>$\\x$&amp;", "file": "<script>\"'<i>"}


@pytest.fixture(scope="session")
def marked(make, markup):
    """A collection with that markup, in which the column is constant and the last file is odd."""
    column = markup["column"]
    return make(
        lambda own, number: {"eta": own["eta"] + 3 * (number == 3)},
        name=markup["file"],
        define={column: "pt * 0"},
        inputs={"<u>jet": [column, "eta"]},
        labels={"classes": {markup["class"]: "kind == 0", "喷注": "kind > 0"}},
        metadata=[column, "pt"],
        weights={"method": "flat", "bins": {f"`{column}`": [-1, 1], "pt": [20, 50, 200]}},
    )


@pytest.fixture(autouse=True)
def no_figure_left():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield started
        started.close()
