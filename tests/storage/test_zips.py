"""Files in a zip equal those in a folder, and what zipfile reads."""

import os
import pickle
import shutil
import struct
import subprocess
import tracemalloc
import unicodedata
import zipfile
import zlib
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED

import fsspec
import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import assert_resumes_at_every_step, column, rows, until_error
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.storage import zip_members, zips
from feedline.storage.files import File
from feedline.storage.listing import matches
from feedline.storage.remote import RemoteObject
from feedline.storage.store import Store

methods = pytest.mark.parametrize("method", [ZIP_STORED, ZIP_DEFLATED], ids=["stored", "deflated"])
FILES = {f"{'ab'[n % 2]}/{n:02}.bin": bytes(range(n, 3 * n)) * 3 for n in (*range(0, 12, 2), *range(1, 12, 2))}


def write(path, files=FILES, method=ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return Path(path)


def write_folder(folder, files=FILES):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


def raw(dataset, name="path"):
    return dataset.map(fl.Raw("uint8[?]"), name)


def contents(dataset):
    return list(map(bytes, column(raw(dataset), "path")))


def routes(dataset, top):
    return [path.partition(f"{top}/")[2] for path in column(dataset, "path")]


def replace(path, old, new):
    content = Path(path).read_bytes()
    assert old in content
    Path(path).write_bytes(content.replace(old, new))


def flip(path, name, at):
    """A bit of a member, counted from its header."""
    content = bytearray(Path(path).read_bytes())
    content[zipfile.ZipFile(path).getinfo(name).header_offset + at] ^= 4
    Path(path).write_bytes(content)


def restated(path, name, **fields):
    """FILES, but the directory says something else of one."""
    with zipfile.ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for each, content in FILES.items():
            archive.writestr(each, content)
        for field, value in fields.items():
            setattr(archive.getinfo(name), field, value)


def assert_loses_only(name, message):
    data, errors = fl.from_files("x.zip/*/*.bin"), []
    records, error = until_error(raw(data))
    assert len(records) == list(FILES).index(name) and f"x.zip/{name}: " in str(error) and message in str(error)
    found = column(raw(data).skip_errors(report=errors.append), "path")
    assert list(map(bytes, found)) == [FILES[each] for each in FILES if each != name] and len(errors) == 1
    with pytest.raises(fl.DataError, match=f"^x.zip/{name}: .*{message}"):
        File.at(f"x.zip/{name}").read()


@methods
def test_a_zip_equals_its_folder(method):
    write("x.zip", method=method), write_folder("x")

    def plan(source):
        return raw(source).split({"a": 0.75, "b": 0.25}, seed=0)["a"].shuffle(3).batch(2, pad=0)

    theirs, ours = fl.from_folders("x"), fl.from_folders("x.zip")
    assert rows(plan(ours)) == rows(plan(theirs)) == rows(pickle.loads(pickle.dumps(plan(ours))))
    assert ours.classes == ["a", "b"] and ours[0]["path"] == os.path.abspath("x.zip/a/00.bin")
    assert_resumes_at_every_step(plan(ours))
    assert sorted(os.listdir()) == ["x", "x.zip"]


@pytest.mark.parametrize("flags", ["-0", "-9", "-D", "-fz", "-fd"])
def test_zips_from_the_zip_command(flags):
    """Stored, deflated, without folder entries, zip64, and with the sizes after each member."""
    if not shutil.which("zip"):
        pytest.skip("The zip command is not installed.")
    write_folder("x", FILES | {"é 猫/ü.bin": b"u" * 99, "a/deep/er.bin": b"", "a/.hidden": b"h"})
    subprocess.run(["zip", "-qr", flags, "x.zip", "x"], check=True)
    theirs, ours = fl.from_folders("x"), fl.from_folders("x.zip")
    assert routes(ours, "x.zip/x") == routes(theirs, "/x") and ours.classes == theirs.classes == ["a", "b", "é 猫"]
    assert rows(raw(ours)) == rows(raw(theirs))


names = st.lists(st.sampled_from(["a", "b", "a.b", "a-b", "a0", ".h", "é", "[a]"]), min_size=1, max_size=3)
pieces = st.sampled_from(["*", "**", "a", "a*", "?", "[ab]*", "*.x", ".*", "[[]a]", "é", "b.x"])


@settings(max_examples=15)
@given(
    files=st.dictionaries(names.map(lambda parts: "/".join(parts) + ".x"), st.binary(max_size=40), min_size=1),
    patterns=st.lists(st.lists(pieces, min_size=1, max_size=3).map("/".join), min_size=8, max_size=8),
)
def test_globs_and_contents_equal_those_of_a_folder(tmp_path_factory, files, patterns):
    top = tmp_path_factory.mktemp("both")
    write_folder(top / "x", files)
    with zipfile.ZipFile(top / "x.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content * 9, (ZIP_STORED, ZIP_DEFLATED)[len(content) % 2])
    for pattern in patterns:
        theirs = sorted({path for path in matches(f"{top}/x/{pattern}") if os.path.isfile(path)})
        assert [path.replace("/x.zip/", "/x/") for path in matches(f"{top}/x.zip/{pattern}")] == theirs
    listed = fl.from_files([f"{top}/x.zip/{name}" for name in files])
    assert contents(listed) == [content * 9 for content in files.values()]


def test_spellings():
    write("x.zip"), write("y.ZIP", {"train/c/1.bin": b"1"}), write("z.zip", {"a/z.bin": b"z"})
    write_folder("real.zip", {"a/r.bin": b"r"})
    for pattern in ("x.zip/**/*.bin", "x.zip/**", "zip://*/*.bin::x.zip", f"zip:///**::file://{os.getcwd()}/x.zip"):
        assert contents(fl.from_files(pattern)) == list(FILES.values())
    assert contents(fl.from_files("[rz]*.zip/a/*")) == [b"r", b"z"]
    assert contents(fl.from_files(["zip://a/z.bin::z.zip", "real.zip/a/r.bin", "z.zip/a/z.bin"])) == [b"z", b"r", b"z"]
    for root in (Path("y.ZIP/train"), "y.ZIP/train/", "zip://train::y.ZIP"):
        assert contents(found := fl.from_folders(root)) == [b"1"] and found.classes == ["c"]
    assert contents(fl.from_folders("real.zip")) == [b"r"] and len(fl.from_folders("zip://::x.zip")) == 12


def test_a_zip_that_is_not_looked_into_is_a_file():
    content = write("x.zip").read_bytes()
    for pattern in ("x.zip", "*.zip", "**/*", "**"):
        assert contents(fl.from_files(pattern)) == [content]


def test_mistakes_in_a_path():
    write("x.zip")
    for attempt, message in [
        (lambda: fl.from_files("x.zip/*.bin"), "no file matches.\nAt its top, the zip has 'a/', 'b/'"),
        (lambda: fl.from_files({"x": "x.zip/{id}.bin"}), "no file matches.\nAt its top"),
        (lambda: fl.from_files("x.zip/a"), "found a folder"),
        (lambda: fl.from_folders("x.zip/c"), "x.zip/c: cannot list it: no such folder in the zip"),
        (lambda: fl.from_folders("absent.zip"), "no such file or directory"),
        (lambda: contents(fl.from_files("x.zip/a/1.bin")), "x.zip/a/1.bin: no such file or folder in the zip"),
        (lambda: contents(fl.from_arrays({"path": [os.path.abspath("x.zip/a")]})), "found a folder"),
        (lambda: fl.from_files("zip://a::x.dat"), "Expected the path of a .zip"),
    ]:
        with pytest.raises((fl.DataError, fl.PlanError), match=message):
            attempt()


def test_an_outer_folder_is_no_class_unasked():
    files = {f"photos/{name}": content for name, content in FILES.items()}
    write("photos.zip", files), write("other.zip", files)
    assert fl.from_folders("photos.zip").classes == ["a", "b"]
    assert fl.from_folders("photos.zip", classes=["b", "a"])[0]["label"] == 1
    assert fl.from_folders("photos.zip", classes=["photos"]).classes == ["photos"]
    with pytest.warns(fl.FeedlineWarning, match="name other.zip/photos"):
        assert fl.from_folders("other.zip").classes == ["photos"]


def test_files_are_joined_across_zips_and_folders():
    write("images.zip", {"img/1.JPG": b"a", "img/2.jpg": b"b"}), write_folder("masks", {"1.png": b"A", "2.png": b"B"})
    data = fl.from_files({"image": "images.zip/img/{id}.jpg", "mask": "masks/{id}.png"})
    expected = [{"image": [97], "mask": [65], "id": "1"}, {"image": [98], "mask": [66], "id": "2"}]
    assert rows(raw(raw(data, "image"), "mask")) == expected
    assert column(fl.from_files({"image": "{part}.zip/img/{id}.jpg"}), "part") == ["images"] * 2


def test_manifests_beside_and_in_a_zip():
    Path("local.bin").write_bytes(b"l")
    cells = ["a/02.bin", "./b/../b/03.bin", "é.bin", os.path.abspath("local.bin"), "zip://a/04.bin::x.zip"]
    Path("m.csv").write_text(manifest := "\n".join(["path", *cells]))
    more = {unicodedata.normalize("NFD", "é.bin"): b"e", "m.csv": manifest, "m/m.jsonl": '{"path": "../a/02.bin"}'}
    write("x.zip", FILES | more)
    expected = [FILES["a/02.bin"], FILES["b/03.bin"], b"e", b"l", FILES["a/04.bin"]]
    assert contents(fl.from_csv("m.csv", root="x.zip")) == contents(fl.from_csv("x.zip/m.csv")) == expected
    assert contents(fl.from_jsonl("x.zip/m/*.jsonl")) == expected[:1]


@methods
def test_files_of_records_in_a_zip(method, monkeypatch):
    monkeypatch.setattr(zip_members, "_SMALL_BYTES", 1000)
    fl.write_tfrecord("x/a.tfrecord", {"n": np.arange(500)}, shards=2)
    pd.DataFrame({"n": np.arange(500)}).to_parquet("x/b.parquet", row_group_size=100)
    write("x.zip", {path.name: path.read_bytes() for path in Path("x").iterdir()}, method)
    for source, name in [(fl.from_tfrecord, "a-*"), (fl.from_parquet, "b.parquet")]:
        assert rows(source(f"x.zip/{name}").shuffle(0)) == rows(source(f"x/{name}").shuffle(0))


def test_zips_from_macos_and_windows():
    litter = {"__MACOSX/a/._1.bin": b"x", "a/.DS_Store": b"x", "a/Thumbs.db": b"x"}
    with zipfile.ZipFile(
        write("x.zip", litter | {"a\\1.bin": b"1", "a\\in\\": b"", "/b/XX.bin": b"2"}), "a"
    ) as archive:
        archive.writestr("./b/Y.bin", b"3")
        info = zipfile.ZipInfo("b/_.bin")
        field = struct.pack("<BI", 1, zlib.crc32(b"b/_.bin")) + "b/猫.bin".encode()
        info.extra = struct.pack("<HH", 0x7075, len(field)) + field
        archive.writestr(info, b"4")
    replace("x.zip", b"XX.bin", "é.bin".encode()), replace("x.zip", b"Y.bin", "ü.bin".encode("cp437"))
    data = fl.from_folders("x.zip")
    assert routes(data, "x.zip") == ["a/1.bin", "b/é.bin", "b/ü.bin", "b/猫.bin"] and data.classes == ["a", "b"]
    assert contents(data) == contents(fl.from_files("x.zip/**/*.bin")) == [b"1", b"2", b"3", b"4"]


def test_more_files_than_a_plain_zip_can_count():
    data = fl.from_files(f"{write('x.zip', dict.fromkeys(map(str, range(65_600)), b'1'), ZIP_STORED)}/6559?")
    assert contents(data) == [b"1"] * 10


def test_offsets_beyond_4_gb_behind_other_bytes():
    with open("x.zip", "wb") as file:
        file.seek(5 << 30)  # A hole, which takes no room.
        with zipfile.ZipFile(file, "w", ZIP_DEFLATED) as archive:
            archive.writestr("a/far.bin", b"far")
    assert contents(fl.from_folders("x.zip")) == [b"far"]


def test_the_directory_is_read_once_and_threads_share_it(monkeypatch, chunk_rows):
    made, directory = [], zips.Directory
    monkeypatch.setattr(zips, "Directory", lambda opened: made.append(1) or directory(opened))
    write("x.zip"), chunk_rows(2)
    data = fl.from_arrays({"path": [os.path.abspath(f"x.zip/{name}") for name in FILES] * 10})
    assert contents(data) == contents(data) == list(FILES.values()) * 10 and len(made) == 1


@methods
def test_a_sound_zip_never_takes_the_slow_way(method, monkeypatch):
    monkeypatch.setattr(zip_members, "_inflated_alone", None)
    write("x.zip", files := FILES | {"c/big.bin": np.random.default_rng(0).bytes(600_000) * 2}, method)
    assert contents(fl.from_folders("x.zip")) == list(files.values())


@methods
@pytest.mark.parametrize(("at", "message"), [(1, "header"), (28, "in the zip"), (32, "header"), (44, "in the zip")])
def test_a_damaged_member_is_lost_alone(method, at, message):
    flip(write("x.zip", method=method), "b/05.bin", at)
    assert_loses_only("b/05.bin", message)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"CRC": 1}, "checksum is wrong"),
        ({"flag_bits": 1}, "encrypted"),
        ({"compress_type": 9}, "packed with Deflate64"),
        ({"external_attr": 0o120777 << 16}, "symbolic link"),
        ({"file_size": 5}, "more than the 5 bytes"),
        ({"file_size": 99}, "has 30 of the 99 bytes"),
        ({"file_size": 1 << 30}, "a size that it cannot have"),
        ({"compress_size": 3}, "ends too soon"),
        ({"compress_size": 500}, "a size that it cannot have"),
        ({"header_offset": 2**64 - 1}, "a place or a size"),
    ],
    ids=str,
)
def test_a_member_that_cannot_be_read_is_lost_alone(fields, message):
    restated("x.zip", "b/05.bin", **fields)
    assert_loses_only("b/05.bin", message)


def test_an_empty_file_may_have_no_deflate_stream():
    restated("x.zip", "a/00.bin", compress_size=0)
    assert contents(fl.from_folders("x.zip")) == list(FILES.values())


def test_a_repeated_name_is_lost_alone():
    write("x.zip", FILES | {"b\\05.bin": b"another"})
    assert_loses_only("b/05.bin", "several files of this name")


@methods
def test_no_flipped_bit_changes_a_file_or_its_name(method):
    files = {"a/1.bin": b"first" * 9, "b/2.bin": b"second" * 9}
    sound = write("x.zip", files, method).read_bytes()
    for at in range(len(sound)):
        Path(name := f"{at}.zip").write_bytes(sound[:at] + bytes([sound[at] ^ 1 << at % 8]) + sound[at + 1 :])
        try:
            assert {path.partition("/")[2]: File.at(path).read() for path in matches(f"{name}/**")} == files, at
        except fl.DataError as error:
            assert name in str(error)


def test_a_zip_that_cannot_be_read_is_refused_at_once():
    sound = write("x.zip").read_bytes()
    nesting = write("x.zip", {"in.zip": sound, "last": bytes(99)}, ZIP_STORED).read_bytes()
    for content, message in [
        (sound[:-30], "the zip is cut short"),
        (nesting[: len(sound) + 90], "the zip is cut short"),
        (b"<html>", "expected a zip"),
        (b"", "expected a zip"),
        (
            write("x.zip", method=zipfile.ZIP_LZMA).read_bytes(),
            "expected it stored or deflated, found it packed with LZMA",
        ),
    ]:
        Path("x.zip").write_bytes(content)
        with pytest.raises(fl.DataError, match=f"^x.zip: {message}"):
            fl.from_folders("x.zip")


def test_a_cut_zip_loses_only_its_own_files():
    write("x.zip"), Path("y.zip").write_bytes(Path("x.zip").read_bytes()[:-1])
    Path("m.csv").write_text("path\nx.zip/a/02.bin\ny.zip/a/02.bin\nx.zip/a/04.bin")
    errors = []
    assert len(rows(raw(fl.from_csv("m.csv")).skip_errors(report=errors.append))) == 2
    assert "row 1" in str(errors[0]) and "y.zip: the zip is cut short" in str(errors[0])


@pytest.mark.parametrize("cell", ["memory://cut/{}.zip/a/02.bin", "zip://a/02.bin::{}.zip"])
def test_a_cache_goes_past_a_cut_zip_until_it_is_mended(cell):
    sound = write("x.zip").read_bytes()
    for content, count in [(sound[:-1], 2), (sound, 3)]:
        Path("y.zip").write_bytes(content)
        fsspec.filesystem("memory").pipe({"cut/x.zip": sound, "cut/y.zip": content})
        data = raw(fl.from_arrays({"path": list(map(cell.format, "xyx"))})).skip_errors(report=str)
        assert column(data.cache("cache"), "path") == [list(FILES["a/02.bin"])] * count


@pytest.mark.parametrize("variable", ["FEEDLINE_MAX_RECORD_BYTES", "FEEDLINE_MAX_INFLATED_BYTES", None])
def test_a_bomb_is_refused_before_it_takes_memory(variable, monkeypatch):
    with zipfile.ZipFile("x.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("bomb", bytes(30 << 20))
        if variable:
            monkeypatch.setenv(variable, "1e6")
        else:
            archive.getinfo("bomb").file_size = 100
    data = raw(fl.from_files("x.zip/*"))
    tracemalloc.start()
    error, peak = until_error(data)[1], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "x.zip/bomb" in str(error) and (variable or "more than the 100 bytes") in str(error) and peak < 10 << 20


def test_a_replaced_zip_is_read_anew_and_spoils_its_cache():
    for files in ({"1": b"old", "2": b"old"}, {"0": b"", "2": b"newer", "1": b"new"}):
        os.replace(write("new.zip", files), "x.zip")
        for _ in range(2):
            data = raw(fl.from_files(["x.zip/1", "x.zip/2"])).cache("cache")
            assert list(map(bytes, column(data, "path"))) == [files["1"], files["2"]]
    opened = File.at("x.zip/1")
    write("x.zip")
    with pytest.raises(fl.DataError, match="changed after it was opened"):
        opened.read()


@methods
def test_stretches_of_a_large_member(method, monkeypatch):
    monkeypatch.setattr(zip_members, "_SMALL_BYTES", 1000)
    monkeypatch.setattr(zip_members, "_PIECE", 3000)
    rng = np.random.default_rng(0)
    content = rng.integers(0, 9, 200_000, np.uint8).tobytes() + bytes(100_000)
    write("x.zip", {"first": b"1", "big": content}, method)
    with pickle.loads(pickle.dumps(File.at("x.zip/big"))).reading() as opened:
        for start, size in [*rng.integers(0, len(content), (30, 2)).tolist(), (0, -1)]:
            assert opened.seek(start) == start and opened.read(size) == content[start:][: size if size >= 0 else None]
    flip(shutil.copy("x.zip", "y.zip"), "big", 50_000)
    with pytest.raises(fl.DataError, match=r"^y\.zip/big: it is damaged"), File.at("y.zip/big").reading() as opened:
        opened.read(1)
    monkeypatch.setattr(zip_members, "_read_through", None)  # Or each of its segments would cost a pass over it.
    with pytest.raises(fl.DataError, match=r"^y\.zip/big: it is damaged"):
        File.at("y.zip/big").read()


@methods
def test_steps_that_read_part_of_a_file(method):
    import av

    Path("x").mkdir()
    soundfile.write("x/long.wav", np.sin(np.arange(640_000) / 9), 8000)
    soundfile.write("x/short.flac", np.sin(np.arange(24_000) / 7), 8000)
    Path("x/m.csv").write_text("path,start,end\nlong.wav,70,71.5\nshort.flac,1,2\nlong.wav,0.5,1")
    with av.open("x/clip.mp4", "w") as video:
        stream = video.add_stream("mpeg4", rate=10, width=32, height=32)
        for shade in range(0, 200, 10):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), shade, np.uint8))))
        video.mux(stream.encode())
    write("x.zip", {path.name: path.read_bytes() for path in Path("x").iterdir()}, method)
    for plan in [
        lambda top: fl.from_csv(f"{top}/m.csv").map(fl.Audio(8000), "path", "start", "end", into="x"),
        lambda top: fl.from_csv(f"{top}/m.csv").map(fl.Duration(), "path", into="x"),
        lambda top: fl.from_files(f"{top}/*.mp4").map(fl.Video(3), "path", into="x"),
    ]:
        assert column(plan("x.zip"), "x") == column(plan("x"), "x")


def test_a_graph_is_refused_if_it_needs_the_paths(tf):
    Path("m.csv").write_text("path\nx.zip/a/02.bin"), Path("chained.csv").write_text("path\nzip://a/02.bin::x.zip")
    folders = fl.from_folders(write("x.zip"))
    for data in (folders, fl.from_csv("m.csv"), fl.from_csv("chained.csv")):
        with pytest.raises(fl.PlanError, match=r"'path' leads into a zip.*Leave out graph=True"):
            raw(data).to_tf(graph=True)
    assert [int(row["label"]) for row in folders.select("label").to_tf(graph=True)] == [0] * 6 + [1] * 6


def test_an_export_is_checked_on_files_that_tensorflow_cannot_open(tf, bucket):
    uri = bucket.upload(write("x.zip", {"a/1.bin": b"\1", "b/2.bin": b"\2"}))
    data = fl.from_folders(uri, storage_options=bucket.options).map(fl.Raw("uint8"), "path", into="x").batch(2)
    fl.export(lambda x: x * 2, "model", data, "x", {"file_bytes": "path"})
    assert fl.Predictor("model").predict({"instances": [{"b64": "Bw=="}]}) == {"predictions": [14]}


def test_a_zip_in_a_store_is_read_in_ranges(bucket, monkeypatch):
    fetched, request = [], RemoteObject._request
    monkeypatch.setattr(RemoteObject, "_request", lambda *given: fetched.append(given[1]) or request(*given))
    rng, options = np.random.default_rng(0), {"storage_options": bucket.options}
    files = {f"{'ab'[n // 300]}/{n:03}.bin": rng.bytes(3000) for n in range(600)}
    uri = bucket.upload(write("x.zip", files))
    assert contents(fl.from_files(f"zip://b/400.bin::{uri}", **options)) == [files["b/400.bin"]]
    assert sum(end - start for start, end in fetched) < 200_000
    fetched.clear()
    assert rows(raw(fl.from_folders(uri, **options)).batch(100)) == rows(raw(fl.from_folders("x.zip")).batch(100))
    assert len(fetched) < 30
    for files in ({"1": b"old"}, {"1": b"new"}):
        bucket.upload(write("x.zip", files))
        data = raw(fl.from_files(f"{bucket.uri}/*.zip/*", **options)).cache("cache")
        assert column(data, "path") == [list(files["1"])]


def test_a_cache_asks_about_the_zip_and_not_each_file(bucket, monkeypatch):
    uri, asked, stamp = bucket.upload(write("x.zip", {str(n): b"1" for n in range(99)})), [], Store.stamp
    monkeypatch.setattr(Store, "stamp", lambda *given: asked.append(1) or stamp(*given))
    for _ in range(2):
        asked.clear()
        assert len(rows(raw(fl.from_files(f"{uri}/*", storage_options=bucket.options)).cache("cache"))) == 99
    assert len(asked) < 20


def test_with_a_local_copy_later_epochs_ask_nothing(bucket, monkeypatch):
    monkeypatch.setenv("FEEDLINE_LOCAL_COPY", "copy")
    data = fl.from_folders(bucket.upload(write("x.zip")), storage_options=bucket.options)
    assert contents(data) == list(FILES.values())
    monkeypatch.setattr(Store, "ask", None)
    assert contents(data) == list(FILES.values())


def test_a_folder_in_a_store_is_a_folder_whatever_its_name(bucket):
    bucket.put("x.zip/a/1.bin", b"1")
    assert contents(fl.from_folders(f"{bucket.uri}/x.zip", storage_options=bucket.options)) == [b"1"]
    assert contents(fl.from_files(f"{bucket.uri}/*.zip/a/*", storage_options=bucket.options)) == [b"1"]
