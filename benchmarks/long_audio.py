"""What an hour of audio costs: memory for all of it, and memory and time for its segments. For Linux.

Each figure is from a new process. Memory is the peak of anonymous memory above the imports.
"""

import argparse
import threading
import time
from pathlib import Path

import numpy as np

from benchmarks.scale import anonymous_mb, apart

FILES = {
    "mono.wav": (16_000, 1, None),
    "stereo_44k.wav": (44_100, 2, None),
    "mono.flac": (16_000, 1, None),
    "mono.mp3": (16_000, 1, None),
    "mono.ogg": (16_000, 1, None),
    "opus.ogg": (16_000, 1, "OPUS"),
}


def write(path, minutes, rate, channels, subtype):
    import soundfile

    rng = np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", rate, channels, subtype) as file:
        for _ in range(60 * minutes):
            file.write(rng.normal(0, 0.05, (rate, channels)))


def watched(work):
    """Its result, and the megabytes that it took."""
    peak = [before := anonymous_mb()]

    def watch():
        while True:
            peak[0] = max(peak[0], anonymous_mb())
            time.sleep(0.001)

    threading.Thread(target=watch, daemon=True).start()
    return work(), max(peak[0], anonymous_mb()) - before


def warmed_up():
    import scipy.signal  # noqa: F401
    import soundfile  # noqa: F401

    import feedline as fl

    fl.from_arrays({"wave": np.zeros((1, 800))}).map(fl.LogMel(16_000, 400, 160, 80), "wave").head()
    return fl


def whole(path):
    """The peak, and the size of the samples and the result."""
    fl = warmed_up()
    mels = fl.from_files(path).map(fl.Audio(16_000), "path").map(fl.LogMel(16_000, 400, 160, 80), "path")
    (record,), peak = watched(lambda: list(mels))
    return peak, (record["path"].nbytes + 3600 * 16_000 * 4) / 1e6


def segments(path, minutes):
    """The peak; the seconds until the first; and the milliseconds for each of 200 more, of 10 s, on one thread."""
    fl, starts = warmed_up(), np.random.default_rng(0).uniform(0, 60 * minutes - 10, 200).tolist()

    def work():
        start = time.perf_counter()
        fl.Audio(16_000)(path, 0, 10)
        first = time.perf_counter()
        for each in starts:
            fl.Audio(16_000)(path, each, each + 10)
        return first - start, (time.perf_counter() - first) / len(starts) * 1000

    times, peak = watched(work)
    return peak, *times


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_audio", description=__doc__)
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), default="build/workloads")
    (folder := parser.parse_args().data / "long_audio").mkdir(parents=True, exist_ok=True)
    for name, form in FILES.items():
        for minutes in (1, 60):
            if not (path := folder / f"{minutes}_{name}").exists():
                write(path, minutes, *form)
            peak, first, each = apart(segments, str(path), minutes, rounds=1, module="long_audio")
            print(
                f"{name}, {minutes} min: segments take {peak:.0f} MB, {first:.3f} s at first, then {each:.1f} ms each"
            )
        peak, needed = apart(whole, str(path), rounds=1, module="long_audio")
        print(f"{name}, all of it to log-mel: {peak:.0f} MB, {peak / needed:.2f}x samples and result (target 1.5x)")


if __name__ == "__main__":
    main()
