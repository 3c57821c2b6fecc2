"""Json gives what from_jsonl gives, whichever of its two parsers reads a chunk."""

import json
import os
import pickle
import random
import warnings

import numpy as np
import pytest

import feedline as fl
from feedline.formats.json_parsing import documents

SCHEMA = "caption: text; size.width: int32; boxes: float32[?, 4] @ boxes; score: float32 = 0"
OBJECTS = [
    {"caption": "a café", "size": {"width": 640}, "boxes": [[0, 1, 2.5, 3]], "score": 0.1, "other": [{"a": 1}]},
    {"caption": "2020-01-31", "size": {"width": 3, "height": None}, "boxes": [], "score": None},
    {"boxes": [[1, 2, 3, 4], [5, 6, 7, 8]], "caption": "", "size": {"width": -1}},
]
TYPES = [
    *["text", "text = 'none'", "bool", "int8", "int64", "int64 = 7", "uint64", "float16", "float32", "float64 = nan"],
    *["int32[?]", "float32[2]", "float32[?] = 0", "text[?]", "float32[?, 2]", "int64[?, ?] = []", "bool[2, 1]"],
    *["uint8[?, ?, ?]", "datetime", "datetime = 2001-01-01", 'datetime @ "ms"', 'datetime @ "%d/%m/%Y"', "datetime[?]"],
]
SCALARS = r"""null true 0 -0 -0.0 1 1.0 0.1 -3 300 2049 16777217 9007199254740993 18446744073709551615 1e30 1e400 NaN
    123456789012345678901234567890 "" "a" "12" "1.5" "NA" "\u00e9" "\ud800" "2020-01-31" "2020-01-31T10:00:00+02:00"
    "31/01/2020" Inf 01 'a'"""
OTHERS = """[] [[]] [[],[]] [1] [1,2] [0.5,16777217] [1,null] [null] ["a","b"] ["2020-01-31"] [[1,2],[3,4]] [[1],[2,3]]
    [[true],[false]] [[[1]],[[2]]] [[[]]] [1,"2"] {} {"y":1} {"y":1,"y":2} [1,]"""
VALUES = SCALARS.split() + OTHERS.split()


def decoded(texts, schema):
    return fl.from_arrays({"json": texts}).map(fl.Json(schema), "json")


def plain(value):
    return str(np.asarray(value).dtype), np.shape(value), repr(np.asarray(value).tolist())


def outcome(make, name):
    """Each record's value, or the fact of its error."""
    results = []
    try:
        data = make().select(name)
    except fl.DataError as error:
        return [error.fact]
    for row in range(len(data)):
        try:
            results.append(plain(data[row][name]))
        except fl.DataError as error:
            results.append(error.fact)
    return results


def some_values(spec):
    """A fixed few, and all of them in a long search."""
    return VALUES if os.environ.get("HYPOTHESIS_PROFILE") == "long" else random.Random(spec).sample(VALUES, 14)


def refuse(*_):
    raise AssertionError("The careful parser was needed.")


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda each: json.dumps(each, ensure_ascii=False).encode(),
        lambda each: " " + json.dumps(each, indent=2).replace("\n", "\r\n") + "\n",
        lambda each: json.dumps(each, indent=1).encode("utf-8-sig"),
    ],
    ids=["text", "bytes", "pretty", "bom"],
)
def test_usual_documents_need_no_python_objects(spell, monkeypatch):
    monkeypatch.setattr(documents, "parse_document", refuse)
    data = decoded([spell(each) for each in OBJECTS * 200], SCHEMA)
    assert str(data.select("caption", "size.width", "boxes", "score").schema) == SCHEMA
    rows = list(pickle.loads(pickle.dumps(data)))
    assert [row["caption"] for row in rows] == ["a café", "2020-01-31", ""] * 200
    assert [row["size.width"] for row in rows[:3]] == [640, 3, -1]
    assert [row["boxes"].shape for row in rows[:3]] == [(1, 4), (0, 4), (2, 4)]
    assert [row["boxes"].tolist() for row in rows] == [each["boxes"] for each in OBJECTS] * 200
    assert [row["score"] for row in rows[:3]] == [np.float32(0.1), 0, 0]


@pytest.mark.parametrize("spec", TYPES)
def test_values_and_errors_are_those_of_from_jsonl(spec, tmp_path):
    path, schema = tmp_path / "one.jsonl", f"x: {spec}"
    for value in some_values(spec):
        if value in ("null", "{}", '{"y":1}'):  # To from_jsonl, a key that is nowhere is a misspelt one.
            continue
        path.write_text(line := f'{{"x": {value}}}')
        with warnings.catch_warnings(action="ignore"):
            expected = outcome(lambda: fl.from_jsonl(path, schema), "x")
        assert outcome(lambda: decoded([line], schema), "x") == expected, value
        if not isinstance(expected[0], str):
            assert outcome(lambda: decoded([value], spec), "json") == expected, value  # noqa: B023


@pytest.mark.parametrize("spec", TYPES)
def test_a_document_does_not_depend_on_its_neighbours(spec, monkeypatch):
    draw, lines = (
        random.Random(spec),
        [f'{{"a": {{"x": {value}}}}}' for value in some_values(spec)] + ["{}", '{"a.x": 1}'],
    )
    with monkeypatch.context() as patch:
        patch.setattr(documents, "document_arrays", lambda *_: None)
        alone = dict(zip(lines, outcome(lambda: decoded(lines, f"a.x: {spec}"), "a.x"), strict=True))
    sound = [line for line in lines if not isinstance(alone[line], str)]
    for chosen in [lines, *(draw.choices(sound, k=3) for _ in range(3 if sound else 0))]:
        errors = []
        rows = decoded(chosen, f"a.x: {spec}").skip_errors(len(lines), report=errors.append)
        assert [plain(row["a.x"]) for row in rows] == [alone[line] for line in chosen if line in sound]
        assert [error.fact for error in errors] == [alone[line] for line in chosen if line not in sound]


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (b"", "cannot read it as JSON"),
        (b'{"x": 1}{"x": 2}', "Extra data"),
        (b'{"x": 1}\0}', "Extra data"),
        (b'{"x": 1,\n "y": }', "character 7 of its line 2"),
        (b'{"x": 1, "y": 1, "y": 2}', "'y' appears twice"),
        (b'{"x": 1, "y": "\xe9"}', "not UTF-8 text, at byte 15"),
        (b'{"x": 1, "\\udc00": 1}', "surrogate"),
        (b'{"x": 1, "y": ' + b"[" * 5000 + b"]" * 5000 + b"}", "nested"),
        (b"[1]", "expected an object.*\n.*give one type"),
        (b"null", "expected an object"),
        (b'{"X": 1}', "'x'.*found no value.\n.*'x: int64 = 0'.*Did you mean 'X'"),
        (b'{"x": {"y": 1}}', "no value.*like 'x.y'"),
        (b"a.json", "JSON.*type path"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_a_bad_document_costs_its_record_alone(document, message):
    for row in (1, 2):
        texts = [b'{"x": 5}', b'{"x": 6}']
        data = decoded([*texts[:row], document, *texts[row:]], "x: int64")
        with pytest.raises(fl.DataError, match=f"(?s)row {row}.*{message}"):
            list(data)
        assert [each["x"] for each in data.skip_errors(1, report=id)] == [5, 6]


@pytest.mark.parametrize("texts", [['1, "y": 2'], ['1, "y": {}'], ['1}{"document": 2'], ["[1", "2]"], ["1 2"]])
def test_a_whole_document_is_one_value(texts):
    with pytest.raises(fl.DataError, match="cannot read it as JSON"):
        list(decoded(texts, "int64"))


def test_files(tmp_path):
    (tmp_path / "a.json").write_text('{"x": "é"}', "utf-16")
    (tmp_path / "b.json").write_text('{"x": 1}')
    step = fl.Json("x: text")
    data = fl.from_files(tmp_path / "*.json").map(step, "path")
    assert data[0]["x"] == step(str(tmp_path / "a.json"))["x"] == step(tmp_path / "a.json")["x"] == "é"
    with pytest.raises(fl.DataError, match=r"b\.json.*expected text"):
        data[1]


def test_other_records_never_settle_day_and_month():
    texts = ['{"day": "31/01/2020"}', '{"day": "01/02/2020"}']
    with pytest.raises(fl.DataError, match=r"(?s)swapped.*Json\('day: datetime @"):
        list(decoded(texts, "day: datetime"))
    data = decoded(texts, 'day: datetime @ "%d/%m/%Y"')
    assert data[1]["day"] == np.datetime64("2020-02-01") and str(data.schema["day"]) == "datetime"


def test_keys_that_are_data_are_not_made_columns():
    texts = [json.dumps({"x": n, "votes": {f"u{n}_{k}": 1 for k in range(5)}}) for n in range(300)]
    types = {"x": fl.ColumnType("int64")}
    assert documents.document_arrays(documents.Strings.of(texts, True), types, None) is None
    assert [row["x"] for row in decoded(texts, "x: int64")] == list(range(300))


def test_a_key_that_nobody_wants_may_be_wrong():
    assert list(decoded(['{"x": 1, "y": "a"}'], "x: int64; y: int64").select("x")) == [{"x": 1}]


@pytest.mark.parametrize(
    ("schema", "message"), [({}, "keys to read"), ("x: bytes", "no bytes"), ("ragged int64[?, ?]", "ragged")]
)
def test_refused_schemas(schema, message):
    with pytest.raises(fl.PlanError, match=message):
        fl.Json(schema)


def test_refused_columns():
    with pytest.raises(fl.PlanError, match="Json takes one text"):
        decoded([1], "x: int64")


def test_export_names_it(tf, tmp_path):
    model = tf.function(lambda x: x * 2)
    data = decoded(['{"x": [1, 2]}'], "x: float32[2]").batch(1)
    with pytest.raises(fl.PlanError, match=r"Json.*graph"):
        fl.export(model, tmp_path / "served", data, x="x", inputs={"json": "json"})
