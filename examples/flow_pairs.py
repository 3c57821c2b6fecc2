"""Augments pairs of frames together with their optical flow: python examples/flow_pairs.py [FOLDER]

FOLDER is laid out like FlyingChairs. Without it, the example writes some pairs of its own.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import feedline as fl
from feedline import augment

FLO = fl.Layout("_: bytes[4] == 'PIEH'; w: int32; h: int32; flow: float32[h, w, 2] @ flow")


def batches(folder):
    names = {"first": "{id}_img1.ppm", "second": "{id}_img2.ppm", "file": "{id}_flow.flo"}
    pairs = fl.from_files({column: folder / name for column, name in names.items()})
    return (
        pairs.map(fl.Image(), "first")
        .map(fl.Image(), "second")
        .map(FLO, "file")
        .map(augment.RandomCrop((320, 448)), "first", "second", "flow", seed=0)
        .map(augment.RandomFlip(), "first", "second", "flow", seed=0)
        .map(augment.ColorJitter(0.4, 0.4, 0.4), "first", "second", seed=0)
        .select("first", "second", "flow")
        .shuffle(seed=0)
        .batch(4)
    )


def errors(first, second, flow):
    """How far the second frame is from the first: where the flow leads, and at the same place."""
    ys, xs = np.mgrid[20 : flow.shape[0] - 20, 20 : flow.shape[1] - 20]
    across, down = np.moveaxis(np.rint(flow[ys, xs]).astype(int).clip(-20, 20), 2, 0)
    return [np.abs(np.int16(second[y, x]) - first[ys, xs]).mean() for y, x in [(ys + down, xs + across), (ys, xs)]]


def write_pairs(folder):
    """In each, a texture moves by some whole pixels."""
    rng = np.random.default_rng(0)
    for number in range(12):
        texture = Image.fromarray(rng.integers(0, 256, (18, 24, 3), np.uint8)).resize((512, 384))
        texture.save(folder / f"{number:05}_img1.ppm")
        motion = rng.integers(-15, 16, 2)
        Image.fromarray(np.roll(texture, motion, (1, 0))).save(folder / f"{number:05}_img2.ppm")
        (folder / f"{number:05}_flow.flo").write_bytes(FLO.encode({"flow": np.full((384, 512, 2), motion)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--figure", help="a PNG file for some of the records, as a model gets them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.folder is None:
            write_pairs(Path(scratch))
        print(train := batches(options.folder or Path(scratch)))
        found = [each for batch in train.take(8) for each in map(errors, *batch.values())]
        print("Mean difference: {:.1f} levels along the flow, {:.1f} without it".format(*np.mean(found, axis=0)))
        if options.figure:
            train.show(4).savefig(options.figure)
