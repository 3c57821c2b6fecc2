import csv
import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CORPUS, column, corpus_files, needs_corpus, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

CLEAN = "path,label,speaker\nclips/a.wav,3,Zoë\nclips/b.wav,14,Bo\n"


def manifest(content, **options):
    Path("m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return fl.from_csv("m.csv", **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\r\r\n", ",\n", "\n,,\n", "\n  \n")),
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32")),
        CLEAN.rstrip(),
        CLEAN.replace("/", "\\"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Recordings\nSecond batch\n\n" + CLEAN,
        "Recordings,,\n,,\n" + CLEAN,
        "# made by hand, twice\n" + CLEAN + "# the end\n",
        '"path","label","speaker"\n"clips/a.wav","3","Zoë"\n"clips/b.wav","14","Bo"\n',
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_ways_of_saving_give_the_same_rows(content):
    dataset = manifest(content)
    assert str(dataset.schema) == "path: path; label: int64; speaker: text"
    assert rows(dataset) == [
        {"path": os.path.abspath("clips/a.wav"), "label": 3, "speaker": "Zoë"},
        {"path": os.path.abspath("clips/b.wav"), "label": 14, "speaker": "Bo"},
    ]


def test_a_guessed_encoding_warns():
    with pytest.warns(fl.FeedlineWarning, match="line 2 .*Windows-1252"):
        assert column(manifest(CLEAN.encode("cp1252")), "speaker") == ["Zoë", "Bo"]
    assert column(manifest("name\nЯ\n".encode("cp1251"), encoding="cp1251"), "name") == ["Я"]


@pytest.mark.parametrize(
    "content",
    ["a.wav,1\nb.wav,2\n", "a.wav,cat\nb.wav,dog\n", "1,2\n3,4\n", "x,cat\ny,cat\n", "id1|Hi, you\nid2|Yes\n"],
)
def test_a_first_row_of_data_is_kept(content):
    assert (len(manifest(content)), list(manifest(content).schema)) == (2, ["column_0", "column_1"])


def test_names_and_headers():
    assert str(manifest("a.wav,1\n", names=["file", "y"]).schema) == "file: path; y: int64"
    assert str(manifest("a.wav,1\n", schema="p: path; y: uint8").schema) == "p: path; y: uint8"
    assert rows(manifest("a,b\n1,2\n", names=["x", "y"], header=True)) == [{"x": 1, "y": 2}]
    assert rows(manifest(",0,1\n0,5,6\n", header=True)) == [{"column_0": 0, "0": 5, "1": 6}]
    with pytest.warns(fl.FeedlineWarning, match="header=True"):
        assert len(manifest("x,y\n1,2\n", names=["x", "y"])) == 2
    assert rows(manifest("path,label\n")) == []


def test_which_columns_are_paths():
    content = "wav_filename,wav_filesize,AudioPath,profile,clip\n/a.wav,1,b.wav,x,c.wav\n"
    assert [name for name, kind in manifest(content).schema.items() if kind.dtype == "path"] == [
        "wav_filename",
        "AudioPath",
    ]
    assert rows(manifest(content, root="/data").select("wav_filename", "AudioPath")) == [
        {"wav_filename": "/a.wav", "AudioPath": "/data/b.wav"}
    ]
    chosen = manifest(content, paths="clip", root="/data")[0]
    assert (chosen["clip"], chosen["AudioPath"]) == ("/data/c.wav", "b.wav")


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["1"] * 5000 + ["2.5"], "float64", [1] * 5000 + [2.5]),
        (["007", "12"], "text", ["007", "12"]),
        (["9223372036854775807", "+1"], "int64", [2**63 - 1, 1]),
        (["9223372036854775808", "1"], "text", ["9223372036854775808", "1"]),
        (["0.1", "-1e-3", "inf"], "float64", [0.1, -0.001, np.inf]),
        (["TRUE", "false"], "bool", [True, False]),
        (["NA", "no"], "text", ["NA", "no"]),
        (["0,5", "12"], "float64", [0.5, 12]),
    ],
)
def test_types_come_from_the_whole_column(cells, dtype, values):
    dataset = manifest("x;y\n" + "".join(f"{cell};1\n" for cell in cells))
    assert (dataset.schema["x"].dtype, column(dataset, "x")) == (dtype, values)


@pytest.mark.parametrize(("cells", "message"), [("1 2 3 4 five", "row 4 has 'five'"), ("1,234 5", "decimal=")])
def test_numbers_that_stay_text_warn(cells, message):
    with pytest.warns(fl.FeedlineWarning, match=message):
        assert manifest("x;y\n" + "".join(f"{cell};1\n" for cell in cells.split())).schema["x"].dtype == "text"


@pytest.mark.parametrize(("label", "default"), [("1", "int64 = -1"), ("0.5", "float32 = -1"), ("cat", "text = none")])
def test_an_empty_cell_is_an_error_unless_there_is_a_default(label, default):
    content = f"path,label\na.wav,{label}\n\nb.wav,\n"
    records, error = until_error(manifest(content))
    assert len(records) == 1
    assert str(error).startswith("m.csv, row 1 (line 4), 'label': expected") and "an empty cell" in str(error)
    assert column(manifest(content, schema=f"label: {default}"), "label")[1] in (-1, "none")
    assert len(rows(manifest(content).select("path"))) == 2


@pytest.mark.parametrize(("cell", "dtype"), [("256", "uint8"), ("-1", "uint64"), ("1.5", "int64"), ("1e99", "float32")])
def test_a_cell_must_fit_its_declared_type(cell, dtype):
    error = until_error(manifest(f"x,y\n1.0,a\n{cell},b\n", schema=f"x: {dtype}"))[1]
    assert str(error).startswith(f"m.csv, row 1 (line 3), 'x': expected {dtype}, found '{cell}'")


def test_stray_quotes_never_merge_rows():
    assert column(manifest('a.wav|"Go, he\nb.wav|said "no" twice\n', names=["p", "t"]), "t") == [
        '"Go, he',
        'said "no" twice',
    ]
    ambiguous = 'a.wav|"Go on\nb.wav|and stop"\n'
    with pytest.raises(fl.DataError, match=r"line 1.*\n.*quotes=False"):
        manifest(ambiguous)
    assert (len(manifest(ambiguous, quotes=False)), len(manifest(ambiguous, quotes=True, header=False))) == (2, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3\n4,5\n", "line 3: expected 2 cells, found 1"),
        ("a,b\n1,2\n3,4,5\n4,5\n", "line 3: expected 2 cells, found 3"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: expected 2 cells, found 3"),
        ("a.wav\nb.wav,1\nc.wav,2\n", "line 2: expected 1 cell, found 2"),
        ('"a","b"\n"x","cut\n', "line 2: cannot read the row"),
        ("text,n\nhi,1\n#fun, really,0\nyo,3\n", "line 3: expected 2 cells, found 3"),
        ("path,label\na.wav,1\npath,label\nb.wav,2\n", "row 1: the header appears again"),
        ("n;p\n1.000;1,5\n999;2,5\n", "also numbers like '1.000'"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ("", "no header and no rows"),
        (b"PK\x03\x04....", "spreadsheet"),
        (b"a,b\n\xc3\xab,\xff\n", "line 2: found bytes that are not UTF-8"),
    ],
)
def test_damage_is_named(content, message):
    with pytest.raises(fl.DataError, match=f"m.csv.*{message}"):
        manifest(content)


def test_a_missing_manifest():
    with pytest.raises(fl.DataError, match=r"absent\.csv: no such file"):
        fl.from_csv("absent.csv")


@given(
    st.lists(st.tuples(st.integers(-99, 99), st.text('ab ,;|"\né', max_size=6)), min_size=1), st.sampled_from(",;\t|")
)
def test_what_python_writes_is_read_back(records, delimiter):
    with open("m.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("n", "t"), *((n, f"<{t}") for n, t in records)])
    assert rows(fl.from_csv("m.csv", quotes=True)) == [{"n": n, "t": f"<{t}"} for n, t in records]


@corpus_files("manifest/*/*")
def test_real_manifests_equal_pandas(path):
    has_header = path.name not in ("metadata.csv", "ljs_audio_text_test_filelist.txt")
    delimiter = "," if path.parent.name == "deepspeech" else "|"
    expected = pd.read_csv(path, sep=delimiter, header=0 if has_header else None, quoting=csv.QUOTE_NONE)
    assert [list(record.values()) for record in rows(fl.from_csv(path, paths=()))] == expected.to_numpy().tolist()


@needs_corpus
def test_unbalanced_quotes_in_a_real_manifest():
    assert len(fl.from_csv(CORPUS / "manifest/tacotron2/ljs_audio_text_test_filelist.txt", ["path", "text"])) == 500


def test_points_under_a_decimal_comma():
    records = rows(manifest("n;p;q\n1.000;1.234,5;0.5\n999;2,5;12.25\n", decimal=","))
    assert records == [{"n": 1000, "p": 1234.5, "q": 0.5}, {"n": 999, "p": 2.5, "q": 12.25}]


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("0.5,nan\n1.5,2\n4.5,5\n", 3),
        ("NA,3\n1,2\n", 2),
        ("u1,\nu2,unk\nu3,cat\nu4,5\n", 4),
        ("word,label\nword,noun\n", 1),
        ('label\n1\n""\n\n3\n', 3),
    ],
)
def test_no_row_is_lost_or_gained(content, count):
    assert len(manifest(content)) == count


def test_a_stated_delimiter_that_cannot_be_one():
    Path("a.csv").write_text("sep=§\na§b\n1§2\n")
    with pytest.raises(fl.DataError, match="line 1: '§' cannot be the delimiter"):
        fl.from_csv("a.csv")


def reported(text):
    Path("m.csv").write_text(text, "utf-8")
    faults = []
    return column(fl.from_csv("m.csv", report=faults.append), "id"), [fault.place[7:] for fault in faults]


def test_stray_quotes_around_a_bad_line_lose_no_other():
    lines = [f"{n},x" for n in range(30)]
    lines[5], lines[25] = '5,"he said', '25,bye",3'
    assert reported("\n".join(["id,text", *lines])) == ([n for n in range(30) if n != 25], ["line 27"])
    lines[25], lines[15] = '25,bye"', "1,2,3"
    with pytest.raises(fl.DataError, match="line 7: a quote opens here and closes on line 27"):
        reported("\n".join(["id,text", *lines]))


def test_the_rest_of_a_damaged_cell_gives_no_rows():
    assert reported('id,text\n0,"a"\n1,"first\nsecond, "bad" quote\nthird, end"\n2,"b"\n') == ([0, 2], ["line 3"])
    assert reported('id,text\n0,"a"\n1,"open\n2,"b"\n3,"c\nd"\n') == ([0, 2, 3], ["line 3"])


@pytest.mark.parametrize("again", ["id,text", "id, text", "\ufeffid,text"])
def test_a_second_header_is_no_row(again):
    assert reported(f"id,text\n0,a\n{again}\n1,b\n") == ([0, 1], ["line 3"])
    with pytest.raises(fl.DataError, match="the header appears again"):
        fl.from_csv("m.csv")
