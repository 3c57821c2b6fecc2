"""Files in a zip beside the same files in a folder and beside zipfile, and the memory that 200,000 of them take."""

import io
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np

import feedline as fl

ROUNDS, MANY = 5, 200_000

_MEMORY = """
import sys, time
import feedline as fl
from_folders, step = fl.from_folders, fl.Raw("uint8")

def megabytes(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name)) / 1000

before, start = megabytes("VmRSS"), time.process_time()
data = from_folders(sys.argv[1]).map(step, "path")
seconds, held, peak = time.process_time() - start, megabytes("VmRSS") - before, megabytes("VmHWM") - before
print(f"{sys.argv[1]:16}{len(data):8,} files listed in {seconds:.1f} s: {held:.0f} MB, at the peak {peak:.0f} MB")
"""


def in_classes(contents):
    return {f"{n % 100:02}/{n:06}.bin": content for n, content in enumerate(contents)}


def write_zip(path, files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for route in sorted(files):
            archive.writestr(route, files[route])
    return path


def write(name, contents):
    """As a folder, and as two zips."""
    files = in_classes(contents)
    for route, content in files.items():
        Path(name, route).parent.mkdir(parents=True, exist_ok=True)
        Path(name, route).write_bytes(content)
    return name, write_zip(f"{name}-stored.zip", files), write_zip(f"{name}-deflated.zip", files, zipfile.ZIP_DEFLATED)


def jpegs(rng, count):
    from PIL import Image

    for _ in range(count):
        image = Image.fromarray(rng.integers(0, 256, (48, 48, 3), np.uint8)).resize((256, 256))
        image.save(file := io.BytesIO(), "JPEG", quality=90)
        yield file.getvalue()


def rates(dataset):
    """Files a second, by the clock and by processor time."""
    wall, cpu = time.perf_counter(), time.process_time()
    count = sum(len(batch["label"]) for batch in dataset.iterate(epoch=0))
    return count / (time.perf_counter() - wall), count / (time.process_time() - cpu)


def compare(roots, step):
    datasets = [fl.from_folders(root).shuffle(seed=0).map(step, "path").batch(256) for root in roots]
    for dataset in datasets:
        np.testing.assert_array_equal(dataset[0]["path"], datasets[0][0]["path"])
    rounds = [list(map(rates, datasets)) for _ in range(ROUNDS)]
    for root, own in zip(roots, zip(*rounds, strict=True), strict=True):
        wall, cpu = map(statistics.median, zip(*own, strict=True))
        print(f"{root:24}{wall:10,.0f} files/s{cpu:10,.0f} a processor second")


def zipfile_rate(path):
    """It only reads, in a shuffled order."""
    with zipfile.ZipFile(path) as archive:
        infos, seconds = np.random.default_rng(0).permutation(archive.infolist()), []
        for _ in range(ROUNDS):
            start = time.process_time()
            for info in infos:
                archive.read(info)
            seconds.append(time.process_time() - start)
    print(f"{path:24}{len(infos) / statistics.median(seconds):10,.0f} a processor second with zipfile")


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        small = write("3kB", map(bytes, rng.integers(0, 32, (30_000, 3072), np.uint8)))
        compare(small, fl.Raw("uint8[3072]"))
        for path in small[1:]:
            zipfile_rate(path)
        compare(write("jpeg", jpegs(rng, 3000)), fl.Image())
        subprocess.run([sys.executable, "-c", _MEMORY, write_zip("many.zip", in_classes([b"1"] * MANY))], check=True)


if __name__ == "__main__":
    main()
