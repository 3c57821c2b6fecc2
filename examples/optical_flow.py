"""Reads a binary format whose header gives the shape: python examples/optical_flow.py [FOLDER]

FOLDER holds Middlebury .flo files. Without it, the example writes some of its own.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import feedline as fl

FLO = fl.Layout("_: bytes[4] == 'PIEH'; w: int32; h: int32; flow: float32[h, w, 2]")


def write_flows(folder):
    """Each moves 3 pixels right and 4 down, at a size of its own."""
    for number in range(20):
        (folder / f"{number:02}.flo").write_bytes(FLO.encode({"flow": np.full((30 + number, 40, 2), [3, 4])}))


def mean_motion(folder):
    batches = fl.from_files(folder / "*.flo").map(FLO, "path").select("flow").batch(8, pad=0, mask=True)
    print(batches)
    lengths = [np.linalg.norm(batch["flow"], axis=-1)[batch["flow_mask"]] for batch in batches]
    print(f"Mean motion: {np.concatenate(lengths).mean():.3f} pixels")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    folder = parser.parse_args().folder
    with tempfile.TemporaryDirectory() as scratch:
        if folder is None:
            write_flows(folder := Path(scratch))
        mean_motion(folder)
