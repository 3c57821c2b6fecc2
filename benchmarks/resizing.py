"""Resizes random boxes of photographs to 224 x 224 on one thread: python -m benchmarks.resizing [FOLDER]

It prints each library's time, and its largest difference from Pillow. One that is not installed is left out.
"""

import io
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

import feedline as fl
from benchmarks import data
from benchmarks.photos import SIDE, random_box


def pillow():
    return lambda crop: np.asarray(Image.fromarray(crop).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def opencv():
    import cv2

    cv2.setNumThreads(0)
    return lambda crop: cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def opencv_without_antialiasing():
    import cv2

    return lambda crop: cv2.resize(crop, (SIDE, SIDE))


def pic_scale():
    import pic_scale

    return lambda crop: np.asarray(pic_scale.resize(Image.fromarray(crop), (SIDE, SIDE), pic_scale.Resampling.BILINEAR))


def cykooz():
    import cykooz_resizer as library

    resizer = library.Resizer()
    options = library.ResizeOptions(resize_alg=library.ResizeAlg.convolution(library.FilterType.bilinear))

    def resize(crop):
        source = library.ImageData(crop.shape[1], crop.shape[0], library.PixelType.U8x3, crop.tobytes())
        resizer.resize(source, result := library.ImageData(SIDE, SIDE, library.PixelType.U8x3), options)
        return np.frombuffer(result.get_buffer(), np.uint8).reshape(SIDE, SIDE, 3)

    return resize


def kornia():
    import kornia_rs

    return lambda crop: kornia_rs.imgproc.resize(crop, (SIDE, SIDE), "bilinear")


def pyvips():
    import pyvips

    def resize(crop):
        image = pyvips.Image.new_from_array(crop)
        return image.resize(SIDE / crop.shape[1], vscale=SIDE / crop.shape[0], kernel="linear").numpy()

    return resize


def best_microseconds(work, count):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in work():
            pass
        times.append((time.perf_counter() - start) / count * 1e6)
    return min(times)


def report(name, work, expected):
    difference = max(np.abs(np.int16(own) - other).max() for own, other in zip(work(), expected, strict=True))
    print(f"{name:30}{best_microseconds(work, len(expected)):8.0f} µs {difference:5} levels")


def main(folder="build/workloads"):
    os.environ.update(RAYON_NUM_THREADS="1", VIPS_CONCURRENCY="1")
    data.prepare(Path(folder), "photos")
    contents = [path.read_bytes() for path in sorted(Path(folder).glob("photos/*/*"))[::5]]
    random.seed(0)
    crops = [np.asarray(image.crop(random_box(*image.size))) for image in map(Image.open, map(io.BytesIO, contents))]
    expected = list(map(pillow(), crops))
    ours = fl.from_arrays({"x": crops}, schema="x: uint8[?, ?, 3]").cache().map(fl.Resize((SIDE, SIDE)), "x")
    report("feedline", lambda: (row["x"] for row in ours.options(workers=0)), expected)
    for library in (pillow, opencv, opencv_without_antialiasing, pic_scale, cykooz, kornia, pyvips):
        try:
            resize = library()
        except ModuleNotFoundError:
            continue
        report(library.__name__, lambda resize=resize: map(resize, crops), expected)
    # At an eighth of the size and in grey, little is left but the Huffman code, which a crop cannot spare.
    for name, options in [("JPEG, whole", {}), ("JPEG, its code alone", {"colorspace": "GRAY", "min_width": 1})]:
        work = lambda options=options: [simplejpeg.decode_jpeg(each, **options).shape for each in contents]  # noqa: E731
        print(f"{name:30}{best_microseconds(work, len(contents)):8.0f} µs")


if __name__ == "__main__":
    main(*sys.argv[1:])
