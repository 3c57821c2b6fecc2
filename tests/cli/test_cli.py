"""inspect, head, verify and convert. The commands for models are in test_serve.py."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from helpers import CORPUS, column, corpus_files, example, needs_corpus, plain, rows, run_python, write_payloads

import feedline as fl

pytestmark = pytest.mark.filterwarnings("always::feedline.FeedlineWarning")


def dataset_of(found):
    exec(found["python"], namespace := {})
    return namespace["data"]


@pytest.fixture
def clips():
    for n in range(6):
        Path("clips", "ab"[n % 3 == 0]).mkdir(parents=True, exist_ok=True)
        soundfile.write(f"clips/{'ab'[n % 3 == 0]}/{n}.wav", np.full(800 * (n + 1), n / 8), 8000 if n else 16000)
    lines = [f"clips/{'ab'[n % 3 == 0]}/{n}.wav;{'ab'[n % 3 == 0]};{'' if n == 4 else n}\n" for n in range(6)]
    Path("m.csv").write_text("path;label;age\n" + "".join(lines))


def test_inspect_a_manifest(run, clips):
    status, found, err = run("inspect", "m.csv", "--json", "--plot", "out.png")
    assert (status, found["kind"], found["records"]) == (0, "manifest", 6) and "several sample rates" in err
    assert found["sample_rates"] == {"8000": 5, "16000": 1} and found["seconds"]["max"] == 0.6
    assert found["columns"]["age"] == {"type": "int64", "missing": 1, "values": {"min": 0, "max": 5}}
    assert found["columns"]["label"]["classes"] == {"a": 4, "b": 2}
    assert found["columns"]["wave"]["length"] == {"min": 800, "max": 4800, "mean": 2800}
    assert [len(wave) for wave in column(dataset_of(found), "wave")][:2] == [400, 1600]
    assert PIL.Image.open("out.png").size[0] > 1000
    assert column(dataset_of(found), "age")[4] == -1 and "fills the gaps in 'age'" in err
    assert "manifest: 6 records in 1 file" in run("inspect", "m.csv")[1]


def test_inspect_folders(run, clips):
    Path("clips/notes.txt").write_text("Recorded indoors.")
    status, found, err = run("inspect", "clips", "--json")
    assert (status, found["kind"], found["columns"]["label"]["classes"]) == (0, "class folders", {"a": 4, "b": 2})
    assert "Left out 1 file" in err and dataset_of(found).classes == ["a", "b"]
    for path, count in [("clips/a", 4), ("clips/*/[01].wav", 2), ("clips/a/1.wav", 1)]:
        found = run("inspect", path, "--json")[1]
        assert (found["kind"], found["records"], len(rows(dataset_of(found)))) == ("audio", count, count)


def test_inspect_frames_and_images(run):
    pd.DataFrame({"a": [1.0, np.nan], "name": ["x", "y"], "b": [5, 6]}).to_pickle("f.pkl.xz")
    found = run("inspect", "f.pkl.xz", "--json")[1]
    assert list(found["frame_columns"]) == ["a", "name", "b"] and found["columns"]["frame"]["not_finite"] == 1
    assert dataset_of(found)[0]["frame"][0].tolist() == [1, 5]
    PIL.Image.new("RGB", (5, 3), (9, 8, 7)).save("$\\x$", "PNG")
    status, found, _ = run("inspect", "$\\x$", "--json", "--plot", "out.png")
    assert (status, found["columns"]["image"]["shape"]["max"]) == (0, [3, 5, 3])


def test_inspect_finds_a_schema_for_all_the_records(run, tf):
    payloads = [example(tf, n=[n], x=[1.5, 2.5]) for n in range(2000)] + [example(tf, n=[0], x=[-1.0], rare=[b"a"])]
    status, found, _ = run("inspect", write_payloads(tf, "data", payloads, "GZIP"), "--json")
    assert (status, found["records"], found["columns"]["rare"]["missing"]) == (0, 2001, 2000)
    assert found["columns"]["x"]["values"] == {"min": -1, "max": 2.5} and len(rows(dataset_of(found))) == 2001


@needs_corpus
def test_a_models_signatures_are_tensorflows(run, tf):
    folder = CORPUS / "savedmodel/tf-serving/saved_model_half_plus_two_tf2_cpu"
    found, loaded = run("inspect", folder, "--json")[1], tf.saved_model.load(folder / "00000123")
    assert found["versions"] == [123] and found["signatures"].keys() == loaded.signatures.keys()
    assert found["signatures"]["regress_x_to_y"] == {
        "inputs": {"inputs": "bytes[?]"},
        "outputs": {"outputs": "float32[?, 1]"},
    }


@corpus_files("[!f]*/*/*")
def test_real_files_are_inspected_or_refused_clearly(run, path):
    status, found, err = run("inspect", path, "--json")
    if not found:
        assert status == 1 and f"feedline: {path}: " in err
        assert path.parts[-3] in ("binary", "request") or path.suffix == ".json" or not path.stat().st_size
    elif status:
        assert path.parts[-3] == "manifest" and "no such file" in found["faults"][0]
    elif found["kind"] != "SavedModel" and "24bit-4byte" not in path.name:
        assert sum(1 for _ in dataset_of(found)) == found["records"] > 0


def test_head(run, clips):
    assert run("head", "m.csv", "--json")[1][4] == {
        "path": str(Path("clips/a/4.wav").resolve()),
        "label": "a",
        "age": None,
    }
    Path("a.bin").write_bytes(bytes([0, 2, 7, 8]))
    for layout, options, expected in [
        ("n: >int16; x: uint8[n]", [], [{"n": 2, "x": [7, 8]}]),
        ("x: int16", ["--option", "byte_order=big"], [{"x": 2}, {"x": 0x708}]),
        ("x: bytes[1]", ["--option", "allow_extra=True"], [{"x": {"b64": "AA=="}}]),
    ]:
        records = run("head", "a.bin", "--layout", layout, *options, "--json")[1]
        assert [{name: value for name, value in row.items() if name != "path"} for row in records] == expected
    fl.write_tfrecord("a", [{"x": [np.nan]}, {"x": [1.0, 2.0]}])
    status, records, err = run("head", "a", "--schema", "x: float32[1]", "--json")
    assert (status, records) == (1, [{"x": ["NaN"]}]) and "a, record 1" in err


def test_verify_lists_all_the_faults(run, clips):
    Path("clips/a/1.wav").unlink()
    Path("clips/a/4.wav").write_bytes(Path("clips/a/4.wav").read_bytes()[:-9])
    Path("clips/a/5.wav").write_text("<html>Not found</html>")
    status, found, _ = run("verify", "m.csv", "--json")
    places = [(fault["place"], fault["field"]) for fault in found["faults"]]
    expected = [(1, "path"), (4, "path"), (5, "path"), (4, "age")]
    assert (status, places) == (1, [(f"m.csv, row {n} (line {n + 2})", field) for n, field in expected])
    assert run("verify", "clips/b")[:2] == (0, "2 records, 0 faults.\n")


def damage(path, *places):
    data = bytearray(Path(path).read_bytes())
    for at in places:
        data[at] ^= 1
    Path(path).write_bytes(data)


def test_verify_checks_every_shard_and_the_schema(run):
    first, second = fl.write_tfrecord("a.tfrecord", [{"x": [n] * (1 + (n == 5))} for n in range(8)], shards=2)
    assert run("verify", "a-*")[0] == 0
    damage(first, 0, -2)
    Path(second).write_bytes(Path(second).read_bytes()[:-1])
    found = run("verify", "a-*", "--schema", "x: int64[1]", "--json")[1]
    places = [f"{path}, record {n}" for path, n in [(first, 0), (first, 3), (second, 1), (second, 3)]]
    assert [fault["place"].partition(" (")[0] for fault in found["faults"]] == places and found["records"] == 8


def test_convert_embeds_or_decodes_files(run, clips, tf):
    status, found, _ = run("convert", "clips", "out.tfrecord.gz", "--shards", 2, "--json")
    assert (status, found["records"]) == (0, 6)
    first = tf.train.Example.FromString(next(iter(tf.data.TFRecordDataset(found["files"], "GZIP"))).numpy()).features
    assert first.feature["path_bytes"].bytes_list.value == [Path("clips/a/1.wav").read_bytes()]
    assert first.feature["class"].bytes_list.value == [b"a"]
    assert run("convert", "m.csv", "out.parquet", "--option", "sample_rate=8000", "--schema", "age: int64 = -1")[0] == 0
    table = pd.read_parquet("out.parquet")
    assert table["age"].tolist() == [0, 1, 2, 3, -1, 5] and table["wave"][2].tolist() == [0.25] * 2400


def test_convert_there_and_back_keeps_all_types(run):
    records = [
        {"m": np.full((n, 2, n), 0.1), "fixed": np.uint8([n, 2]), "t": "é" * n, "b": [b"\xff"] * n, "ok": n == 2}
        for n in (1, 2, 3)
    ]
    schema = "m: float64[?, 2, ?]; fixed: uint8[2]; t: text; b: bytes[?]; ok: bool"
    fl.write_tfrecord("a", records, schema)
    assert run("convert", "a", "b.parquet")[0] == run("convert", "b.parquet", "c", "--shards", 3)[0] == 0
    assert rows(fl.from_tfrecord("c-*")) == plain(records) and str(fl.from_tfrecord("c-00002*").schema) == schema


def test_convert_salvages_and_never_overwrites_unasked(run, tf):
    payloads = [example(tf, n=[n], **{f"own {n}": [1]}).SerializeToString() for n in range(4)]
    damage(write_payloads(tf, "a", payloads), -3)
    assert run("convert", "a", "b")[0] == 1 and sorted(path.name for path in Path().iterdir()) == ["a"]
    status, out, err = run("convert", "a", "b", "--skip-errors")
    assert (status, out) == (0, "Wrote 3 records to 'b'. Skipped 1.\n") and "Skipped a, record 3" in err
    assert [record.numpy() for record in tf.data.TFRecordDataset("b")] == payloads[:3]
    assert run("convert", "b", "a")[0] == 2 and run("verify", "a")[0] == 1
    assert run("convert", "b", "a", "--overwrite")[0] == run("verify", "a")[0] == 0


def test_wrong_cells_and_missing_shards_are_faults(run):
    Path("a.csv").write_text("caffeine,b\n1,oops\n2,\n3,4\n")
    status, found, _ = run("inspect", "a.csv", "--schema", "b: int64", "--json")
    assert (status, found["bad_records"], found["columns"]["b"]["missing"]) == (1, 1, 1)
    assert run("verify", "a.csv", "--schema", "b: int64", "--select", "caffeine")[0] == 0
    Path(fl.write_tfrecord("set/a.tfrecord", {"n": range(9)}, shards=3)[1]).unlink()
    status, out, _ = run("verify", "set")
    assert run("verify", *sorted(Path("set").iterdir()))[0] == 1
    assert run("convert", *sorted(Path("set").iterdir()), "--overwrite")[0] == 2
    assert status == 1 and "a-00001-of-00003.tfrecord is missing" in out


def test_control_characters_and_markup_stay_text(run):
    Path("m\x1b.csv").write_text("[red]a\x1b[2J,n\n" + "[/b]\x1b]0;x\x07\u202e,1\n" * 4 + "x,\n")
    for command in ("inspect", "head", "verify"):
        _, out, err = run(command, "m\x1b.csv")
        assert (out + err).replace("\n", "").isprintable() and "\\x1b" in out
    assert "[red]a" in run("head", "m\x1b.csv")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["inspect", "absent"], 1, "absent: no such file"),
        (["inspect", "m.csv", "clips/a/1.wav"], 2, "must be of one kind"),
        (["head", "m.csv", "--option", "delimeter=;"], 2, "Did you mean 'delimiter'?"),
        (["head", "m.csv", "--schema", "Label: text"], 2, "Did you mean 'label'?"),
        (["head", "m.csv", "--option", "encoding=5"], 2, "wrong type"),
        (["convert", "clips", "out", "--option", "nonsense=1"], 2, "has no option 'nonsense'"),
        (["convert", "clips", "out", "--files", "decode"], 2, "sample_rate="),
        (["convert", "clips", "out", "--layout", "label: uint8[*]"], 2, "have a field 'label'"),
        (["head", "m.csv", "--schema", "label: int64"], 1, "row 0 (line 2), 'label': expected int64"),
        (["convert", "m.csv", "other.csv"], 2, "named like csv"),
        (["convert", "clips", "m.csv/out"], 2, "not a folder"),
    ],
)
def test_mistakes(run, clips, arguments, status, message):
    found, _, err = run(*arguments)
    assert found == status and message in err


def test_it_starts_without_a_framework(clips):
    done = run_python("""
        import atexit, sys
        atexit.register(lambda: print({"tensorflow", "torch", "jax", "keras", "pandas"} & set(sys.modules)))
        from feedline.cli import main
        main(["inspect", "clips"])
    """)
    assert done.returncode == 0 and done.stdout.endswith("set()\n")
    failed = subprocess.run([sys.executable, "-m", "feedline", "head", "absent"], capture_output=True, text=True)
    assert failed.returncode == 1 and "Traceback" not in failed.stderr


def test_a_notebook_shows_plan_schema_and_rows():
    data = fl.from_arrays({"<b>": ["<script>", "x"], "n": [[1, 2], [3]]})
    shown = data.shuffle(0)._repr_html_()
    assert all(part in shown for part in (".shuffle(seed=0)", "n: int64[?]", "&lt;script&gt;", "[1, 2]"))
    assert "<script>" not in shown and "<b>" not in shown
    assert "expected the shape" in data.batch(2)._repr_html_() and "[1, 2]" not in data.cache()._repr_html_()


DAMAGED_MANIFESTS = {
    "m.csv": ('n,word\n1,"a"\n2\n3,"b, c"\n4,"d"e\nn,word\n5,"f\ng"\n6,h,i\n7,j\n', [3, 5, 6, 9]),
    "m.tsv": ('n\tword\n1\t"a\n2\n3\tb "c"\n5\t"f" g\n6\th\ti\n7\tj\n', [3, 6]),
    "m.jsonl": ('{"n": 1}\n{"n": 2\n{"n": 3}\n[4]\n{"n": 5}\n{"n": 7}\n{"n', [2, 4, 7]),
}


@pytest.mark.parametrize("name", DAMAGED_MANIFESTS)
def test_each_bad_line_of_a_manifest_is_listed_and_can_be_skipped(name, run):
    text, lines = DAMAGED_MANIFESTS[name]
    Path(name).write_text(text)
    status, found, _ = run("verify", name, "--json")
    assert [fault["place"] for fault in found["faults"]] == [f"{name}, line {line}" for line in lines]
    assert (status, found["records"]) == (1, 4)
    assert run("convert", name, "out.tfrecord")[0] == 1
    run("convert", name, "out.tfrecord", "--skip-errors")
    assert [record["n"] for record in fl.from_tfrecord("out.tfrecord")] == [1, 3, 5, 7]


def test_a_bad_cell_behind_a_bad_line_keeps_its_line(run):
    Path("m.csv").write_text("n,m\n1,2\n3\n4,\n5,6\n")
    assert "row 1 (line 4), 'm'" in run("verify", "m.csv")[1]


def test_a_cut_file_of_fixed_records_is_salvaged(run):
    Path("a.bin").write_bytes(np.arange(5, dtype="<i4").tobytes()[:-1])
    assert "4 records, 1 fault" in run("verify", "a.bin", "--layout", "n: int32")[1]
    run("convert", "a.bin", "out.tfrecord", "--layout", "n: int32", "--skip-errors")
    assert [record["n"] for record in fl.from_tfrecord("out.tfrecord")] == [0, 1, 2, 3]


def test_convert_skips_what_verify_lists_and_never_leaves_an_empty_file(run, clips):
    Path("cut.wav").write_bytes(Path("clips/a/1.wav").read_bytes()[:500])
    Path("m.csv").write_text("path,n\nclips/a/1.wav,1\ncut.wav,2\n")
    assert run("convert", "m.csv", "out", "--skip-errors")[0] == 0
    Path("m.csv").write_text("path,n\nabsent.wav,3\ncut.wav,4\n")
    status, _, messages = run("convert", "m.csv", "out", "--skip-errors", "--overwrite")
    assert (status, messages.count("Skipped"), column(fl.from_tfrecord("out"))) == (1, 2, [1])


def test_one_value_of_another_type_costs_one_line(run):
    Path("m.jsonl").write_text('{"n": 1}\n{"n": "x"}\n{"n": 3}\n')
    assert run("convert", "m.jsonl", "out", "--skip-errors", "--schema", "n: int64")[0] == 0
    assert column(fl.from_tfrecord("out")) == [1, 3]


def test_a_remedy_has_its_own_line(run):
    Path("m.csv").write_text("a,b\n1,2\n3,4,5\n6,7\n")
    assert "found 3.\nPut quotes" in run("head", "m.csv")[2]


def write_numbers(name, numbers):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"n": numbers}), name)
    elif name.endswith(".csv"):
        pd.DataFrame({"n": numbers, "word": "a"}).to_csv(name, index=False)
    else:
        fl.write_tfrecord(name, {"n": numbers})


@pytest.mark.parametrize("ending", [".snappy.parquet", ".csv", ""])
def test_a_jobs_folder_is_its_data_alone(run, ending):
    for name, numbers in [("part-00000", [0, 1]), ("part-00001", [2]), ("_temporary/0/part-00001", [2])]:
        write_numbers(f"out/{name}{ending}", numbers)
    Path("out/_SUCCESS").touch()
    Path("out/_metadata").write_bytes(b"PAR1")
    for paths in (["out"], ["out/**/*"], sorted(Path("out").iterdir())):
        status, found, err = run("inspect", *paths, "--json")
        assert (status, err, found["records"], column(dataset_of(found))) == (0, "", 3, [0, 1, 2])
        assert run("verify", *paths)[:2] == (0, "3 records, 0 faults.\n")


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ("{}-0000{}-of-00002.tfrecord", "{}-*.tfrecord"),
        ("mnist-{}.tfrecord-0000{}-of-00002", "mnist-{}.tfrecord-*"),
        ("data/{}-0000{}-of-00002-9f2c.parquet", "data/{}-*.parquet"),
        ("Split-{}/data_tfrecord-0000{}-of-00002.gz", "Split-{}/data_tfrecord-*.gz"),
        ("{}/{}/a.parquet", "{}/**/*.parquet"),
        ("{}_{}.csv", "{}_*.csv"),
    ],
)
def test_inspect_keeps_splits_apart(run, form, pattern):
    numbers = {"train": [0, 1, 2, 3], "test": [4, 5]}
    for split, own in numbers.items():
        for shard, part in enumerate(np.split(np.array(own), 2)):
            write_numbers("set/" + form.format(split, shard), part)
    status, found, err = run("inspect", "set", "--json")
    exec(found["python"], namespace := {})
    assert (status, err, found["records"], found["files"]) == (0, "", 6, 4)
    assert found["columns"]["n"]["values"] == {"min": 0, "max": 5}
    for split, own in numbers.items():
        assert column(namespace[split]) == own and found["splits"][split]["records"] == len(own)
        assert repr("set/" + pattern.format(split)) in found["python"]
    out = run("inspect", "set")[1]
    assert f"train, {found['kind']}: 4 records" in out and f"test, {found['kind']}: 2 records" in out
    assert "train and test become one set" in run("convert", "set", "all.tfrecord")[2]


def test_splits_may_differ_in_columns_and_have_any_names(run):
    fl.write_tfrecord("set/train.tfrecord", {"n": [0, 1], "label": [1, 0]}, shards=2)
    for number, name in enumerate(["test_matched", "test_mismatched", "2020 [old]", "import"]):
        fl.write_tfrecord(f"set/{name}.tfrecord", {"n": [number] * 2}, shards=2)
    exec(run("inspect", "set", "--json")[1]["python"], namespace := {})
    found = {name: column(each) for name, each in namespace.items() if isinstance(each, fl.Dataset)}
    others = {"test_matched": [0, 0], "test_mismatched": [1, 1], "data_2020_old": [2, 2], "data_import": [3, 3]}
    assert found == {"train": [0, 1], **others}


def test_lists_of_examples_are_counted_as_raw_records(run, tf):
    one = example(tf, n=[1], x=[0.5]).SerializeToString()
    payloads = [(bytes([10, len(one)]) + one) * count for count in (1, 2, 3)]
    status, found, err = run("inspect", write_payloads(tf, "a", payloads), "--json")
    assert (status, found["records"], column(dataset_of(found), "record")) == (0, 3, payloads)
    assert "expected an Example" in err and "raw=True" in err
    assert run("verify", "a")[:2] == (0, "3 records, 0 faults.\n")


def test_embedded_files_are_not_sought_by_their_paths(run):
    PIL.Image.new("RGB", (5, 3)).save("a.png")
    content = Path("a.png").read_bytes()
    pq.write_table(pa.table({"image": [{"bytes": content, "path": path} for path in (None, "b.png")]}), "a.parquet")
    status, found, _ = run("inspect", "a.parquet", "--json")
    assert (status, column(dataset_of(found), "image.bytes")) == (0, [content] * 2)
    assert run("verify", "a.parquet")[:2] == (0, "2 records, 0 faults.\n")
    assert run("convert", "a.parquet", "b")[0] == 0 and column(fl.from_tfrecord("b"), "image.bytes") == [content] * 2
    pq.write_table(pa.table({"image": [{"bytes": None, "path": "a.png"}]}), "c.parquet")
    assert dataset_of(run("inspect", "c.parquet", "--json")[1])[0]["image"].shape == (3, 5, 3)


def test_a_null_inside_a_list_is_one_fault(run):
    pq.write_table(pa.table({"x": [[1], [None], [3]]}), "a.parquet")
    assert run("inspect", "a.parquet", "--json")[1]["bad_records"] == 1
    assert [fault["place"] for fault in run("verify", "a.parquet", "--json")[1]["faults"]] == ["a.parquet, row 1"]


def test_a_json_array_is_a_manifest(run):
    Path("m.json").write_text(json.dumps([{"n": 1}, {"n": 2}], indent=2))
    assert run("head", "m.json", "--json")[:2] == (0, [{"n": 1}, {"n": 2}])
