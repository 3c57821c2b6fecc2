"""What Ray and the tf.data service cost: the audio workload through each, beside the same cores without it."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import feedline as fl
from benchmarks import data
from benchmarks.isolated import run_isolated


def compare(contestants):
    def rate(count):
        start = time.perf_counter()
        return count() / (time.perf_counter() - start)

    _, *rounds = [list(map(rate, contestants.values())) for _ in range(4)]
    for name, each in zip(contestants, zip(*rounds, strict=True), strict=True):
        print(f"{name:36}{statistics.median(each):8,.0f} clips/s ({min(each):,.0f} to {max(each):,.0f})", flush=True)


def on_ray(mels):
    import ray

    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=folder, RAY_TMPDIR=folder)
        ray.init(include_dashboard=False, object_store_memory=1 << 30, _node_ip_address="127.0.0.1")
        tables = {"batch_size": None, "batch_format": "pyarrow"}
        compare(
            {
                "one process": lambda: sum(1 for _ in mels),
                "to_ray(pieces=4)": lambda: sum(map(len, mels.to_ray(pieces=4).iter_batches(**tables))),
            }
        )
        ray.shutdown()


def on_service(batches):
    import tensorflow as tf

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.removeprefix("grpc://")))
    ways = {"to_tf(graph=True)": None, "to_tf(graph=True, service=)": dispatcher.target}
    feeds = {name: batches.to_tf("label", "mel", graph=True, service=address) for name, address in ways.items()}
    compare({name: lambda feed=feed: sum(len(label) for label, _ in feed) for name, feed in feeds.items()})
    worker.stop()


def main(root):
    data.prepare(root, "audio")
    waves = fl.from_csv(root / "audio/manifest.csv").map(fl.Audio(16_000), "path", into="wave")
    mels = waves.map(fl.LogMel(16_000, 400, 160, 64), "wave", into="mel").select("mel", "label")
    on_ray(mels.repeat(10))
    on_service(mels.take(800).batch(32, pad=0))


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit(run_isolated(__file__, *sys.argv[1:]).returncode)
    main(Path([*sys.argv[1:], "build/workloads"][0]).resolve())
