"""A pipeline for each source, operation and kind of step, written as a user of 0.1.0 would.

Saved states hold a hash of this code, so add to it, but never change what is here.
"""

import dataclasses
import datetime
import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

import feedline as fl

COUNT = 14


def draw(n, rng):
    """Raw bits, since NumPy may change how it turns them into distributions."""
    return int(rng.bit_generator.random_raw() % 10**6)


def shift(n, by):
    return n + by


def pieces(n, rng):
    return [draw(n, rng) for _ in range(n % 3)]


def odd_ones_fail(n):
    if n % 4 == 3:
        raise ValueError("no good")
    return n


def generate(epoch):
    for n in range(COUNT):
        yield {"n": n + 100 * epoch}


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, n):
        return n * self.factor

    def twice(self, n):
        return 2 * self(n)


@dataclasses.dataclass(frozen=True)
class Gain(fl.Step):
    factor: int

    def output_type(self, given):
        return given

    def __call__(self, n):
        return n * self.factor


class WholeColumns(fl.Step):
    def output_type(self, first, second):
        return "total: int64; gap: int64"

    def __call__(self, first, second):
        return {"total": first + second, "gap": first - second}

    def apply_column(self, first, second):
        return self(first, second)


class Jitter(fl.Step):
    def output_type(self, given):
        return "int64"

    def __call__(self, n, rng):
        return draw(n, rng)


def write_inputs():
    """Into the working folder. They are kept, since another version of a library writes other bytes."""
    numbers = list(range(COUNT))
    Path("table.csv").write_text(
        "path,n,score,word,day\n"
        + "".join(f"clips/{n % 2}/{n % 4}.wav,{n},{n / 4},w{n},2024-01-{n + 1:02}\n" for n in numbers)
    )
    Path("bare.tsv").write_text("".join(f"{n}\t{n / 2}\n" for n in numbers))
    lines = [{"n": n, "who": {"age": n * 2}, "ids": [n] * (n % 3 + 1), "day": f"2024-01-{n + 1:02}"} for n in numbers]
    Path("table.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    for part, own in enumerate([numbers[:5], numbers[5:]]):
        days = [datetime.date(2024, 1, n + 1) for n in own]
        table = pa.table({"n": own, "ids": [[n] * (n % 3) for n in own], "day": days})
        pq.write_table(table, f"part-{part}.parquet", row_group_size=4, store_schema=False, write_statistics=False)
    Path("fixed.bin").write_bytes(b"head" + np.int32([[n, -n] for n in numbers]).tobytes())
    records = [{"n": n, "ids": [n] * (n % 3 + 1)} for n in numbers]
    fl.write_tfrecord("plain", records, "n: int64; ids: int64[?]", shards=2)
    fl.write_tfrecord("packed", records, "n: int64; ids: int64[?]", shards=2, compression="gzip")
    for n in range(4):
        Path(f"clips/{n % 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"clips/{n % 2}/{n}.wav", np.sin(np.arange(64 + 8 * n) * (n + 1)) / 2, 8000)
    PIL.Image.new("RGB", (3, 2), (9, 8, 7)).save("a.png")
    np.save("a.npy", np.int16([1, 2]))
    Path("frame.csv").write_text("a,b\n1.5,2\n")


def sources():
    columns = {"n": np.arange(COUNT), "ids": [[n] * (n % 3 + 1) for n in range(COUNT)], "word": list("abcdefghijklmn")}
    return {
        "arrays": fl.from_arrays(columns),
        "frame": fl.from_arrays(pd.DataFrame(columns)),
        "arrow": fl.from_arrays(pa.table(columns)),
        "csv": fl.from_csv("table.csv"),
        "csv with names": fl.from_csv("bare.tsv", ["n", "half"]),
        "jsonl": fl.from_jsonl("table.jsonl"),
        "parquet": fl.from_parquet("part-*.parquet").select("n", "ids"),
        "records": fl.from_records("fixed.bin", "n: int32; minus: int32", header_bytes=4),
        "tfrecord": fl.from_tfrecord("plain-*"),
        "raw tfrecord": fl.from_tfrecord("plain-*", raw=True).map(fl.Example("n: int64"), "record"),
        "gzip tfrecord": fl.from_tfrecord("packed-*"),
        "files": fl.from_files("clips/*/*.wav").map(lambda path: int(path[-5]), "path", into="n"),
        "folders": fl.from_folders("clips").map(lambda path: int(path[-5]), "path", into="n"),
        "generator": fl.from_generator(generate),
    }


def operations(data):
    """Each is applied to an indexed dataset and to a stream."""
    quiet, other = {"report": lambda error: None}, data.map(functools.partial(shift, by=50), "n")
    faulty = data.map(odd_ones_fail, "n")
    return {
        "take and skip": data.skip(3).take(8),
        "repeat": data.take(4).repeat(3),
        "endless repeat": data.take(3).repeat().take(8),
        "nested repeats": data.take(2).repeat(2).repeat().take(9),
        "window": data.shuffle(5, window=6),
        "filter": data.filter(lambda n: n % 3 != 1, "n"),
        "flat_map": data.flat_map(pieces, "n", into="piece", seed=4, schema="int64"),
        "batch": data.batch(4, pad=0),
        "batch dropping": data.batch(4, pad=-1, pad_multiple=2, mask=True, drop_last=True),
        "ragged batch": data.batch(3, ragged=True),
        "bucket": data.bucket("ids", 2),
        "bucket by budget": data.bucket("ids", budget=6, boundaries=[1, 2]),
        "shard": data.shard(2, 3),
        "shard dropping": data.shard(1, 3, remainder="drop"),
        "shard of batches": data.batch(3, pad=0).shard(1, 2),
        "filter after shard": data.shard(0, 2).filter(lambda n: n != 4, "n"),
        "skip_errors": faulty.skip_errors(**quiet),
        "skip_errors after shard": faulty.shard(1, 2).skip_errors(limit=0.9, **quiet),
        "cache": faulty.skip_errors(**quiet).cache().shuffle(1),
        "cache on disk": data.take(4).repeat(2).cache("cache").shuffle(1),
        "concat": fl.concat(data.take(3), other.skip(9)),
        "endless mix": fl.mix(data.take(3).repeat(), other, weights=[1, 3]).take(12),
        "zip": fl.zip(data, other.map(draw, "n", into="side", seed=9).select("side")),
    }


def indexed_operations(data):
    shares, classed = {"a": 0.6, "b": 0.4}, data.map(lambda n: n % 3, "n", into="class")
    return {
        "shuffle": data.shuffle(2**63 + 5),
        "two shuffles": data.shuffle(1).take(9).shuffle(2),
        "shuffled repeat": data.take(4).shuffle(1).repeat(3),
        "filter after shuffle": data.shuffle(1).filter(lambda n: n > 4, "n"),
        "bucket after shuffle": data.shuffle(1).bucket("ids", 2),
        "split": data.split(shares, 3)["a"],
        "stratified split": classed.split(shares, 3, stratify="class")["a"],
        "grouped split": classed.split(shares, 3, group="class")["a"],
        "keyed split": data.split(shares, 3, key="word")["a"],
        "mix": fl.mix(data.take(3), data.skip(6)),
        "weighted mix": fl.mix(data.take(3).shuffle(0), data.skip(6), weights=[2, 1]),
    }


def users_steps(data):
    return {
        "lambda": data.map(lambda n: n + 1, "n"),
        "whole record": data.map(lambda record: {"size": len(record["ids"])}),
        "partial": data.map(functools.partial(shift, by=3), "n"),
        "callable object": data.map(Scale(3), "n"),
        "method": data.map(Scale(3).twice, "n"),
        "library function": data.map(np.negative, "n"),
        "batched": data.map(lambda n: n * 2, "n", batched=True),
        "one at a time": data.map(draw, "n", into="own", seed=1, workers=1),
        "processes": data.map(lambda n, rng: int(rng.bit_generator.random_raw() % 99), "n", seed=1, processes=True),
        "two seeded steps": data.map(draw, "n", into="own", seed=0).map(draw, "n", into="again", seed=0),
        "step with fields": data.map(Gain(9), "n"),
        "step for columns": data.map(WholeColumns(), "n", "n"),
        "seeded step": data.map(Jitter(), "n", into="own", seed=2),
        "stand-in": data.map(draw, "n", into="own", seed=1, serve=lambda n: n),
    }


def built_in_steps(data):
    """Only their states count, so their results are left out."""
    waves = fl.from_csv("table.csv").map(fl.Audio(8000), "path", into="wave")
    resampled = waves.map(fl.Resample(8000, 16_000), "wave")
    files = fl.from_arrays({"n": range(3), "image": ["a.png"] * 3, "npy": ["a.npy"] * 3, "csv": ["frame.csv"] * 3})
    files = files.map(dict, schema="image: path; npy: path; csv: path")
    packed = fl.from_arrays({"n": range(3), "text": [b"AQIDBA=="] * 3}).map(fl.Base64(), "text")
    plans = {
        "Audio": fl.from_csv("table.csv").map(fl.Audio(mono=False), "path"),
        "Spectrogram": waves.map(fl.FixLength(64), "wave").map(fl.Spectrogram(16, 8, power=1), "wave"),
        "LogMel": resampled.map(fl.LogMel(16_000, 32, 8, 2, convention="librosa"), "wave"),
        "MFCC": waves.map(fl.MFCC(8000, 32, 8, 4, 2), "wave"),
        "Image": files.map(fl.Image(), "image", into="a").map(fl.Image((2, 2), channels=1), "image"),
        "Npy": files.map(fl.Npy(), "npy"),
        "Frame": files.map(fl.Frame(["a"]), "csv", into="a").map(fl.Frame(lambda frame: frame["b"]), "csv"),
        "Layout": packed.map(fl.Layout("a: uint8; b: uint8[3]"), "text"),
        "Raw": packed.map(fl.Raw("int16[?]", byte_order="big"), "text"),
        "Lookup": data.map(fl.Lookup.fit(data, "word"), "word").map(fl.OneHot(COUNT), "word"),
        "Normalize": data.map(fl.Normalize(2, 4), "ids"),
    }
    return {name: plan.select("n") for name, plan in plans.items()}


def mixed_up(data):
    return data.shuffle(7) if "(indexed)" in repr(data) else data.shuffle(7, window=5)


def pipelines():
    """The inputs are in the working folder. Each ends in a draw, which shows its records' keys and epochs."""
    read = sources()
    table, stream = read["arrays"], read["gzip tfrecord"]
    groups = {
        "in order": read,
        "shuffled": {name: mixed_up(data) for name, data in read.items()},
        "indexed": operations(table) | indexed_operations(table),
        "streamed": operations(stream),
        "user's": users_steps(table.take(5)),
        "built-in": {name: plan.take(3) for name, plan in built_in_steps(table).items()},
    }
    return {
        f"{group}: {name}": plan.map(draw, "n", into="draw", seed=11)
        for group, plans in groups.items()
        for name, plan in plans.items()
    }


def in_world(rank, world):
    """For states that have moved between numbers of ranks."""
    data = fl.from_arrays({"n": np.arange(COUNT)}).shuffle(3).map(draw, "n", into="draw", seed=1)
    return data.shard(rank, world).batch(2).repeat(3)
