"""A large file is read in pieces, and long columns in slices. Neither may show."""

import gzip
import random
import tracemalloc
import warnings
from pathlib import Path

import pytest
from helpers import plain

import feedline as fl
from feedline.formats.tables import detect, pieces, slices
from feedline.sources import csv

ROUNDS = 50
ODD_CELLS = [
    "",
    " ",
    "NA",
    " 7",
    "007",
    "1e400",
    "é",
    '"a,b"',
    '"a\nb"',
    ' "q" ',
    '"',
    'a"b',
    "\0",
    "\ufeffx",
    "1" * 20,
]
ODD_LINES = ["", " ", ",,", "# note", "a,b", "a,b,c,d", "path,label,seconds", "total,,9", "\ufeffa,b,1", '"",,']
OPTIONS = [
    {"skip_footer": 2},
    {"skip_lines": 1},
    {"quotes": False},
    {"quotes": True},
    {"header": False},
    {"report": True},
    {"names": ["a", "b", "c"]},
    {"schema": "label: int8 = 1"},
    {"schema": "path: text = 'x'; label: text = 'y'; seconds: float32 = 0"},
]


def manifest(draw):
    label = draw.choice(["{}", "class {}", '"k{}"', " {}"])
    cells = [[f"a/{n}.wav", label.format(draw.randrange(5)), f"{draw.random() * 9:.2f}"] for n in range(120)]
    for _ in range(draw.choice([0, 0, 1, 2])):
        draw.choice(cells)[draw.randrange(3)] = draw.choice(ODD_CELLS)
    lines = list(map(",".join, cells))
    for _ in range(draw.choice([0, 0, 1, 2])):
        lines.insert(draw.choice([len(lines), draw.randrange(len(lines))]), draw.choice(ODD_LINES))
    text = draw.choice(["", "", "sep=,\n", "Clips\n\n"]) + "\n".join(["path,label,seconds", *lines])
    text += draw.choice(["\n", "\n", "", "\n\n", "\n\x1a"])
    text = text.replace(",", draw.choice(",,;\t")).replace("\n", draw.choice(["\n", "\r\n", "\r"]))
    content = text.encode(draw.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]), "replace")
    return gzip.compress(content, 0) if draw.random() < 0.2 else content


def outcome(names, options):
    told = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            dataset = fl.from_csv(names, **options | ({"report": told.append} if "report" in options else {}))
            with dataset.iterate(epoch=0) as iterator:
                state = iterator.state()
            found = str(dataset.schema), state, plain(list(dataset.skip_errors(limit=1000, report=told.append)))
        except (fl.DataError, fl.PlanError) as error:
            found = str(error)
    return found, list(map(str, told)), [str(each.message) for each in caught]


def test_pieces_give_the_same_values_errors_and_warnings(monkeypatch):
    monkeypatch.setattr(detect, "SAMPLE_ROWS", 5)
    monkeypatch.setattr(pieces, "SAMPLE_ROWS", 5)
    draw, in_pieces = random.Random(0), []

    def noting(*arguments, **options):
        in_pieces.append(pieces.read_in_pieces(*arguments, **options))
        return in_pieces[-1]

    monkeypatch.setattr(csv, "read_in_pieces", noting)
    for _ in range(ROUNDS):
        names = [f"{number}.csv" for number in range(draw.choice([1, 1, 2]))]
        for name in names:
            Path(name).write_bytes(manifest(draw))
        options = draw.choice([{}, draw.choice(OPTIONS)])
        whole = outcome(names, options)
        with monkeypatch.context() as patch:
            patch.setattr(pieces, "PIECE_BYTES", draw.randrange(700, 900))
            patch.setattr(slices, "SLICE_ROWS", 50)
            assert outcome(names, options) == whole
    assert len(in_pieces) > sum(table is not None for table in in_pieces) > len(in_pieces) / 2


@pytest.mark.parametrize("letter", ["e", "語"])
def test_the_text_is_never_whole_in_memory(monkeypatch, letter):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1 << 16)
    lines = (f"clips/of/a/folder/with/a/long/name/{letter}{n:08}.wav,k{n % 9}\r\n" for n in range(60_000))
    size = Path("m.csv").write_bytes(("path,label\r\n" + "".join(lines)).encode())
    fl.from_csv("m.csv")  # For the imports.
    tracemalloc.start()
    try:
        assert len(fl.from_csv("m.csv")) == 60_000
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size  # The bytes and their text would take 2.
    finally:
        tracemalloc.stop()
