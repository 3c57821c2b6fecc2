"""Starts a tf.data dispatcher and two worker processes, and saves what they gave for test_clusters.py."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import tensorflow as tf

import feedline as fl

WORKER = """
import sys
sys.modules["feedline"] = None
import tensorflow as tf
server = tf.data.experimental.service.WorkerServer(tf.data.experimental.service.WorkerConfig(sys.argv[1]))
print(flush=True)
server.join()
"""

dispatcher = tf.data.experimental.service.DispatchServer()
command = [sys.executable, "-c", WORKER, dispatcher.target.removeprefix("grpc://")]
workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
try:
    assert all(worker.stdout.readline() for worker in workers)
    served = {"graph": True, "service": dispatcher.target}
    clips = fl.from_files("*.bin").map(fl.Raw("float32[?]"), "path", into="x").shuffle(0)
    padded = clips.batch(7, pad=-1).to_tf("x", **served)
    found = {"files": [[n for batch in padded for n in batch[:, 0].numpy().tolist()] for _ in range(2)]}
    records = fl.from_tfrecord("records-*").shuffle(0).batch(8).to_tf("n", **served)
    found |= {"records": [n for batch in records for n in batch.numpy().tolist()], "workers": dispatcher._num_workers()}

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", lambda y, guess: y + 0 * guess)  # So the loss is the mean of the records that it saw.
    history = model.fit(clips.map(fl.FixLength(1), "x").batch(8).to_tf("x", "x", **served), epochs=3, verbose=0)
    found |= {"losses": history.history["loss"], "steps": int(model.optimizer.iterations.numpy())}
    Path("results.json").write_text(json.dumps(found))
finally:
    for worker in workers:
        worker.kill()
