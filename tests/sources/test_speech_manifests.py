"""from_text, explode=, and the manifests of NeMo and Kaldi. Their recipes are in the manual, and run from there."""

import gzip
import json
import os
import pickle
from pathlib import Path

import pytest
from helpers import column, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl


@given(
    files=st.lists(st.lists(st.text('ab é,"\t\u2028', max_size=5), max_size=4), min_size=1, max_size=3),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    blanks=st.sampled_from(["", "\n", "\n\n \t\n"]),
    save=st.sampled_from([bytes, gzip.compress]),
)
def test_each_line_is_a_record_as_it_is(files, ending, encoding, save, blanks):
    files = [[*lines, "last "] for lines in files]
    for number, lines in enumerate(files):
        Path(f"{number}.txt").write_bytes(save((ending.join(lines) + blanks.replace("\n", ending)).encode(encoding)))
    dataset = fl.from_text([f"{number}.txt" for number in range(len(files))])
    assert column(pickle.loads(pickle.dumps(dataset)), "text") == [line for lines in files for line in lines]


def test_a_glob_and_the_place_of_a_line():
    Path("a.txt").write_text("1\n2")
    Path("b.txt").write_text("")
    Path("c.txt").write_text("3\nx\n")
    before, error = until_error(fl.from_text("*.txt").map(int, "text"))
    assert before == [{"text": n} for n in (1, 2, 3)] and error.place == "c.txt, line 2"
    with pytest.raises(fl.DataError, match="no line with text"):
        fl.from_text("b.txt")


def test_names_split_a_line_and_the_last_gets_the_rest():
    Path("text").write_text('007 1.5 "Hello,  you\n\n  b\t2\xa0there \t\nc 3\nd x y\n')
    dataset = fl.from_text("text", ["id", "end", "text"], "end: float64")
    before, error = until_error(dataset)
    assert before == [{"id": "007", "end": 1.5, "text": '"Hello,  you'}, {"id": "b", "end": 2, "text": "there"}]
    assert (error.place, error.field) == ("text, line 4", "text") and "declare a default" in error.remedy
    before, error = until_error(fl.from_text("text", ["id", "end", "text"], "end: float64; text: text = ''"))
    assert before[2]["text"] == "" and (error.place, error.fact) == ("text, line 5", "expected float64, found 'x'")


def test_paths_start_at_the_files_folder_or_at_root():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "wav.scp").write_text("r my clips/1.wav\n")
    assert fl.from_text("a/wav.scp", ["id", "path"])[0]["path"] == os.path.abspath("a/my clips/1.wav")
    assert fl.from_text("*/wav.scp", ["id", "wav"], paths="wav", root=".")[1]["wav"] == os.path.abspath(
        "my clips/1.wav"
    )
    assert fl.from_text("*/wav.scp", ["id", "path"])[1]["path"] == os.path.abspath("b/my clips/1.wav")


@pytest.mark.parametrize("options", [{"names": "ab"}, {"names": ["a", "a"]}, {"names": []}, {"paths": "text"}])
def test_bad_arguments(options):
    Path("a").write_text("a\n")
    with pytest.raises(fl.PlanError, match="names"):
        fl.from_text("a", **options)


@pytest.mark.parametrize(
    "step", [(fl.Audio(8000), "path", "start", "end"), (fl.Audio(), "path"), (fl.Duration(), "path")]
)
def test_a_command_in_wav_scp_is_refused_and_never_run(step):
    Path("wav.scp").write_text("r touch ran; sox a.sph -t wav - | \n")
    Path("segments").write_text("u r 0 1\n")
    segments = fl.from_text("segments", ["utterance", "recording", "start", "end"], "start: int8; end: int8")
    error = until_error(segments.join(fl.from_text("wav.scp", ["recording", "path"]), "recording").map(*step))[1]
    assert "found a command, which is never run" in error.fact and not Path("ran").exists()


def jsonl(*lines):
    Path("m.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return "m.jsonl"


def test_explode_gives_a_record_for_each_object():
    path = jsonl(
        {"text": "all", "segments": [{"text": "a", "at": {"s": 0}}, {"text": "b", "at": {"s": 1.5}}]},
        {"text": "none", "segments": []},
        {"text": "last", "segments": [{"text": "c", "at": {"s": 2}}, {"text": "d"}]},
    )
    before, error = until_error(fl.from_jsonl(path, explode="segments"))
    expected = [["all", "a", 0], ["all", "b", 1.5], ["last", "c", 2]]
    assert before == [dict(zip(["text", "segments.text", "segments.at.s"], row, strict=True)) for row in expected]
    assert error.place == "m.jsonl, row 3 (line 3, segments[1])"


def test_explode_takes_a_nested_list_of_plain_values():
    assert rows(fl.from_jsonl(jsonl({"a": {"tags": [1, 2]}}), explode="a.tags")) == [{"a.tags": 1}, {"a.tags": 2}]


@pytest.mark.parametrize(
    ("line", "found"), [({"Segments": [1]}, "Did you mean 'Segments'"), ({"segments": 3}, "found 3")]
)
def test_a_line_without_the_list_is_an_error(line, found):
    path, faults = jsonl({"segments": [1]}, line), []
    with pytest.raises(fl.DataError, match=f"(?s)line 2, 'segments': expected a list.*{found}"):
        fl.from_jsonl(path, explode="segments")
    assert len(fl.from_jsonl(path, explode="segments", report=faults.append)) == len(faults) == 1
