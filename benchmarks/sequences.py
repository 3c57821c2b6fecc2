"""Records that are made of other records.

tokens: shuffled documents, whole, in rows of 2,048 with segments and positions, in batches of 8. An item is a document.
series: every window of 128 steps of a table, shuffled, as float32[256, 128, 16].
"""

import numpy as np

from benchmarks.contestants import (
    Loader,
    contestant,
    feedline_contestants,
    feedline_loader,
    files,
    groups,
    in_threads,
    tf_contestant,
    torch_batches,
)

LENGTH, ROWS = 2048, 8
SIZE, BATCH = 128, 256


def packed(documents, window=None):
    batches = documents.shuffle(seed=0, window=window).pack("tokens", length=LENGTH).batch(ROWS)
    return feedline_loader(batches, lambda batch: int(batch["tokens_segment"].max(axis=1).sum()), sum_of_tokens)


def sum_of_tokens(batch):
    return batch["tokens"].sum(dtype=np.float64).item()


def from_parquet(folder):
    import feedline as fl
    import feedline.augment  # A release without it has no pack or window either, and is left out.

    return fl.from_parquet(folder / "*.parquet")


@contestant("feedline", "tokens")
def _(folder):
    return packed(from_parquet(folder).cache(folder.parent / "tokens-cache"))


@contestant("feedline, from Parquet", "tokens")
def _(folder):
    return packed(from_parquet(folder))


@contestant("feedline, streamed", "tokens")
def _(folder):
    return packed(from_parquet(folder), window=10_000)


def with_grain(folder, packer):
    import grain
    import pyarrow.parquet as pq

    documents = [{"tokens": row} for row in pq.read_table(files(folder))["tokens"].to_numpy()]
    shuffled = grain.MapDataset.source(documents).shuffle(0).to_iter_dataset(grain.ReadOptions(0, 0))
    rows = getattr(grain.experimental, packer)(shuffled, length_struct={"tokens": LENGTH}, num_packing_bins=64)
    return Loader(rows.batch(ROWS).__iter__, lambda batch: int(batch["tokens_segment_ids"].max(1).sum()), sum_of_tokens)


contestant("Grain first-fit, from memory", "tokens")(lambda folder: with_grain(folder, "FirstFitPackIterDataset"))
contestant("Grain best-fit, from memory", "tokens")(lambda folder: with_grain(folder, "BestFitPackIterDataset"))


@contestant("floor: Parquet alone", "tokens")
def _(folder):
    import pyarrow.parquet as pq

    return Loader(lambda: map(pq.read_table, files(folder)), total=None)


@feedline_contestants("series", graph=False)
def _(folder):
    return from_parquet(folder).group().window(size=SIZE).shuffle(seed=0).batch(BATCH), lambda batch: len(batch["x"])


def steps_in(folder):
    import pyarrow.parquet as pq

    return pq.read_table(folder / "series.parquet")["x"].combine_chunks().flatten().to_numpy().reshape(-1, 16).copy()


@tf_contestant("tf.data, by Keras", "series")
def _(folder):
    """On a tenth of the table, since it is slow."""
    import keras

    cut = keras.utils.timeseries_dataset_from_array
    return cut(steps_in(folder)[:20_000], None, SIZE, batch_size=BATCH, shuffle=True), len, None


@contestant("torch DataLoader", "series")
def _(folder):
    steps = steps_in(folder)
    starts = np.random.default_rng(0).permutation(len(steps) - SIZE + 1)
    return Loader(torch_batches(lambda start: steps[start : start + SIZE], starts, BATCH))


@contestant("floor: NumPy gather", "series")
def _(folder):
    windows = np.lib.stride_tricks.sliding_window_view(steps_in(folder), (SIZE, 16))[:, 0]
    return Loader(in_threads(windows.__getitem__, groups(np.random.default_rng(0).permutation(len(windows)), BATCH)))
