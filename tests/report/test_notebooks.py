"""Displays, live progress and the shipped notebooks, in a real kernel."""

import json
import os
import re
import threading
import time
from urllib.request import ProxyHandler, build_opener

import nbformat
import psutil
import pytest
from helpers import CHECKOUT, PIPELINE, assert_same_batch, convert, jet_files, process
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

import dcdask
from dcdask.conversion.progress import Progress

NOTEBOOKS = sorted(CHECKOUT.glob("notebooks/*.ipynb"))

# `gate` holds up the rows from 30 on for as long as the file `closed` exists.
GATE = """
import dcdask

@dcdask.register
def gate(ids):
    import os, time
    while len(ids) and ids[0] >= 30 and os.path.exists("closed"):
        time.sleep(0.05)
    return ids >= 0
"""
GATED = PIPELINE | {"select": "gate(id)"}


def test_show_gives_the_first_rows_as_stored(clean):
    rows, text = clean["val"].to_awkward(), repr(clean["val"].show(2))
    for row, lines in zip(rows[:2], text.split("Row ")[1:], strict=True):
        assert f"{clean.classes[row.label]} (val, entry {row.source_entry} of {row.source_file})" in lines
        assert f"jet: pt = {row.pt:.4g}\n" in lines
        assert f"part: part_pt = [{' '.join(f'{pt:.4g}' for pt in row.part_pt)}]\n" in lines


def test_displays_read_no_row_and_take_a_view_without_any(clean, monkeypatch):
    empty = clean.filter("pt < 0")
    assert "No rows" in empty.show()._repr_html_()
    monkeypatch.setattr("dcdask.store.groups.tables", None)
    assert ": 0 rows" in empty._repr_html_()
    assert "jets.zarr@1: 2,400 rows" in clean._repr_html_()
    assert f"{clean.weighter.counts['a'].sum():,.0f}" in clean.weighter._repr_html_()


def test_progress_tells_the_rate_of_new_rows_and_the_time_left():
    done = {"files_done": 60, "files_reused": 50, "rows": 6000, "rows_reused": 5000, "failed": 1}
    progress = Progress("converting", files=100, started=1000, **done)
    assert progress.line(ended=1100) == "60/100 files (49 reused), 6,000 rows, 10 rows/s, 1 failed, in 1:40"
    progress.started = time.time() - 9000
    assert re.search(r"10:0\d:\d\d left$", progress.line())


def test_what_a_lease_holds_stays_text():
    html = "".join(Progress(failures=["<script>.root"], dashboard="javascript:alert(1)").html())
    assert "&lt;script&gt;.root" in html
    assert "href" not in html


def test_watching_a_finished_store_returns_at_once(clean, capsys):
    assert dcdask.watch(clean.store)["state"] == "done"
    assert capsys.readouterr().out == f"Done: {clean.store}, at version 1\n"


def test_watch_waits_for_a_store_only_when_told_to(tmp_path):
    with pytest.raises(dcdask.StoreError, match="no dcdask store"):
        dcdask.watch(tmp_path / "jets.zarr")
    later = threading.Timer(0.2, convert, [PIPELINE, jet_files(tmp_path, [10]), tmp_path / "jets.zarr"])
    later.start()
    assert dcdask.watch(tmp_path / "jets.zarr", every=0.05, wait=500)["version"] == 1
    later.join()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_are_kept_without_outputs(path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells)


def executed(name, folder):
    """The outputs of a shipped notebook: its HTML, its printed text, and its number of pictures."""
    notebook = nbformat.read(CHECKOUT / "notebooks" / name, 4)
    NotebookClient(notebook, resources={"metadata": {"path": str(folder)}}).execute(env=environment())
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    data = [output.data for output in outputs if "data" in output]
    html, text = "".join(each.get("text/html", "") for each in data), "".join(each.get("text", "") for each in outputs)
    return html, text, sum("image/png" in each for each in data)


def environment():
    return {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}


@pytest.mark.slow
def test_the_tagger_notebook_trains_a_tagger(tmp_path):
    html, text, pictures = executed("tagger.ipynb", tmp_path)
    for title in "Pipeline", "Plan", "Converted", "DataCollection", "Weighter":
        assert f"<b>{title}</b>" in html
    assert pictures == 3
    assert float(re.search(r"accuracy (\S+)", text)[1]) > 0.7


@pytest.mark.slow
def test_the_cluster_notebook_follows_a_second_version(tmp_path):
    html, text, _ = executed("cluster.ipynb", tmp_path)
    assert re.search("<b>Done</b>.*?at version 2", html)
    assert f"{len(dcdask.open(tmp_path / 'dcdask-demo' / 'cluster.zarr')['train']):,} rows" in text


class Kernel:
    def __init__(self, folder):
        self.manager, self.client = start_new_kernel(cwd=str(folder), startup_timeout=300)

    def run(self, code, on_display=lambda html: None):
        """Gives the name of the cell's error, if any, and each state of its displays."""
        shown = []

        def take(message):
            if html := message["content"].get("data", {}).get("text/html"):
                shown.append(html)
                on_display(html)

        return self.client.execute_interactive(code, output_hook=take, timeout=300)["content"].get("ename"), shown

    def workers(self):
        children = psutil.Process(self.manager.provisioner.pid).children(recursive=True)
        return [each for each in children if each.status() != "zombie" and "spawn_main" in " ".join(each.cmdline())]


@pytest.fixture
def kernel(tmp_path):
    started = Kernel(tmp_path)
    yield started
    started.client.stop_channels()
    started.manager.shutdown_kernel(now=True)


def once_shown(text, action):
    """A display hook that acts the first time that `text` appears."""
    todo = [action]
    return lambda html: todo.pop()(html) if todo and text in html else None


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_interrupting_a_cell_stops_the_conversion_and_running_it_again_resumes(kernel, tmp_path, workers):
    files = jet_files(tmp_path / "in", [10] * 6)
    (tmp_path / "closed").touch()
    cell = f"{GATE}\ndc = dcdask.convert({GATED}, 'in', 'jets.zarr', workers={workers})"

    def interrupt(html):
        assert "rows/s" in html
        assert " left" in html
        if workers:
            assert re.search(r"convert_file-\w+", dashboard_tasks(re.search('href="(.*?)/status"', html)[1]))
        kernel.manager.interrupt_kernel()

    error, shown = kernel.run(cell, once_shown("3/6 files", interrupt))
    assert error == "KeyboardInterrupt"
    assert "<b>Interrupted</b>" in shown[-1]
    assert kernel.workers() == []
    assert dcdask.status(tmp_path / "jets.zarr")["state"] != "running"
    assert dcdask.status(tmp_path / "jets.zarr")["version"] is None

    (tmp_path / "closed").unlink()
    error, shown = kernel.run(f"{cell}\nassert (dc.run.tasks_reused, dc.run.tasks_run) == (3, 3)")
    assert error is None
    assert re.search(r"<b>Converted</b>.*6/6 files \(3 reused\)", shown[-1])
    unbroken = convert(PIPELINE, files, tmp_path / "unbroken.zarr")
    assert_same_batch(dcdask.open(tmp_path / "jets.zarr").to_numpy(), unbroken.to_numpy())


def dashboard_tasks(address):
    """The page of the one worker of a dashboard that the test started."""
    assert address.startswith("http://127.0.0.1:")
    fetch = build_opener(ProxyHandler({})).open
    assert b"Bokeh" in fetch(f"{address}/status").read()
    worker = re.search(r'href="\.\./(worker/.*?)"', fetch(f"{address}/info/main/workers.html").read().decode())[1]
    return fetch(f"{address}/info/{worker}").read().decode()


@pytest.mark.slow
def test_watch_follows_another_process_and_interrupting_it_leaves_that_running(kernel, tmp_path):
    jet_files(tmp_path / "in", [10] * 6)
    (tmp_path / "in" / "a<i>.root").write_text("no ROOT file")
    (tmp_path / "closed").touch()
    (tmp_path / "gate.py").write_text(GATE)
    (tmp_path / "p.yaml").write_text(json.dumps(GATED))
    options = ["--functions", "gate.py", "--workers", 0, "--skip-bad"]
    cell = "import dcdask\ndcdask.watch('jets.zarr', every=0.1, wait=200)"
    with process("convert", "p.yaml", "in", "-o", "jets.zarr", *options, cwd=tmp_path) as elsewhere:
        try:
            error, shown = kernel.run(cell, once_shown("4/7 files", lambda _: kernel.manager.interrupt_kernel()))
            assert (error, elsewhere.poll()) == (None, None)
            assert re.search("<b>Converting</b>.*30 rows.*1 failed.*a&lt;i&gt;.root", shown[-1], re.DOTALL)
            error, shown = kernel.run(cell, once_shown("Converting", lambda _: (tmp_path / "closed").unlink()))
        finally:
            (tmp_path / "closed").unlink(missing_ok=True)
    assert error is None
    assert re.search("<b>Done</b>.*at version 1", shown[-1])
