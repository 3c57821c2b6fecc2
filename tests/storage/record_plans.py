"""Files of records, and ways to read them, that the tests of both servers use."""

import numpy as np
import pandas as pd

import feedline as fl

PLANS = [
    lambda root, **o: fl.from_tfrecord(f"{root}/a-*", **o),
    lambda root, **o: fl.from_tfrecord(f"{root}/a-*", **o).shuffle(1).batch(500),
    lambda root, **o: fl.from_tfrecord(f"{root}/b.gz", **o),
    lambda root, **o: fl.from_parquet(f"{root}/c.parquet", **o).shuffle(1),
    lambda root, **o: fl.from_records(f"{root}/d.bin", "x: float32[9]", **o).shuffle(1).batch(500),
    lambda root, **o: fl.from_jsonl(f"{root}/*.jsonl", **o),
]


def write_records(root, count):
    table = {"n": np.arange(count), "x": np.random.default_rng(0).random((count, 9), "f4")}
    fl.write_tfrecord(f"{root}/a.tfrecord", table, shards=3), fl.write_tfrecord(f"{root}/b.gz", table)
    frame = pd.DataFrame({"n": table["n"]})
    frame.to_parquet(f"{root}/c.parquet", row_group_size=count // 3)
    table["x"].tofile(f"{root}/d.bin")
    frame.to_json(f"{root}/e.jsonl", orient="records", lines=True)
