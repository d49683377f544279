import bz2
import gzip
import io
import itertools
import lzma
import random
import zipfile

import numpy as np
import pandas as pd
import pytest
from formats.samples import raw, write
from helpers import command, convert

from dcdask import DataError, DcdaskError, PipelineError
from dcdask.errors import DcdaskWarning
from dcdask.pipeline.source import Source
from dcdask.sources import sheets
from dcdask.sources.table import open_table, reading

CLEAN = "id,mass,kind\n1,1.5,cat\n2,-20.25,dog\n3,1234.5,cat\n"
EXPECTED = {"id": [1, 2, 3], "mass": [1.5, -20.25, 1234.5], "kind": ["cat", "dog", "cat"]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, names=None, step=None, **source):
    with open_table(str(path), Source(**source)) as table, reading():
        edges = [*range(0, table.entries, step or max(table.entries, 1)), table.entries]
        found = {name: [] for name in names or table.names}
        for start, stop in itertools.pairwise(edges):
            for name, values in found.items():
                values += table.read(name, start, stop).values.tolist()
        return found


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("cat", '"cat"').replace("1234.5", '"1,234.5"'),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "Masses\n\n" + CLEAN,
        "Masses, as measured\n" + CLEAN,
        "Masses,,\n,,\n" + CLEAN,
        "# made by a scale\n# in grams\n" + CLEAN,
        GERMAN,
        "sep=;\n" + GERMAN,
        "\ufeffMassen;;\r\n\r\n" + GERMAN.replace("1234", "1.234").replace("\n", "\r\n") + ";;\r\n",
        GERMAN.replace("1234", "1\N{NO-BREAK SPACE}234"),
    ],
)
def test_tables_as_people_save_them_give_the_clean_result(tmp_path, text):
    assert read(write(tmp_path / "my table.csv", text), EXPECTED) == EXPECTED


@pytest.mark.parametrize(("ending", "pack"), [("csv.gz", gzip), ("TSV.bz2", bz2), ("csv.xz", lzma)])
def test_compressed_tables_convert(tmp_path, ending, pack):
    path = write(tmp_path / "in" / f"t.{ending}", pack.compress(CLEAN.encode()))
    assert raw(path.parent, tmp_path / "s", list(EXPECTED)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\na,b\n1,2\n\n3\n5,6\n", "line 6 has 1 cell"),
        ("a,b\n1,2\n3,4,5\n5,6\n", "line 3 has 3 cell"),
        ("a,b,c\n1,2\n3,4\n", "line 2 has 2 cell"),
        ('c,a,b\n"x\ny",1,2\n,,\nz,3,four\nw,5,6\n', "line 5 has 'four' in the column 'b'"),
        ('a,b,c\n1,2,x\n3,4,"y\n5,6,z\n', "line 3 cannot be split"),
        ("a;b\n1;1,234\n2;2,500\n", "line 2 has '1,234'.*source.decimal"),
        ("a;b\n1;1.234\n2;2.500\n", "line 2 has '1.234'.*source.decimal"),
        ("a;b\n1;1,5\n2;2,5\n3;2.5\n", "line 4 has '2.5'"),
        ("c,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", "line 4, the last, starts with 'Total'"),
        ("1,2\n3,4\n", "line 1 holds numbers.*source.header"),
        ("a,b,b\n1,2,3\n", "both named 'b'"),
        ("\n\n", "no header and no rows"),
        ("a,b\n1,2\n".encode("utf-16"), "not utf-8 text.*source.encoding"),
        ("a,b,c\n1,2,é\n".encode("cp1252"), "not utf-8 text"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, text, message):
    with pytest.raises(DataError, match=f"bad.csv: .*{message}"):
        convert({"inputs": {"x": ["a", "b"]}}, write(tmp_path / "bad.csv", text), tmp_path / "s")


def test_a_zip_file_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    assert read(path) == EXPECTED
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("u.csv", CLEAN)
    with pytest.raises(DataError, match="holds 2 files"):
        read(path)


def test_keys_settle_what_a_file_leaves_open(tmp_path):
    path = write(tmp_path / "t.csv", "a;b\n007;1,234\n8é;2.500\n".encode("cp1252"))
    keys = {"encoding": "cp1252", "text": ["a"], "rename": {"b": "c"}}
    assert read(path, decimal=",", **keys) == {"a": ["007", "8é"], "c": [1.234, 2500]}
    assert read(path, decimal=".", **keys)["c"] == [1234, 2.5]
    assert read(write(path, "1 2\n3 4\n"), delimiter=" ", header=["x", "y"]) == {"x": [1, 3], "y": [2, 4]}


def test_dates_and_addresses_are_text(tmp_path):
    found = read(write(tmp_path / "t.csv", "day;host;x\n31.01.2024;192.168.1.1;1,5\n"))
    assert found == {"day": ["31.01.2024"], "host": ["192.168.1.1"], "x": [1.5]}


def test_a_key_of_another_format_is_refused(tmp_path):
    with pytest.raises(PipelineError, match="source.resize: it is for the format images"):
        raw(write(tmp_path / "t.csv", CLEAN), tmp_path / "s", ["id"], {"resize": [2, 2]})


@pytest.mark.parametrize("held", [10**9, 2000])
def test_a_table_read_in_pieces_equals_pandas(tmp_path, monkeypatch, held):
    monkeypatch.setattr(sheets, "PIECE_CHARACTERS", 300)
    monkeypatch.setattr(sheets, "HELD_BYTES", held)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "wide": 2**62 + np.arange(200),
            "x": np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200)),
            "late": [*map(str, range(199)), "0.5"],
            "flag": rng.random(200) < 0.5,
            "note": rng.choice(["a,b", 'say "hi"', "two\nlines\nmore", "plain"], 200),
        }
    )
    frame.to_csv(path := tmp_path / "t.csv")
    found = read(path, step=17)
    for name, values in pd.read_csv(path).items():
        pd.testing.assert_series_equal(pd.Series(found[name], name=name), values, rtol=1e-14)
    write(path, path.read_text() + "200,1,oops,1,True,x\n")
    with pytest.raises(DataError, match=f"line {path.read_text().count(chr(10))} has 'oops'"):
        read(path, step=17)


def test_a_large_table_becomes_several_parts_and_resumes(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(sheets, "PIECE_CHARACTERS", 2000)
    pd.DataFrame({"a": np.arange(900), "kind": ["x", "y", "z"] * 300}).to_csv(path := tmp_path / "t.csv", index=False)
    pipeline = {"inputs": {"x": {"columns": "a", "dtype": "int64"}}, "labels": {"column": "kind"}}
    dc = convert(pipeline, path, tmp_path / "s")
    assert dc.run.tasks_run > 2
    assert dc.to_numpy()["x"].ravel().tolist() == list(range(900))
    assert list(dc.classes) == ["x", "y", "z"]
    assert convert(pipeline, path, tmp_path / "s").run.tasks_run == 0


def test_past_its_limits_a_table_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "LINE_CHARACTERS", 100)
    with pytest.raises(DataError, match="line of over 100 characters"):
        read(write(tmp_path / "t.csv", "a\n" + "1" * 200))
    monkeypatch.setattr(sheets, "COLUMNS", 2)
    with pytest.raises(DataError, match="3 columns, and the limit is 2"):
        read(write(tmp_path / "t.csv", CLEAN))


def test_the_command_reports_a_bad_cell_without_a_traceback(tmp_path):
    write(tmp_path / "p.yaml", "inputs: {x: [id, mass]}")
    path = write(tmp_path / "t.csv", CLEAN + "4,heavy,dog\n")
    done = command("convert", tmp_path / "p.yaml", path, "-o", tmp_path / "s", "--workers", 0)
    assert done.status == 1
    assert "line 5 has 'heavy'" in " ".join(done.err.split())


def test_damaged_tables_give_values_or_a_message(tmp_path):
    rng, read_whole = random.Random(0), 0
    for _ in range(300):
        text = list(rng.choice([CLEAN, GERMAN]))
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice(['"', ",", ";", "\n", "", " ", ".", "\0", "e", "\t", "٣"])
        try:
            found = read(write(tmp_path / "t.csv", "".join(text)))
        except DcdaskError as error:
            assert "damaged or incomplete" not in str(error), repr("".join(text))  # noqa: PT017
            continue
        read_whole += 1
        assert len({len(values) for values in found.values()}) == 1
    assert read_whole > 20


def test_a_table_with_a_header_alone_has_no_rows(tmp_path):
    files = [write(tmp_path / "a.csv", "id,mass,kind\n"), write(tmp_path / "b.csv", CLEAN)]
    assert raw(files, tmp_path / "s", ["mass"])["mass"] == pd.read_csv(io.StringIO(CLEAN))["mass"].tolist()


@pytest.mark.parametrize("header", ["Gro\N{COMBINING DIAERESIS}sse", "\N{NO-BREAK SPACE}Grösse "])
def test_names_match_whatever_their_spaces_and_unicode_form(tmp_path, header):
    path = write(tmp_path / "a.csv", f"{header},\N{MICRO SIGN}\n007,2\n")
    sections = {"define": {"twice": "2 * \N{MICRO SIGN}"}}  # Python reads this name as a Greek mu
    found = raw(path, tmp_path / "s", ["Grösse", "twice"], {"text": "Grösse"}, sections)
    assert found == {"Grösse": ["007"], "twice": [4]}
    assert raw(pd.DataFrame({header: [7]}), tmp_path / "t", ["Grösse"]) == {"Grösse": [7]}


def test_a_default_does_not_hide_a_column_in_another_letter_case(tmp_path):
    path, source = write(tmp_path / "a.csv", "id,Mass\n1,2\n"), {"defaults": {"mass": 0}}
    with pytest.raises(DataError, match="no column 'mass', but has 'Mass'. Names differ by letter case"):
        raw(path, tmp_path / "s", ["mass"], source)
    assert raw(path, tmp_path / "t", ["mass", "Mass"], source) == {"mass": [0], "Mass": [2]}
    assert raw(path, tmp_path / "u", ["mass"], source | {"rename": {"Mass": "mass"}}) == {"mass": [2]}


def test_a_class_is_one_in_any_unicode_form_and_letter_case_is_pointed_out(tmp_path):
    path = write(tmp_path / "a.csv", "x,kind\n1,ré\n2,re\N{COMBINING ACUTE ACCENT}\n3,cat\n4,Cat\n")
    with pytest.warns(DcdaskWarning, match="Cat, cat differ only in letter case"):
        dc = convert({"inputs": {"x": "x"}, "labels": {"column": "kind"}}, path, tmp_path / "s")
    assert (list(dc.classes), dc.to_numpy()["label"].tolist()) == (["Cat", "cat", "ré"], [2, 2, 1, 0])


def test_a_wide_key_beside_a_blank_cell_is_not_rounded(tmp_path):
    (tmp_path / "a.csv").write_text(f"x,key\n1.5,\n2.5,{2**60 + 1}\n")
    with pytest.raises(DataError, match=f"line 3 has '{2**60 + 1}'.*lose digits"):
        convert({"inputs": {"x": "x"}, "metadata": "key"}, tmp_path / "a.csv", tmp_path / "store")


def test_a_set_of_files_is_converted_in_the_order_of_their_names(tmp_path):
    files = {write(tmp_path / f"{n}.csv", f"x\n{n}\n") for n in range(6)}
    assert raw(files, tmp_path / "s", ["x"]) == {"x": list(range(6))}
