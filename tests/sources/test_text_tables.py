"""Tables in text files, as people and spreadsheets save them: each is read rightly, or the doubt is named."""

import csv
import io
import json
import random
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from helpers import column, rows, until_error

import feedline as fl

BIG = 1234567890123456789


def table(content, **options):
    Path("m.csv").write_text(content, "utf-8")
    return fl.from_csv("m.csv", paths=(), **options)


def objects(content, **options):
    Path("m.json").write_text(content, "utf-8")
    return fl.from_jsonl("m.json", **options)


def values(dataset):
    return [list(record.values()) for record in rows(dataset)]


def told(message, read, *arguments, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = read(*arguments, **options)
    assert any(each.category is fl.FeedlineWarning and message in str(each.message) for each in caught), caught
    return result


@pytest.mark.parametrize("names", ["label,400,410", "label,2019,2020", "label,410,400", "400,410,label"])
def test_a_header_may_have_numbers(names):
    first = ",".join("cat" if name == "label" else "0.5" for name in names.split(","))
    assert rows(table(f"{names}\n{first}\n")) == [{n: "cat" if n == "label" else 0.5 for n in names.split(",")}]


def test_the_header_of_a_series():
    text = pd.Series([5, 6]).to_csv()
    assert values(table(text)) == [[0, 5], [1, 6]]
    assert fl.Frame(missing="keep")(text.encode()).tolist() == [[5], [6]]


@pytest.mark.parametrize(
    "content",
    [
        "species,400,410\ncat,0.5,0.25\ndog,0.5,0.75\n",
        "species,400\ncat,0.5\ndog,0.75\n",
        "400,410,420\n0.5,0.25,1\n0.5,0.75,2\n",
        "Region,2019,2020\nNorth,1500,1600\nSouth,1700,1200\n",
        "Region,2019\nNorth,5\nSouth,6\n",
        "label,1,2\ncat,5,7\ndog,6,8\n",
        "0,1,2\n5,6,7\n8,9,4\n",
        "species,400.5,410.2,431.7\ncat,0.5,0.25,0.1\ndog,0.1,0.2,0.3\n",
        "gene,0.5,1.0,2.0\nabc,5.1,7.2,3.3\ndef,3.2,9.1,1.1\n",
        "0,1\n5,15\n25,35\n",
        *(pd.Series(labels).to_csv(index=False) for labels in ([1, 7], [-0.5, 0.25], ["cat", "dog"])),
        "source,target\nsource,sink\nspring,sea\n",
    ],
)
def test_a_first_record_that_may_be_a_header_warns(content):
    assert len(told("may have a header", table, content)) == 3
    assert len(table(content, header=True)) == 2


@pytest.mark.parametrize(
    "content",
    [
        "Good morning.\tGuten Morgen.\nThank you.\tDanke.\nSee you.\tBis bald.\n",
        "Hello\tHallo\nHow are you?\tWie geht es?\nI am well.\tEs geht mir gut.\n",
        "hello\tbonjour\nGood night\tBonne nuit\nThanks\tMerci\n",
        "cat,Katze\ndog,Hund\nbird,Vogel\n",
        "a fine film|good\nnot for me|bad\nso it goes|dull\n",
        "cat\ndog\nbird\n",
    ],
)
def test_a_header_that_is_a_guess_warns(content):
    assert len(told("header=False", table, content)) == len(table(content, header=True)) == 2
    assert len(table(content, header=False)) == 3
    frame = told("csv={'header'", fl.Frame(), content.encode())
    assert len(frame) == 2 and len(fl.Frame(csv={"header": False})(content.encode())) == 3


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!", "about 1.5", "\u22123", "(3)", "\uff11\uff0e\uff15", "$5"])
def test_an_odd_cell_in_the_first_record_warns(cell):
    told("may have no header", table, f"{cell},1200\n2.5,35\n0.5,18\n")


def test_a_short_pair_above_many_sentences_warns():
    told("header=False", table, "Hi\tSalut\n" + "".join(f"I see {c}.\tJe vois {c}.\n" for c in "abcdefghij"))


def test_names_that_end_in_a_number_stay_one_column():
    text = "product name\niPhone 12\nPixel 7\nGalaxy 21\n"
    assert column(told("delimiter=' '", table, text, header=True), "product name") == text.splitlines()[1:]
    assert column(table(text, delimiter=" "), "name") == [12, 7, 21]


def test_a_title_that_may_name_the_only_column_warns():
    text = "text\na;b\nc;d\ne;f\n"
    told("delimiter=','", table, text)
    assert column(table(text, delimiter=","), "text") == ["a;b", "c;d", "e;f"]
    assert column(table(text, skip_lines=1), "a") == ["c", "e"]


def test_an_empty_row_is_a_record_if_every_column_has_a_default():
    text, schema = "a,b\n1,1\n,\n\n3,2\n", "a: int64 = 0; b: int64 = -1"
    assert values(table(text + ",\n", schema=schema)) == [[1, 1], [0, -1], [3, 2]]
    assert values(table(text, schema="a: int64 = 0")) == [[1, 1], [3, 2]]
    assert "row 3 (line 6)" in str(until_error(table(text + "x,4\n", schema=schema))[1])


def test_json_strings_with_letters():
    assert column(objects('{"model": "7B"}\n{"model": "13B"}\n'), "model") == ["7B", "13B"]
    told("convert it with map", objects, '{"mass": "7 kg"}\n{"mass": "13 kg"}\n')


def test_padded_titles():
    assert rows(table("Report,\n,\ntext,label\nsun,good\n")) == [{"text": "sun", "label": "good"}]
    assert len(told("skip_lines=1", table, "Report,,\n,,\n1,2,3\n4,5,6\n")) == 2
    told("header", table, "Details,Values,\nfile,size,words\na.wav,12,hi\n")


def test_names_above_a_header_of_other_names():
    told("header=True", table, "text,label\nsun,good\n", names=["first", "second"])


@pytest.mark.parametrize(
    "content",
    [
        "english\tgerman\nGood morning.\tGuten Morgen.\n",
        "english,french\nhello there,bonjour\nthanks,merci\n",
        "#,name\n1,a\n2,b\n",
        "model,n\n7B,1\n13B,2\n70B,4\n",
        "id,rating\n1,good\n2,bad\n3,good\n4,average\n",
        "0\n1\n2\n3\n",
        "0,1\n1,0\n2,0\n",
        "0\n1\n0\n1\n",
        "Question,Answer\nWhy?,Because.\n",
        "name,city\nAl,Paris\n",
        "Wetter,Tag\nsun,2024-01-15\n",
        "Satz,Urteil\n" + "".join(f"so {'very ' * n}fine,{'ab'[n % 2]}\n" for n in range(8)),
        "Höhe,Breite\n1,2\n",
        "id,400,410\n1,0.5,0.25\n",
        "cat,1,2\ndog,5,7\n",
        "0,0\n0.5,0.25\n",
        "text\n1 2 3\n4 5 6\n",
        "name\nJo Lee\nAl Bo\n",
        "text\nHi.  Go on\nNo.  Not so\n",
        "zip,version,time,size\n01234,1.2.3,10:30,720p\n",
        "n,twice\n0,0\n1,2\n2,4\n3,6\n",
        "label,n\naverage,1\ngood,5\naverage,2\n",
        "a;b\n1.250;0.125\n",
        "x\n1e300\n12345678901234568.0\n0.5\n",
    ],
)
def test_plain_tables_raise_no_doubt(content):
    assert len(table(content)) >= content.count("\n") - 1


@pytest.mark.parametrize("seed", range(20))
def test_what_pandas_writes_comes_back_without_a_warning(seed):
    random_ = np.random.default_rng(seed)
    size = int(random_.choice([5, 30, 300]))
    frame = pd.DataFrame(
        {
            "Messwert": random_.normal(size=size) * 10.0 ** random_.integers(0, 20),
            "Zeit": 1.7e9 + random_.random(size),
            "Nr": random_.integers(0, 2**62, size),
            "Art": random_.choice(["cat", "big dog", 'a "b", c', "x; y"], size),
        }
    )
    frame = frame[list(random_.permutation(frame.columns))]
    assert rows(table(frame.to_csv(index=False, sep=",;\t|"[seed % 4]))) == frame.to_dict("records")


def test_long_whole_numbers_stay_exact():
    text = f"id,n\n{BIG},1\n{BIG - 1},2\n7.0,4\n"
    assert column(table(text), "id") == fl.Frame("id")(text.encode()).tolist() == [BIG, BIG - 1, 7]
    assert str(table("id\n1\n7.0\n").schema) == "id: float64"


@pytest.mark.parametrize(
    "cells", [f"{BIG} 0.5", f"{2**53 + 1} 7e0", "1700000000.123456789 1700000000.123456790", "1.23457E+18 12"]
)
def test_lost_digits_warn(cells):
    text = "\n".join(["id", *cells.split()])
    assert column(told("last digits", table, text), "id") == list(map(float, cells.split()))
    assert column(table(text, schema="id: text"), "id") == cells.split()
    assert column(table(text, schema="id: float64"), "id") == list(map(float, cells.split()))


@pytest.mark.parametrize(
    ("cells", "decimal", "numbers"),
    [
        (["1 234", "12 500"], None, [1234, 12500]),
        (["1\u202f234.5", "1'000'000"], None, [1234.5, 1e6]),
        (["\uff11\uff12", "\uff13\uff0e\uff15", "\u0663"], None, [12, 3.5, 3]),
        (["\u22121.5", "2"], None, [-1.5, 2]),
        (["1\xa0234,5", "2"], ",", [1234.5, 2]),
        (["1,234.5", "2"], ".", [1234.5, 2]),
    ],
)
def test_other_spellings_of_numbers_warn_and_can_be_declared(cells, decimal, numbers):
    text = "x\ty\n" + "".join(f"{cell}\ta\n" for cell in cells)
    assert column(told("schema='x: float64'", table, text), "x") == cells
    assert column(table(text, schema="x: float64", decimal=decimal), "x") == numbers
    assert fl.Frame("x", csv={"schema": "x: float64", "decimal": decimal})(text.encode()).tolist() == numbers
    assert column(table(text, schema="x: text"), "x") == cells


@pytest.mark.parametrize("cell", ["1 23", "1,234", "10²", "(3)", "5 kg"])
def test_a_declared_number_is_never_guessed(cell):
    assert f"found {cell!r}" in str(until_error(table(f"x\ty\n{cell}\ta\n", schema="x: float64"))[1])


@pytest.mark.parametrize(
    "cells", ["$5|$6.50", "12 kg|3 kg", "5%|10%", "(3)|4", "3-|4", "1|2|x", "1|x", "kg|1|2", "#REF!|#REF!|1", "05|1.5"]
)
@pytest.mark.parametrize("times", [1, 300])
def test_a_column_that_is_nearly_numbers_warns(cells, times):
    cells = cells.split("|")
    cells += [cells[-1 if cells[0] == "kg" else 0]] * (times - 1)
    text = "x,label\n" + "".join(f"{cell},a\n" for cell in cells)
    assert column(told("look like numbers", table, text), "x") == cells


def test_points_that_may_separate_thousands_warn():
    text = "n;label\n1.234;a\n12.500;b\n999;c\n"
    assert column(told("decimal=','", table, text), "n") == [1.234, 12.5, 999]
    assert column(table(text, decimal=","), "n") == [1234, 12500, 999]


@pytest.mark.parametrize("twin", ["café ", " café", "cafe\u0301"])
def test_labels_that_only_look_the_same_warn(twin):
    text = f"label,n\ncafé,1\n{twin},2\nbar,7\n"
    assert column(told("look the same", table, text), "label") == ["café", twin, "bar"]


@pytest.mark.parametrize("last", ["Total,9,12", "Mean:,3,4", ",9,12", "Razem,9,12"])
def test_a_row_of_totals_warns(last):
    text = f"name,x,y\na,1,2\nb,3,4\nc,5,6\n{last}\n,,\n"
    assert len(told("skip_footer=1", table, text)) == len(table(text, skip_footer=0)) == 4
    assert column(table(text, skip_footer=1), "x") == [1, 3, 5]
    told("skip_footer=1", fl.Frame("x"), text.encode())
    assert fl.Frame("x", csv={"skip_footer": 1})(text.encode()).tolist() == [1, 3, 5]


def test_a_row_of_units_warns():
    text = "time,mass\ns,kg\n1,2\n"
    told("if it holds units", table, text)
    assert values(table(text, skip_lines=2, names=["time", "mass"])) == [[1, 2]]


@pytest.mark.parametrize(
    "content",
    [
        '1, "wind, hail"\n2, sun\n',
        '1, "wind, hail"\n2, "sun"\n',
        'id,text\n1,  "wind, hail"\n2,sun\n',
        '"id" , "text"\n1 , "wind, hail" \n2 , "sun"',
        'id; text\n1; "wind, hail"\n2; sun\n',
        'id\ttext\n1\t "wind, hail"\n2\tsun\n',
    ],
)
def test_spaces_outside_quotes(content):
    assert values(table(content)) == [[1, "wind, hail"], [2, "sun"]]


def test_padding_that_stops_at_quotes():
    assert column(table('id|text\n1| a\n2| b\n3|"c ""d"""\n'), "text") == ["a", "b", 'c "d"']


def test_quotes_that_are_text_keep_their_spaces():
    assert column(table('a.wav| "Go"\nb.wav|"so he\n'), "column_1") == [' "Go"', '"so he']
    assert column(table('a.wav| "Go"\nb.wav|no\n', quotes=False), "column_1") == [' "Go"', "no"]


@pytest.mark.parametrize("seed", range(20))
def test_padded_cells_are_read_as_python_reads_them(seed):
    pick = random.Random(seed)
    texts = ["<" + "".join(pick.choices('ab ,"\n', k=6)) + ">" for _ in range(8)]
    text = "id, text\n" + "".join(f'{n}, "{cell.replace(chr(34), chr(34) * 2)}"\n' for n, cell in enumerate(texts))
    expected = [row[1] for row in csv.reader(io.StringIO(text), skipinitialspace=True)][1:]
    assert column(table(text, quotes=True), "text") == expected == texts


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x   y  label\n1  2.5  cat\n10   3  dog\n", [[1, 2.5, "cat"], [10, 3, "dog"]]),
        ("  1.5   2 \n 10.5  30\n", [[1.5, 2], [10.5, 30]]),
        ("# x y z\n1 2 3\n# remark\n4 5 6\n", [[1, 2, 3], [4, 5, 6]]),
        ("a.wav cat\nb.wav dog\n", [["a.wav", "cat"], ["b.wav", "dog"]]),
        ("city      n\nNew York  3\nParis     4\n", [["New York", 3], ["Paris", 4]]),
        ("word   label\ncat    noun\nrun    verb\n", [["cat", "noun"], ["run", "verb"]]),
        ('1  "wind, hail"\n2  "a,  b"\n', [[1, "wind, hail"], [2, "a,  b"]]),
        ("x\t y\n1000 2\n3\t\t4\n", [[1000, 2], [3, 4]]),
    ],
)
def test_columns_between_runs_of_spaces(content, expected):
    assert values(table(content)) == values(table(content, delimiter=" ")) == expected


def test_what_numpy_and_pandas_align():
    array = np.random.default_rng(0).integers(-999, 999, (300, 3)) / 4
    np.savetxt("a.txt", array, "%10.2f", header="a b")
    assert fl.Frame()("a.txt").tolist() == array.tolist()
    assert values(table(pd.DataFrame(array, columns=list("abc")).to_string(index=False))) == array.tolist()


def test_faults_among_spaces_have_their_line():
    assert "row 1 (line 4)" in str(until_error(table("x  y\n1  2\n\n3  NA\n"))[1])
    with pytest.raises(fl.DataError, match="line 302: expected 2 cells, found 1"):
        table("x  y\n" + "1  2\n" * 300 + "3\n")


@pytest.mark.parametrize("content", ["cat 1\ndog 2\n", "My title\nx  y  z\n1  2  3\n4  5  6\n", "1,5 2,5\n3,5 4,5\n"])
def test_spaces_that_may_separate_columns_warn(content):
    told("delimiter=' '", table, content)


def test_names_say_whether_spaces_separate_columns():
    assert values(table("cat 1\ndog 2\n", names=["a", "b"])) == [["cat", 1], ["dog", 2]]
    for options in ({"names": ["tokens"]}, {"schema": "tokens: text"}, {"delimiter": ","}):
        assert values(table("1 2 3\n4 5 6\n", **options)) == [["1 2 3"], ["4 5 6"]]


def test_a_stated_space_still_encloses_empty_cells():
    assert values(table("a b c\n1  3\n4 5 6\n", delimiter=" ", schema="b: int64 = 0")) == [[1, 0, 3], [4, 5, 6]]


def test_json_is_not_taken_for_a_table():
    told("from_jsonl", table, '{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n')


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_array(indent):
    records = [{"n": BIG, "t": "], [{", "v": [1, 2]}, {"n": 2, "t": "é", "v": []}]
    assert rows(objects(json.dumps(records, indent=indent) + "\n")) == records


def test_faults_in_a_json_array_have_their_line():
    assert "row 1 (line 4)" in str(until_error(objects('[\n{"a":\n1},\n{"a": null}]'))[1])
    faults = []
    assert column(objects('[{"a": 1},\n3,\n{"a": 1, "a": 2},\n{"a": 4}]', report=faults.append), "a") == [1, 4]
    assert [fault.place for fault in faults] == ["m.json, line 2", "m.json, line 3"]


@pytest.mark.parametrize("end", ["", ",", ",]", "] x", ' {"a": 3}]', ', {"a": ' + "[" * 10**5], ids=range(6))
def test_a_damaged_json_array_is_refused_whole(end):
    with pytest.raises(fl.DataError, match=r"line 2: cannot read it as a JSON array|nested"):
        objects('[{"a": 1},\n{"a": 2}' + end, report=print)


def test_numbers_as_json_strings():
    text = '{"x": "1.5", "v": ["1"], "id": "7", "area": "007"}\n{"x": "1 200", "v": [], "id": "8", "area": "12"}\n'
    assert column(told("schema='x: float64'", objects, text), "x") == ["1.5", "1 200"]
    told("schema='v: int64[?]'", objects, text)
    assert values(objects(text, schema="x: float64; v: int64[?]")) == [[1.5, [1], "7", "007"], [1200, [], "8", "12"]]
    mixed = f'{{"n": 1}}\n{{"n": "{BIG}"}}\n{{"n": ""}}\n{{"n": "1.5"}}'
    records, error = until_error(objects(mixed, schema="n: int64 = -1"))
    assert [record["n"] for record in records] == [1, BIG, -1] and "row 3" in str(error)


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_a_whole_frame_as_one_json_object_warns(orient):
    told("orient='records'", objects, pd.DataFrame({"a": [1, 2]}).to_json(orient=orient))


@pytest.mark.parametrize("content", [b"a,b\n1,2\n,\n3,4\n", b'a\n1\n""\n3\n', b"a\n1\n\n3\n\n", b"1;2\n ; \n3;4\n"])
def test_an_empty_row_of_a_frame_is_missing_values(content):
    np.testing.assert_array_equal(fl.Frame(missing="keep")(content)[:, 0], [1, np.nan, 3])
    assert fl.Frame(missing=-1)(content)[:, 0].tolist() == [1, -1, 3]
    assert fl.Frame(missing="drop")(content)[:, 0].tolist() == [1, 3]


def test_empty_rows_that_a_frame_leaves_out_or_ends_in():
    assert told("row 1 is empty", fl.Frame(), b"a,b\n1,2\n,\n3,4\n").tolist() == [[1, 2], [3, 4]]
    assert fl.Frame()(b"a,b\n1,2\n,\n,\n").tolist() == [[1, 2]]
    assert fl.Frame(missing=0)(b"a,b\n1,2\n,\n").tolist() == [[1, 2], [0, 0]]
    assert len(told("ends in 2 empty rows", fl.Frame(missing=0), b"a,b\n1,2\n,\n,\n")) == 3
    assert fl.Frame(missing=0)(b"a\r\r\n1\r\r\n2\r\r\n").tolist() == [[1], [2]]


def test_a_number_too_large_for_a_frame_is_not_missing():
    with pytest.raises(fl.DataError, match="found str '1e999'"):
        fl.Frame(missing="keep")(b"a,b\n1.5,1\n1e999,2\n")


def test_a_frame_of_counts_may_have_no_header():
    assert told("may have no header", fl.Frame(), b"0\n1\n2\n").tolist() == [[1], [2]]


def test_a_frame_is_silent_on_columns_that_it_does_not_use():
    assert fl.Frame("a")(b"a,price\n1,$5\n2,$6\n").tolist() == [1, 2]


def test_the_csv_options_of_a_frame_are_checked():
    for options, message in [({"heder": True}, "Did you mean 'header'"), ({"decimal": ";"}, "decimal"), (1, "dict")]:
        with pytest.raises(fl.PlanError, match=message):
            fl.Frame(csv=options)


@pytest.mark.parametrize("write", [pyarrow.parquet.write_table, pyarrow.feather.write_feather])
@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_long_whole_numbers_beside_a_null(write, dtype):
    write(pa.table({"id": pa.array([2**53 + 1, None], dtype), "n": [1, None]}), "data")
    with pytest.raises(fl.DataError, match=f"{2**53 + 1}, which it cannot hold"):
        fl.Frame("id", missing="keep")("data")
    assert fl.Frame("id", missing="drop")("data").tolist() == [2**53 + 1]
    assert fl.Frame("id", missing=0)("data").tolist() == [2**53 + 1, 0]
    np.testing.assert_array_equal(fl.Frame("n", missing=0)("data"), np.array([1.0, 0.0]), strict=True)
