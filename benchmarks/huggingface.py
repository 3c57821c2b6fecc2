"""Shuffled documents of tokens from a memory-mapped Hugging Face dataset, in batches of 64, each padded with zeros."""

import numpy as np

from benchmarks.contestants import CORES, Loader, contestant, feedline_loader
from benchmarks.sequences import sum_of_tokens

BATCH = 64


def opened(folder):
    import datasets

    return datasets.load_from_disk(folder, keep_in_memory=False)


@contestant("feedline", "huggingface")
def _(folder):
    import feedline as fl
    import feedline.sources.huggingface  # A release without it is left out.

    batches = fl.from_huggingface(opened(folder)).shuffle(seed=0).batch(BATCH, pad=0)
    return feedline_loader(batches, lambda batch: len(batch["tokens"]), sum_of_tokens)


def padded_tensors(rows):
    """As a data collator does."""
    import torch

    return torch.nn.utils.rnn.pad_sequence([row["tokens"] for row in rows], batch_first=True)


def padded_arrays(batch):
    rows = batch["tokens"]
    padded = np.zeros((len(rows), max(map(len, rows))), np.int32)
    for into, row in zip(padded, rows, strict=True):
        into[: len(row)] = row
    return padded


def padded_arrow(table):
    lists = table["tokens"].combine_chunks()
    lengths = lists.value_lengths().to_numpy()
    padded = np.zeros((len(lengths), lengths.max()), np.int32)
    padded[np.arange(padded.shape[1], dtype=np.int32) < lengths[:, None]] = lists.flatten().to_numpy()
    return padded


def data_loader(dataset, workers, **how):
    import torch

    options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    return Loader(torch.utils.data.DataLoader(dataset, num_workers=workers, **options, **how).__iter__)


@contestant("datasets, torch format", "huggingface")
def _(folder):
    dataset = opened(folder).with_format("torch")
    return data_loader(dataset, CORES, batch_size=BATCH, shuffle=True, collate_fn=padded_tensors)


def by_batches(folder, format_type, pad, workers):
    """The sampler gives a batch's positions at once, so there is no dict for each row."""
    import torch

    dataset = opened(folder).with_format(format_type)
    sampler = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(dataset), BATCH, drop_last=False)
    return data_loader(
        dataset, workers, sampler=sampler, batch_size=None, collate_fn=lambda batch: torch.from_numpy(pad(batch))
    )


for name, *how in [
    ("datasets, NumPy batches", "numpy", padded_arrays, CORES),
    ("datasets, Arrow batches", "arrow", padded_arrow, CORES),
    ("datasets, Arrow batches, no workers", "arrow", padded_arrow, 0),
]:
    contestant(name, "huggingface")(lambda folder, how=how: by_batches(folder, *how))
