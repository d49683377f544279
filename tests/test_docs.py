"""The manual's examples run, and its links lead somewhere.

A page's `python` blocks run in order as one script, in a folder that holds what `dcdask demo` makes: jets_0.root
to jets_3.root, files.txt, pipeline.yaml and jets.zarr. `<!-- not run -->` before a block leaves it out;
`<!-- run -->` before a `sh` block takes that in.
"""

import os
import re
import subprocess
import sys

import pytest
from helpers import CHECKOUT, convert

from dcdask import sources
from dcdask.demo import write_files
from dcdask.sources.table import FORMATS, Format

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- (not run|run) -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    pieces = []
    for mark, language, code in BLOCK.findall(page.read_text()):
        if language == "python" and mark != "not run":
            pieces.append(code)
        elif language == "sh" and mark == "run":
            pieces.append(f"__import__('subprocess').run(['bash', '-ec', {code!r}], check=True)\n")
    return "".join(pieces)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    convert(tmp_path / "pipeline.yaml", write_files(tmp_path), tmp_path / "jets.zarr")
    (tmp_path / "page.py").write_text(script_of(page))
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", "MPLBACKEND": "agg"}
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_pages_that_the_code_names_exist():
    named = {
        name for file in CHECKOUT.glob("dcdask/**/*.py") for name in re.findall(r"docs/[\w-]+\.md", file.read_text())
    }
    assert named
    assert [name for name in named if not (CHECKOUT / name).exists()] == []


def test_the_format_on_the_architecture_page_converts(tmp_path, monkeypatch):
    blocks = BLOCK.findall((CHECKOUT / "docs" / "architecture.md").read_text())
    (tmp_path / "jsonl.py").write_text(next(code for _, _, code in blocks if "JsonLinesTable" in code))
    monkeypatch.setattr(sources, "__path__", [*sources.__path__, str(tmp_path)])
    monkeypatch.setitem(FORMATS, "jsonl", Format("jsonl:JsonLinesTable", (".jsonl",)))
    (tmp_path / "a.jsonl").write_text('{"x": [1, 3]}\n{"x": []}\n')
    dc = convert({"inputs": {"x": "x"}}, tmp_path / "a.jsonl", tmp_path / "store")
    assert dc.to_numpy()["x"].tolist() == [[[-1], [1]], [[0], [0]]]
