"""moto's S3 server behind the flaky proxy, each in a process, on loopback. Run it to measure reading small files."""

import contextlib
import http.client
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import feedline as fl

_MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.disable()
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
"""


class Bucket:
    """`options` lead through the proxy. `direct` is a file system that goes straight to the server."""

    def __init__(self, server_port, proxy_port):
        import s3fs

        login = {"key": "key", "secret": "the-secret", "client_kwargs": {"region_name": "eu-west-1"}}
        self.options, self._port = login | {"endpoint_url": f"http://127.0.0.1:{proxy_port}"}, proxy_port
        self.direct = s3fs.S3FileSystem(
            endpoint_url=f"http://127.0.0.1:{server_port}", use_listings_cache=False, **login
        )
        self.direct.mkdir("bucket")

    def set(self, **settings):
        """Returns the counts of requests and faults since the last call."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("POST", "/_set", json.dumps(settings))
            return json.loads(connection.getresponse().read())


@contextlib.contextmanager
def running_bucket():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            process = subprocess.Popen([sys.executable, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return int(process.stdout.readline())

        server = start("-c", _MOTO)
        yield Bucket(server, start(Path(__file__).with_name("flaky_proxy.py"), str(server)))


def rate(work):
    start = time.perf_counter()
    return work() / (time.perf_counter() - start)


def main():
    import s3fs

    with running_bucket() as bucket:
        values = np.random.default_rng(0).random((1200, 3072), "f4")
        bucket.direct.pipe({f"bucket/{n:04}.bin": row.tobytes() for n, row in enumerate(values)})
        files = fl.from_files("s3://bucket/*.bin", storage_options=bucket.options)
        batches, system = (
            files.map(fl.Raw("float32[3072]"), "path").batch(64),
            s3fs.S3FileSystem(**bucket.options, config_kwargs={"max_pool_connections": 64}),
        )
        names = [row["path"] for row in files]
        contestants = {
            "feedline": lambda: sum(len(batch["path"]) for batch in batches),
            "s3fs, one request at a time": lambda: len(
                [system.cat_file(name, start=0, end=1 << 20) for name in names[:50]]
            ),
            "s3fs, cat of all": lambda: len(system.cat(names, start=0, end=1 << 20)),
        }
        bucket.set(remember=True)
        np.testing.assert_array_equal(np.concatenate([batch["path"] for batch in batches]), values)
        bucket.set(delay=0.03)
        rounds = [list(map(rate, contestants.values())) for _ in range(3)]
    medians = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for name, median in zip(contestants, medians, strict=True):
        print(f"{name:32}{median:8,.0f} files/s{median / medians[1]:8.1f}x")


if __name__ == "__main__":
    main()
