"""What `dcdask import` writes and refuses. test_weaver_results.py compares the results with weaver's."""

import ast
import contextlib
import json
import random

import numpy as np
import pytest
from helpers import command, convert

import dcdask
from dcdask.errors import DcdaskError, PipelineError
from dcdask.expressions.evaluate import check_calls
from dcdask.expressions.registry import REGISTERED
from dcdask.migration import array_calls
from dcdask.migration.array_code import Translator

CONFIG = """\
selection: (jet_pt > 25) & (np.abs(jet_eta) < 2)
new_variables:
   part_mask: ak.ones_like(part_px)
   part_pt: np.hypot(part_px, part_py)
preprocess: {method: manual}
inputs:
   pf:
      length: 4
      pad_mode: wrap
      vars: [[part_pt, 5, 0.1], [part_px, null]]
   pf_mask:
      length: 4
      vars: [[part_mask, null]]
labels: {type: simple, value: [is_q, is_c, is_b]}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "weaver.yaml").write_text(CONFIG)
    return tmp_path / "weaver.yaml"


def test_the_written_pipeline_converts_with_weavers_names_and_shapes(config, particle_files, tmp_path):
    done = command("import", config, "-o", tmp_path / "p.yaml")
    assert done.status == 0
    assert dcdask.load_pipeline(tmp_path / "p.yaml") == dcdask.import_config(config).pipeline
    dc = convert(tmp_path / "p.yaml", particle_files[0], tmp_path / "s.zarr")
    batch, raw = dc.to_numpy(), dc.to_awkward("part_px")["part_px"].to_list()
    assert (batch["pf"].shape[1:], batch["pf_mask"].shape[1:], batch["pf_mask"].dtype) == ((2, 4), (1, 4), "f4")
    np.testing.assert_array_equal(batch["pf"][:, 1], [((row or [0]) * 4)[:4] for row in raw])
    np.testing.assert_array_equal(batch["pf_mask"][:, 0], [[at < len(row) for at in range(4)] for row in raw])
    assert list(dc.ledger)[1:3] == ["jet_pt > 25", "abs(jet_eta) < 2"]


def test_differences_are_named_where_they_apply(config, tmp_path):
    assert "data_fraction" not in command("import", config).out
    config.write_text(CONFIG.replace("manual", "auto") + "bucketing: {var: n, bins: 4}")
    done = command("import", config, "-o", tmp_path / "p.yaml")
    for text in (done.out, (tmp_path / "p.yaml").read_text(), command("import", config, "--json").out):
        assert ("data_fraction: 0.1" in text, "bucketing" in text) == (True, True)


def test_all_that_cannot_be_translated_is_listed_and_nothing_is_written(config, tmp_path):
    bad = {
        "shuffled": "_batch_permute_indices(part_px)",
        "overall": "ak.sum(part_px)",
        "first_row": "jet_pt[0]",
        "noise": "np.random.rand(len(jet_pt))",
        "dropout": "jet_pt * aux_training_",
        "code": f"__import__('os').mkdir('{tmp_path}/made')",
        "unfinished": "np.log(",
        "growing": "ak.sort(" * 40 + "part_px" + ")" * 40,
        "deep": "-" * 2500 + "jet_pt",
    }
    lines = "".join(f"   {name}: {json.dumps(code)}\n" for name, code in bad.items())
    config.write_text(CONFIG.replace("new_variables:\n", "new_variables:\n" + lines).replace("> 25)", "> 25 & x < 2)"))
    done = command("import", config, "-o", tmp_path / "p.yaml")
    assert done.status == 2
    assert [name for name in bad if f"new_variables.{name}:" not in done.err] == []
    assert ("_batch_permute_indices" in done.err, "selection:" in done.err) == (True, True)
    assert [path.name for path in tmp_path.iterdir()] == ["weaver.yaml"]


def test_a_registered_function_stands_in_for_one_without_a_counterpart(config, tmp_path, request):
    request.addfinalizer(lambda: REGISTERED.pop("smear"))
    config.write_text(CONFIG.replace("np.hypot", "smear"))
    (tmp_path / "mine.py").write_text("import dcdask\ndcdask.register(lambda x, y: x + y, name='smear')")
    assert "part_pt: smear(part_px, part_py)" in command("import", config, "--functions", tmp_path / "mine.py").out


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("pad_mode: wrap", "pad_mod: wrap", "line 9.*Did you mean 'pad_mode'"),
        ("[part_pt, 5, 0.1]", "[part_pt, 5, 0.1, 1, 2, 3, 4]", "line 10.*a variable is"),
        ("preprocess: {method: manual}", "weights: {reweight_method: ref}", "weights.reweight_vars"),
        (CONFIG, "", "mapping"),
        (CONFIG, "inputs: {jet: {columns: [pt]}}", "unknown key 'columns'"),
    ],
    ids=["key", "variable", "weights", "empty", "pipeline"],
)
def test_a_wrong_config_is_refused_with_its_place(config, old, new, words):
    config.write_text(CONFIG.replace(old, new))
    with pytest.raises(PipelineError, match=words):
        dcdask.import_config(config)


def test_a_config_saved_on_windows_is_the_same(config):
    expected = dcdask.import_config(config)
    config.write_bytes(CONFIG.replace("\n", "\r\n").encode("utf-8-sig"))
    assert dcdask.import_config(config) == expected


def test_no_file_is_replaced_unasked_and_the_config_never(config, tmp_path):
    (output := tmp_path / "p.yaml").write_text("edited")
    assert (command("import", config, "-o", output).status, output.read_text()) == (2, "edited")
    assert (command("import", config, "-o", config, "--force").status, config.read_text()) == (2, CONFIG)
    assert (
        command("import", config, "-o", output, "--force").status == command("import", config, "-o", output).status == 0
    )


def test_each_known_call_gives_a_valid_expression():
    for name, call in array_calls.CALLS.items():
        needed = [each for each in call.parameters.split(", ") if "=" not in each]
        arguments = ["[a, b]" if each in ("arrays", "test_elements") else each for each in needed]
        text = Translator().text(f"np.{name}({', '.join(arguments + ['axis=1'] * ('axis' in call.parameters))})")
        check_calls(text)
        assert ast.parse(text)


def test_exclusive_or_with_a_number_is_not_taken_for_a_power():
    assert {Translator().text(code) for code in ("flags ^ 4", "np.bitwise_xor(flags, 4)")} == {"xor(flags, 4)"}


def test_a_mangled_config_gives_a_pipeline_or_a_message(config):
    rng, translated = random.Random(0), 0
    words = CONFIG.replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split(" ")
    others = [
        *words,
        "null",
        "[]",
        "{}",
        "auto",
        ".nan",
        "-1",
        "[:, 0]",
        ".pt",
        "*x",
        "pi",
        "_pad",
        "~",
        "axis=1",
        "custom",
    ]
    for _ in range(150):
        mangled = words.copy()
        mangled[rng.choice([at for at, word in enumerate(words) if word.strip() == word != ""])] = rng.choice(others)
        config.write_text(" ".join(mangled))
        with contextlib.suppress(DcdaskError):
            translated += bool(dcdask.import_config(config).pipeline)
    assert 0 < translated < 150


@pytest.mark.parametrize(("other", "mode"), [("sv_mass", "constant"), ("sv_mass", "wrap"), ("jet_pt", "constant")])
def test_an_input_of_unequal_lists_is_announced_and_refused(tmp_path, particle_files, other, mode):
    text = f"inputs: {{pf: {{length: 4, pad_mode: {mode}, vars: [part_px, {other}]}}}}"
    (tmp_path / "weaver.yaml").write_text(text)
    imported = dcdask.import_config(tmp_path / "weaver.yaml", tmp_path / "pipeline.yaml")
    assert any("lists of equal lengths" in note for note in imported.differences)
    for call in (["check"], ["convert", "--workers", "0", "-o", tmp_path / "s"]):
        result = command(*call, tmp_path / "pipeline.yaml", *particle_files)
        assert result.status == 1
        assert all(name in result.out + result.err for name in ("part_px", other, "unequal lengths"))
