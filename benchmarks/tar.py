"""tar_small: four tar shards -> float32[512] and a label -> batches of 256."""

import numpy as np

from benchmarks.contestants import CORES, Loader, contestant, feedline_loader, files, in_threads


def _count(batch):
    return len(batch[1])


@contestant("WebDataset", "tar_small")
def _(folder):
    import torch
    import webdataset

    batches = webdataset.WebDataset(files(folder), shardshuffle=False).decode().to_tuple("npy", "cls").batched(256)
    return Loader(
        torch.utils.data.DataLoader(batches, None, num_workers=CORES, persistent_workers=True).__iter__, _count
    )


@contestant("DALI (CPU)", "tar_small")
def _(folder):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=256, num_threads=CORES, device_id=None)
    def pipeline():
        data, label = fn.readers.webdataset(paths=files(folder), ext=["npy", "cls"])
        return fn.decoders.numpy(data), label

    built = pipeline()
    # It leaves the labels as text, and has no last short batch, so its values are not compared.
    return Loader(lambda: (built.run() for _ in range(40_000 // 256)), _count, None)


@contestant("floor: reading the shards", "tar_small")
def _(folder):
    def read(path):
        buffer = np.empty(4 << 20, np.uint8)
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    return Loader(in_threads(read, files(folder)), lambda _: 10_000, None)


def _feedline(finish):
    def build(folder):
        import feedline as fl

        if not hasattr(fl, "from_tar"):  # An earlier release runs beside this one.
            raise ModuleNotFoundError(name="a feedline that reads tar shards")
        arrays = fl.from_tar(files(folder)).map(fl.Npy(), "npy").select("npy", "cls")
        return feedline_loader(finish(arrays), lambda batch: len(batch["cls"]))

    return build


contestant("feedline", "tar_small")(_feedline(lambda data: data.batch(256)))
contestant("feedline, shuffled", "tar_small")(_feedline(lambda data: data.shuffle(seed=0).batch(256)))
