"""Pipeline files: what is refused, with its line, and the limits."""

import random

import numpy as np
import pandas as pd
import pytest

import dcdask
from dcdask.pipeline import shipped


def load(tmp_path, text, *changes):
    (tmp_path / "p.yaml").write_text(text, newline="")
    return dcdask.load_pipeline(tmp_path / "p.yaml", changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("inputs:\n  jet:\n    columns: [a]\n    lenght: 3\n", "p.yaml, line 4.*'lenght'.*Did you mean 'length'"),
        ("inputs: {x: a}\nLabels: {}\n", "line 2.*Did you mean 'labels'"),
        ("inputs:\n  x: a\n  x: b\n", 'line 3.*duplicate key "x"'),
        ("select: a > 1\n", "'inputs' is required"),
        ("", "mapping"),
        ("%YAML 1.5\n---\ninputs: {x: a}\n", "is not YAML"),
        ('inputs: {x: "\\ud800"}\n', "is not YAML"),
        ("inputs:\n  x:\xa0a\n", r"line 1.*x:\\xa0a.*spaces"),
        ("inputs:\n\tx: a\n", "line 2.*Indent with spaces"),
        ("inputs: {x: a}\ntargets:\n  x: b\n", "line 3.*batch key 'x'"),
        ("inputs:\n  x: {columns: a, length: 2}\n  x_mask: b\n", "line 3.*batch key 'x_mask'"),
        ("inputs: {label: a}\nlabels: {column: b}\n", "batch key 'label'"),
        ("inputs: {x: a}\nselect:\n  - a > 1\n  - a >\n", "line 4"),
        ("inputs: {x: a}\ndefine: {a: b + 1, b: a}\n", "define"),
        ("inputs: {x: a}\nsplits: {by: a, fractions: {train: 0.5, test: 0.4}}\n", "add up to 0.9"),
        ("inputs: {x: a}\nsplits: {fractions: {train: 1}}\n", "'by' is required"),
        ("inputs: {x: a}\nselect: __import__('os').system('true')\n", "line 2"),
        ("inputs: {x: a}\nselect: ! isB\n", "line 2.*write `not`"),
        ("inputs: {x: a}\nlabels:\n  classes:\n    b: isB\n    other: !isB\n", "line 5.*write `not`"),
        ("inputs: {x: a}\nselect: [abs(eta) < 2,4]\n", "line 2.*write 2.4"),
        ("inputs: {x: a}\ndefine: {b: max(a, 0)}\n", "line 2.*quote an expression that holds a comma"),
        ("inputs:\n  x:\n    columns: a\n    dtype:\n", "line 4.*not a number type"),
        ("inputs: {x: {columns: a, layout: first}}\n", "inputs.x.layout: 'first' should be 'channels_last'"),
        ("inputs: !!python/object/apply:os.getcwd []\n", "line 1.*tag"),
        ("!!set inputs: a\n", r"^\S+p.yaml, line 1: YAML takes"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(dcdask.PipelineError, match=message):
        load(tmp_path, text)


def test_aliases_that_expand_without_end_and_deep_nesting_are_refused(tmp_path):
    doubling = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(40))
    for text in doubling, "a: &a [*a]", "a: " + "[" * 5000 + "]" * 5000:
        with pytest.raises(dcdask.PipelineError, match="Simplify"):
            load(tmp_path, text)


def test_set_changes_one_use_of_an_alias(tmp_path):
    pipeline = load(tmp_path, "inputs:\n  a: &a {columns: x, length: 3}\n  b: *a\n", "inputs.b.length=5")
    assert [spec.length for spec in pipeline.inputs.values()] == [3, 5]


def test_set_reaches_into_short_forms_and_removes_entries(tmp_path):
    text = "inputs:\n  jet: [a, b]\n  sv: c\ntargets: {y: d}\n"
    pipeline = load(tmp_path, text, "inputs.jet.normalize=robust", "targets.y.pad=-1", "inputs.sv=null")
    assert pipeline.to_dict() == {
        "inputs": {"jet": {"normalize": "robust", "columns": [{"name": "a"}, {"name": "b"}]}},
        "targets": {"y": {"value": "d", "pad": -1}},
    }


def test_an_unquoted_date_is_text(tmp_path):
    pipeline = load(tmp_path, "inputs: {x: a}\nsplits: {by: day, values: {test: [2016-04-07]}}")
    assert pipeline.splits.values == {"test": ["2016-04-07"]}


def test_numpys_integers_keep_every_digit():
    events = np.array([2**60 + 1, 2**60 + 3])
    splits = {"by": "event", "values": {"test": events, "val": pd.Series(events + 1)}}
    source = {"defaults": {"event": events[0]}}
    pipeline = dcdask.Pipeline(source=source, inputs={"x": pd.Index(["a", "b"])}, splits=splits).to_dict()
    assert pipeline["splits"]["values"] == {"test": events.tolist(), "val": (events + 1).tolist()}
    assert pipeline["source"]["defaults"] == {"event": {"value": 2**60 + 1}}


@pytest.mark.parametrize(("head", "message"), [(b"root\0\0\xf3", "cannot be the pipeline"), (b"a,b\n", "larger than")])
def test_a_huge_data_file_in_place_of_the_pipeline_is_not_read(tmp_path, head, message):
    with open(tmp_path / "data", "wb") as file:
        file.write(head)
        file.truncate(2**40)
    with pytest.raises(dcdask.UsageError, match=message):
        dcdask.load_pipeline(tmp_path / "data")


def test_any_name_survives_to_yaml(tmp_path):
    rng = random.Random(0)
    scraps = [*":-[]{}&*!|>'\"#?%@,\n\t é=~", "<<", "null", "1e3", "007", "true", "no", ".inf", "2001-01-01", "a"]
    names = sorted({name for _ in range(300) if (name := "".join(rng.choices(scraps, k=rng.randint(1, 3)))).strip()})
    inputs = {name: [name, {"name": name, "pad": 1}] for name in names}
    pipeline = dcdask.Pipeline(inputs=inputs, labels={"classes": names[:4]}, targets={}, metadata=names)
    assert load(tmp_path, pipeline.to_yaml()) == pipeline


def test_a_file_saved_on_windows_is_the_same_pipeline(tmp_path):
    text = shipped()["deepntuple"].read_text()
    assert load(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) == dcdask.load_pipeline("deepntuple")


def test_a_mangled_file_gives_a_pipeline_or_a_message(tmp_path):
    rng, text, refused = random.Random(0), shipped()["nanoaod"].read_text(), 0
    scraps = [*":-[]{}&*!|>'\"#?%@`,\n\t\0", "<<: ", "? ", "null", ".inf", "2001-01-01", "!!set ", "!!binary ", "0x"]
    for _ in range(150):
        at = rng.randrange(len(text))
        try:
            load(tmp_path, text[:at] + rng.choice(scraps) + text[at + rng.randrange(12) :]).to_dict()
        except dcdask.PipelineError:
            refused += 1
    assert 30 < refused < 150
