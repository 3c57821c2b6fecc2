import bz2
import gzip
import io
import lzma
import os
import pickle
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import webdataset
from helpers import assert_resumes_at_every_step, column, plain, rows, until_error
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.core import _native

FORMATS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]
PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
PACKERS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
few = settings(max_examples=settings.default.max_examples // 2)


def archive(members, format=tarfile.GNU_FORMAT):
    """Each member is a name and its content, or a TarInfo."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as writer:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                writer.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size, info.mtime = len(member[1]), 1.5  # A fraction gives each one a PAX header.
                writer.addfile(info, io.BytesIO(member[1]))
    return out.getvalue()


def saved(content, name="a.tar"):
    Path(name).write_bytes(content if isinstance(content, bytes) else archive(content))
    return name


def samples(count, first=0):
    return [
        {"key": f"s{n:03}", "bin": bytes([1 + n % 250]) * 700, "cls": n, "txt": f"é{n}"} for n in range(first, count)
    ]


def members_of(records):
    return [
        (f"{record['key']}.{name}", value if isinstance(value, bytes) else str(value).encode())
        for record in records
        for name, value in record.items()
        if name != "key"
    ]


def by_webdataset(paths):
    found = webdataset.WebDataset(paths, shardshuffle=False, empty_check=False)
    return [{"key": each["__key__"]} | {k: v for k, v in each.items() if not k.startswith("__")} for each in found]


def salvaged(dataset):
    faults = []
    return rows(dataset.skip_errors(report=faults.append)), faults


def both_ways(path, **options):
    """What is read in order, which must be what is read by position."""
    found, faults = salvaged(fl.from_tar(path, **options))
    shuffled, same_faults = salvaged(fl.from_tar(path, **options).shuffle(seed=0))
    assert sorted(shuffled, key=str) == sorted(found, key=str)
    assert sorted(map(str, same_faults)) == sorted(map(str, faults))
    return found, faults


def test_it_equals_webdataset_on_the_shards_that_it_wrote():
    rng = np.random.default_rng(0)
    with webdataset.ShardWriter("a-%03d.tar", maxcount=9, verbose=0) as writer:
        for n in range(25):
            values = {"cls": n, "txt": f"naïve {n}\n", "left.npy": rng.random((n, 2)), "json": {"w": n, "tags": ["a"]}}
            writer.write({"__key__": f"v1.2/part/{n}", **values})
    theirs = webdataset.WebDataset("a-{000..002}.tar", shardshuffle=False).decode()
    expected = [
        plain([each[name] for name in ("__key__", "cls", "txt", "left.npy")] + [each["json"]["w"]]) for each in theirs
    ]
    ours = fl.from_tar("a-{000..002}.tar")
    assert ours.schema == fl.Schema("key: text; cls: int64; json: bytes; left.npy: bytes; txt: text")
    ours = ours.map(fl.Npy(), "left.npy", schema="float64[?, 2]").map(fl.Json("w: int32"), "json")
    assert [[row[name] for name in ("key", "cls", "txt", "left.npy", "w")] for row in rows(ours)] == expected
    assert len(ours) == len(expected) == 25


FOLDERS = st.lists(st.sampled_from(["a", "v1.0", "ünï", "x" * 60, ".", "with space"]), max_size=4)
EXTENSIONS = st.lists(st.sampled_from(["jpg", "seg.png", "JSON", "a.b.c"]), min_size=1, unique=True)


@few
@given(st.lists(FOLDERS, min_size=1, max_size=6), EXTENSIONS, st.sampled_from(FORMATS), st.randoms())
def test_any_names_in_any_format_are_read_as_webdataset_does(folders, extensions, format, random):
    members = []
    for n, route in enumerate(folders):
        key = "/".join([*route[: 2 if format == tarfile.USTAR_FORMAT else None], f"k{n}"])
        folder = tarfile.TarInfo(f"folder{n}.d")
        folder.type = tarfile.DIRTYPE
        members += [folder] * (n % 2)
        members += [(f"{key}.{end}", random.randbytes(random.choice([0, 1, 511, 512, 513]))) for end in extensions]
    path = saved(archive(members, format), f"{random.random()}.tar")
    assert both_ways(path) == (by_webdataset(path), [])


@pytest.mark.parametrize("format", ["gnu", "oldgnu", "pax", "ustar", "v7"])
def test_what_the_tar_command_wrote(format):
    folder = Path("data", "d" * (120 if format != "v7" else 5))
    folder.mkdir(parents=True)
    for name, content in members_of(samples(5)):
        (folder / name).write_bytes(content)
    names = ["data", *sorted(map(str, folder.iterdir()))]
    subprocess.run(["tar", f"--format={format}", "--no-recursion", "-b", "128", "-cf", "a.tar", *names], check=True)
    assert both_ways("a.tar") == ([each | {"key": f"{folder}/{each['key']}"} for each in samples(5)], [])


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz"])
def test_a_compressed_shard_with_the_padding_that_bsdtar_gives_a_pipe(ending):
    padded = PACKERS[ending](content := archive(members_of(samples(3)))).ljust(10240, b"\0")
    assert rows(fl.from_tar(saved(padded))) == samples(3)
    for damaged in (padded + padded, PACKERS[ending](content[:3584]).ljust(10240, b"\0")):
        assert "stream is damaged" in until_error(fl.from_tar(saved(damaged)))[1].fact


def test_a_copy_beside_a_shard_is_not_read_as_another():
    os.mkdir("shards")
    for name in ("0.tar", "0.tar.bak"):
        saved(members_of(samples(1)), f"shards/{name}")
    with pytest.raises(fl.DataError, match=r"found shards/0\.tar\.bak too"):
        fl.from_tar("shards")


def test_the_buffer_is_not_copied_for_each_fault(monkeypatch):
    monkeypatch.setattr("feedline.formats.blocks.BLOCK_BYTES", 100_000)
    path = saved([(f"{n}.{end}", b"x") for end in "ab" for n in range(500)])
    dataset, sizes, empty = fl.from_tar(path).shuffle(seed=0).skip_errors(report=id), [], _native.empty
    monkeypatch.setattr(_native, "empty", lambda size: sizes.append(size) or empty(size))
    assert len(rows(dataset.select("a"))) == 500 and sum(sizes) < 5 * os.path.getsize(path)


def test_sizes_that_are_not_octal():
    """As files of 8 GiB have them."""
    plain_header, by_pax = tarfile.TarInfo("a.bin"), tarfile.TarInfo("b.bin")
    by_pax.pax_headers = {"size": "3"}
    header = bytearray(plain_header.tobuf(tarfile.GNU_FORMAT))
    header[124:136], header[148:156] = b"\x80" + (2).to_bytes(11, "big"), b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    content = header + b"hi".ljust(512, b"\0") + by_pax.tobuf(tarfile.PAX_FORMAT) + b"you".ljust(1536, b"\0")
    assert rows(fl.from_tar(saved(bytes(content)))) == [{"key": "a", "bin": b"hi"}, {"key": "b", "bin": b"you"}]


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_shards_stream(ending, chunk_rows):
    chunk_rows(4)
    for number in range(3):
        saved(PACKERS[ending](archive(members_of(samples(10 * number + 10, 10 * number)))), f"{number}.data")
    dataset = fl.from_tar("*.data")
    assert rows(dataset) == samples(30)
    with pytest.raises(fl.PlanError, match=r"compressed files.*window="):
        dataset.shuffle(seed=0)
    assert sorted(column(dataset.shuffle(seed=0, window=8, parts=True), "cls")) == list(range(30))
    assert column(dataset.shard(1, 3, by="part", remainder="uneven"), "cls") == list(range(10, 20))


def test_the_shuffle_is_global_resumes_and_keeps_its_index(monkeypatch):
    os.mkdir("shards")
    for number in range(3):
        saved(members_of(samples(5 * number + 5, 5 * number)), f"shards/{number}.tar")
    expected = column(fl.from_arrays({"cls": np.arange(15)}).shuffle(seed=3), "cls")
    shuffled = fl.from_tar("shards").shuffle(seed=3)
    assert column(shuffled, "cls") == expected
    assert column(pickle.loads(pickle.dumps(shuffled)), "cls") == expected
    assert_resumes_at_every_step(shuffled.select("key").batch(4))
    assert sorted(os.listdir("shards")) == ["0.tar", "1.tar", "2.tar"]
    monkeypatch.delattr("feedline.formats.index._scan")
    assert plain(fl.from_tar("shards/{0,1,2}.tar")[7]) == samples(15)[7]


def test_a_replaced_shard_gives_no_stale_index_or_cache():
    old = fl.from_tar(saved(members_of(samples(4))))
    assert len(old.cache("cache")) == len(old) == 4
    assert rows(fl.from_tar(saved(members_of(samples(9, 2)))).cache("cache")) == samples(9, 2)
    with pytest.raises(fl.DataError, match="changed after it was opened"):
        old[0]


def test_an_extension_that_some_samples_lack():
    path = saved(
        [("a.jpg", b"1"), ("a.txt", b"one"), ("a.cls", b"1"), ("b.jpg", b"2"), ("c.jpg", b"3"), ("c.txt", b"")]
    )
    before, error = until_error(fl.from_tar(path).select("jpg", "txt"))
    assert len(before) == 1
    assert str(error).startswith("a.tar, sample 1 (key 'b', byte 3072), 'txt': the sample has no .txt file.")
    assert "schema=\"txt: text = ''\"" in error.remedy
    assert column(fl.from_tar(path).select("jpg"), "jpg") == [b"1", b"2", b"3"]
    filled = fl.from_tar(path, "txt: text = 'none'; cls: int8 = -1").select("txt", "cls")
    assert rows(filled) == [{"txt": "one", "cls": 1}, {"txt": "none", "cls": -1}, {"txt": "", "cls": -1}]


def test_an_extension_that_only_a_late_sample_has_does_not_vanish():
    path = saved([(f"{n}.jpg", b"x") for n in range(300)] + [("299.txt", b"late")])
    before, error = until_error(fl.from_tar(path))
    assert len(before) == 299 and "key '299'" in error.place and "schema=\"txt: text = ''\"" in error.remedy
    assert column(fl.from_tar(path, "txt: text = ''"), "txt")[-2:] == ["", "late"]
    assert len(rows(fl.from_tar(path).select("jpg"))) == 300
    with pytest.raises(fl.PlanError, match=r"no file for 'jgp'. Did you mean 'jpg'"):
        fl.from_tar(path, "jgp: bytes")


def test_a_column_from_several_extensions():
    path = saved([("a.JPEG", b"1"), ("b.png", b"2"), ("c.png", b"3"), ("c.jpeg", b"4"), ("d.webp", b"5")])
    found, (fault,) = both_ways(path, extensions={"image": ["jpeg", ".PNG", "webp", "gif"]})
    assert found == [{"key": key, "image": image} for key, image in zip("abd", (b"1", b"2", b"5"), strict=True)]
    assert "key 'c'" in fault.place and fault.fact == "the sample has two files for it"


def test_keys_with_dots():
    path = saved([(f"clip.{n}.{end}", b"7") for n in range(100) for end in ("wav", "cls")])
    with pytest.raises(fl.DataError, match="dotted_keys=True"):
        fl.from_tar(path)
    assert both_ways(path, dotted_keys=True)[0] == [{"key": f"clip.{n}", "wav": b"7", "cls": 7} for n in range(100)]
    few = saved([("a.1.wav", b""), ("a.2.wav", b"")], "few.tar")
    assert (len(fl.from_tar(few)), len(fl.from_tar(few, dotted_keys=True))) == (1, 2)  # Each has its own index.


def test_numbers_and_text_as_people_save_them():
    spelt = [b"7", b" 7\r\n", b"\xef\xbb\xbf7\n", b"007", b"+7", b"7.0", b"seven", b"", b"7 8", b"\xe9"]
    found, faults = both_ways(saved([(f"{n}.cls", cell) for n, cell in enumerate(spelt)]))
    assert [record["cls"] for record in found] == [7] * 6
    assert [fault.fact.partition("found ")[2] for fault in faults] == ["'seven'", "an empty cell", "'7 8'", "b'\\xe9'"]
    assert column(fl.from_tar(saved([("a.txt", b"\xef\xbb\xbfhi\n")], "b.tar")), "txt") == ["hi\n"]
    assert column(fl.from_tar(saved([("a.score", b"0.5")], "c.tar"), "score: float32"), "score") == [0.5]


@given(st.lists(st.integers(0, 2**63 - 1) | st.integers(0, 999), min_size=1, max_size=9), st.integers(0, 4))
def test_labels_of_any_length(labels, width):
    path = saved([(f"{n}.cls", b"%0*d" % (width, label)) for n, label in enumerate(labels)])
    assert column(fl.from_tar(path).batch(9), "cls") == [labels]


def test_what_is_part_of_no_sample():
    litter = [("d/._a.jpg", b"x"), ("d/.DS_Store", b"x"), ("__meta__/a.json", b"{}")]
    assert both_ways(saved([*litter, ("d/a.jpg", b"1"), *litter]))[0] == [{"key": "d/a", "jpg": b"1"}]
    with pytest.warns(fl.FeedlineWarning, match="'README'. With no extension"):
        assert len(fl.from_tar(saved([("README", b"x"), ("a.jpg", b"1")], "b.tar"))) == 1
    with pytest.raises(fl.DataError, match=r"c\.tar: the shard has no samples"):
        fl.from_tar(saved([], "c.tar"))
    assert len(fl.from_tar(["c.tar", "a.tar"])) == 1


def test_nothing_is_unpickled_extracted_followed_or_run():
    link = tarfile.TarInfo("b.pkl")
    link.type, link.linkname = tarfile.SYMTYPE, "a.tar"
    found, (fault,) = both_ways(saved([("../a.pkl", pickle.dumps(1)), link]))
    assert found == [{"key": "../a", "pkl": pickle.dumps(1)}] and os.listdir() == ["a.tar"]
    assert "key 'b'" in fault.place and "a link" in fault.fact and not os.path.exists("../a.pkl")
    with pytest.raises(fl.PlanError, match="a command, which is never run"):
        fl.from_tar("pipe:cat a.tar")


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_sparse_file_is_refused_alone(format):
    with open("a.bin", "wb") as file:
        for piece in range(40):
            file.seek(piece << 16)
            file.write(b"x")
    Path("b.bin").write_bytes(b"b")
    subprocess.run(["tar", f"--format={format}", "--sparse", "-cf", "a.tar", "a.bin", "b.bin"], check=True)
    found, faults = both_ways("a.tar")
    if os.stat("a.bin").st_blocks * 512 < 39 << 16:  # The file system has holes.
        assert "key 'a'" in faults[0].place and "sparse" in faults[0].fact
    assert found[-1] == {"key": "b", "bin": b"b"} and len(found) + len(faults) == 2


def test_a_repeated_key():
    records = samples(4)
    path = saved(members_of([*records[:2], records[0], records[2], records[2], records[3]]))
    assert "a.tar, sample 2 (key 's000', byte" in str(until_error(fl.from_tar(path))[1])
    found, faults = both_ways(path)
    assert found == [records[0], records[1], records[3]]
    assert ["second time" in faults[0].fact, "key 's002'" in faults[1].place] == [True, True]
    assert len(fl.from_tar([saved(members_of(records), "b.tar")] * 2)) == 8  # Shards often number from 0.


def test_files_that_are_not_neighbours_name_the_cause():
    path = saved([("a.jpg", b""), ("b.jpg", b""), ("a.cls", b"1"), ("b.cls", b"1")])
    for read in (list, len):
        with pytest.raises(fl.DataError, match="--sort=name"):
            read(fl.from_tar(path))


def spans(content):
    """By key: where the sample starts and ends, and the places of its headers."""
    with tarfile.open(fileobj=io.BytesIO(content)) as reader:
        members = [(m.name[:4], m.offset, m.offset_data, m.offset_data + -(-m.size // 512) * 512) for m in reader]
    own = {key: [member for member in members if member[0] == key] for key, *_ in members}
    return {key: (each[0][1], each[-1][3], [start - 512 for _, _, start, _ in each]) for key, each in own.items()}


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_shard_that_is_cut_anywhere_gives_what_is_whole_and_names_the_key(format):
    content = archive(members_of(samples(4)), format)
    ends = [end for _, end, _ in spans(content).values()]
    for size in [*range(ends[0], ends[-1] + 1, 512), *range(ends[0] + 77, ends[-1] + 512, 1024)]:
        whole = sum(end <= size for end in ends)
        found, (fault,) = both_ways(saved(content[:size], f"{size}.tar"))
        assert found == samples(whole) and "cut short" in fault.fact
        assert f"{size}.tar" in fault.place and any(f"key 's00{n}'" in str(fault) for n in (whole - 1, whole))
        before, error = until_error(fl.from_tar(f"{size}.tar"))
        assert (before, error.place) == (found, fault.place)
        assert fault.fact == f"{error.fact}, which costs the rest of the shard"


@few
@given(st.sampled_from(FORMATS), st.integers(0, 5), st.integers(0, 2), st.integers(0, 511), st.integers(1, 255))
def test_a_damaged_header_costs_its_own_sample(format, sample, member, at, bits):
    records = samples(6)
    content = bytearray(archive(members_of(records), format))
    content[spans(content)[records[sample]["key"]][2][member] + at] ^= bits
    path = saved(bytes(content), f"{format}-{sample}-{member}-{at}-{bits}.tar")
    found, faults = both_ways(path)
    if 148 <= at < 156 and not faults:  # The checksum's last bytes may be spaces or zeros.
        return
    (fault,) = faults
    assert found == records[:sample] + records[sample + 1 :]
    assert path in fault.place and f"key 's00{sample}'" in fault.place and "damaged" in fault.fact
    before, error = until_error(fl.from_tar(path))
    assert (before, error.place) == (records[:sample], fault.place) and fault.fact.startswith(error.fact)


@few
@given(st.integers(3600, 20_000), st.integers(1100, 6000), st.sampled_from(["zeros", "noise", "lost"]))
def test_a_damaged_stretch_never_gives_a_wrong_or_defaulted_value(start, size, kind):
    """It always covers a header here, since tar cannot tell of any other."""
    records = samples(10)
    content = archive(members_of(records))
    patch = {"zeros": bytes(size + 512), "noise": np.random.default_rng(size).bytes(size + 512), "lost": b""}[kind]
    size += 512 if patch else size % 512 == 0
    path = saved(content[:start] + patch + content[start + size :], f"{start}-{size}-{kind}.tar")
    found, faults = both_ways(path, schema="txt: text = ''; cls: int64 = -1")
    reach = start - 512, start + size + (0 if patch else 2048)
    untouched = [key for key, (first, end, _) in spans(content).items() if end <= reach[0] or first >= reach[1]]
    assert faults and all(record in records for record in found)
    assert set(untouched) <= {record["key"] for record in found}


def test_an_archive_within_a_damaged_sample_is_not_taken_for_samples():
    content = bytearray(archive([("a.bin", b"1"), ("b.bin", archive([("inner.bin", b"2")])), ("c.bin", b"3")]))
    content[1024 + 140] ^= 1
    found, (fault,) = both_ways(saved(bytes(content)))
    assert [record["key"] for record in found] == ["a", "c"] and "the header of 'b.bin'" in fault.fact


def test_zeros_that_are_not_the_end():
    first, second = archive(members_of(samples(2))), archive(members_of(samples(4, 2)))
    found, (fault,) = both_ways(saved(first + second))
    assert found == samples(4) and "tar --concatenate" in fault.remedy
    found, (fault,) = both_ways(saved(first + bytes(51_200), "unfinished.tar"))
    assert found == samples(2) and "more zeros" in fault.fact


def test_a_damaged_compressed_shard_costs_no_other():
    packed = gzip.compress(archive([(f"{n:04}.bin", np.random.default_rng(n).bytes(9000)) for n in range(100)]))
    paths = [saved(packed[: len(packed) // 2], "cut.tgz"), saved(packed, "whole.tgz")]
    found, (fault,) = salvaged(fl.from_tar(paths))
    assert 145 < len(found) <= 150 and found[:-100] == found[-100:][: len(found) - 100]
    assert f"cut.tgz, sample {len(found) - 100}" in fault.place and "key '00" in str(fault)
    assert "gzip stream is cut short" in fault.fact
    assert "earlier samples may be wrong" in until_error(fl.from_tar(saved(packed[:-8] + bytes(8), "sum.tgz")))[1].fact


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_later_step_names_the_key(pack):
    path = saved(pack(archive([("a.npy", b"no array")])))
    with pytest.raises(fl.DataError, match=r"a\.tar, sample 0 \(key 'a', byte 0\), 'npy': expected a \.npy"):
        list(fl.from_tar(path).map(fl.Npy(), "npy", schema="float32[?]"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_sample_past_the_limit_is_refused_alone(pack, monkeypatch):
    monkeypatch.setenv("FEEDLINE_MAX_RECORD_BYTES", "100000")
    big = [("b.bin", b"x" * 3_000_000), ("b.cls", b"2")]
    path = saved(pack(archive([("a.bin", b""), ("a.cls", b"1"), *big, ("c.bin", b""), ("c.cls", b"3")])))
    found, (fault,) = salvaged(fl.from_tar(path))
    assert [record["cls"] for record in found] == [1, 3]
    assert "key 'b'" in fault.place and "more than 100,000 bytes" in fault.fact


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"pattern": "a-{0..2}.tar"}, fl.DataError, "a-2.tar: no such file"),
        ({"pattern": "a-{0..9999999}.tar"}, fl.PlanError, "more than 1,000,000 files"),
        ({"pattern": "notes.txt"}, fl.DataError, "not a tar file"),
        ({"schema": "bin: float32[4]"}, fl.PlanError, "such as Npy"),
        ({"schema": "key: int64"}, fl.PlanError, "'key' is text"),
        ({"extensions": ["bin"]}, fl.PlanError, "extensions must be like"),
        ({"extensions": {"a": "bin", "b": "bin"}}, fl.PlanError, "to both 'a' and 'b'"),
        ({"extensions": {"image": "jpg"}}, fl.PlanError, "no file for 'image'"),
    ],
)
def test_what_is_refused_when_it_is_built(arguments, kind, message):
    saved(members_of(samples(1)), "a-0.tar"), saved(members_of(samples(1)), "a-1.tar")
    saved(b"Some notes.\n" * 100, "notes.txt")
    with pytest.raises(kind, match=message):
        fl.from_tar(**{"pattern": "a-0.tar"} | arguments)


def test_shards_in_an_object_store(bucket):
    for number in range(2):
        content = archive(members_of(samples(20 * number + 20, 20 * number)))
        bucket.put(f"a-{number}.tar", content)
        bucket.put(f"b-{number}.tar.gz", gzip.compress(content))
    stored = fl.from_tar(f"{bucket.uri}/a-{{0..1}}.tar", storage_options=bucket.options)
    assert sorted(rows(stored.shuffle(seed=0)), key=str) == rows(stored) == samples(40)
    assert rows(fl.from_tar(f"{bucket.uri}/b-*.tar.gz", storage_options=bucket.options)) == samples(40)
