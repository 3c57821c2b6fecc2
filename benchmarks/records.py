"""Four TFRecord files to batches. feedline and tf.data verify checksums; the others do not."""

from pathlib import Path

from benchmarks.contestants import (
    CORES,
    Loader,
    contestant,
    feedline_contestants,
    feedline_loader,
    files,
    groups,
    in_threads,
    tf_contestant,
    tf_loader,
    total,
)

BATCH = 256
PLAIN = ("records_fixed", "records_ragged", "records_wide")
ALL = (*PLAIN, "records_gzip")


def count(batch):
    label = batch["label"]
    return label.shape[0] if hasattr(label, "shape") else len(label)


@feedline_contestants(*ALL)
def _(folder):
    import feedline as fl

    return fl.from_tfrecord(folder / "*").batch(BATCH, ragged=True), count


@contestant("feedline, shuffled", *PLAIN)
def _(folder):
    import feedline as fl

    dataset = fl.from_tfrecord(folder / "*").shuffle(seed=0).batch(BATCH, ragged=True)
    return feedline_loader(dataset, count)


def features(folder):
    """Name -> (dtype, fixed length or None)."""
    if folder.name == "records_fixed":
        return {"label": ("int64", 5), "feature": ("int64", 6)}
    if folder.name == "records_wide":
        dense = {f"dense_{i}": ("float32", 1) for i in range(13)}
        return dense | {f"id_{i}": ("int64", 1) for i in range(26)} | {"label": ("int64", 1)}
    return {"tokens": ("int64", None), "label": ("int64", None)}


def tf_records(folder, parallel_reads, batch_first):
    import tensorflow as tf

    spec = {k: tf.io.FixedLenFeature([n], t) if n else tf.io.RaggedFeature(t) for k, (t, n) in features(folder).items()}
    records = tf.data.TFRecordDataset(files(folder), "GZIP" if "gzip" in folder.name else "", 1 << 20, parallel_reads)
    if batch_first:
        return records.batch(BATCH).map(lambda r: tf.io.parse_example(r, spec), tf.data.AUTOTUNE)
    return records.map(lambda r: tf.io.parse_single_example(r, spec), tf.data.AUTOTUNE).ragged_batch(BATCH)


tf_contestant("tf.data", *ALL)(lambda folder: (tf_records(folder, None, True), count))
tf_contestant("tf.data, parallel reads", *ALL)(lambda folder: (tf_records(folder, CORES, True), count))


@contestant("tf.data, parse_single_example", "records_fixed")
def _(folder):
    return tf_loader(tf_records(folder, None, False), True, count)


@contestant("floor: tf.data, one batch repeated", *PLAIN)
def _(folder):
    """What TensorFlow takes to hand Python an element, however it was made."""
    import tensorflow as tf

    batch = next(iter(tf_records(folder, None, True)))
    return Loader(tf.data.Dataset.from_tensors(batch).repeat(400).__iter__, count, None)


def spans(data):
    """The start and size of each framed record."""
    at = 0
    while at < len(data):
        size = int.from_bytes(data[at : at + 8], "little") + 16
        yield at, size
        at += size


@contestant("DALI (CPU)", "records_fixed", "records_wide")
def _(folder):
    from nvidia.dali import fn, pipeline_def, tfrecord

    indexes, records = [], 0
    for path in map(Path, files(folder)):
        lines = [f"{at} {size}\n" for at, size in spans(path.read_bytes())]
        index = folder.parent / f".{folder.name}-{path.name}.idx"
        index.write_text("".join(lines))
        indexes.append(str(index))
        records += len(lines)
    kinds = {"int64": (tfrecord.int64, 0), "float32": (tfrecord.float32, 0.0)}
    spec = {k: tfrecord.FixedLenFeature([n], *kinds[t]) for k, (t, n) in features(folder).items()}

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def pipeline():
        return tuple(fn.readers.tfrecord(path=files(folder), index_path=indexes, features=spec).values())

    built = pipeline()
    # Unchecked: its passes do not end with the data.
    return Loader(lambda: (built.run()[0] for _ in range(records // BATCH)), total=None)


@contestant("tfx-bsl", *PLAIN)
def _(folder):
    from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

    def decode(path, measure):
        data, at, records, decoder = Path(path).read_bytes(), 0, [], ExamplesToRecordBatchDecoder()
        while at < len(data):
            size = int.from_bytes(data[at : at + 8], "little")
            records.append(data[at + 12 : at + 12 + size])
            at += size + 16
        return sum(measure(decoder.DecodeBatch(group)) for group in groups(records, BATCH))

    def values(batch):
        return total([column.flatten() for column in batch.columns])

    # Batches are counted and dropped in the threads, since keeping a file's worth would slow it down.
    counted = in_threads(lambda path: (path, decode(path, len)), files(folder))
    return Loader(counted, lambda file: file[1], lambda file: decode(file[0], values))


@contestant("tfrecord (PyPI), one file", *ALL)
def _(folder):
    from tfrecord.reader import tfrecord_loader

    gzip = "gzip" if "gzip" in folder.name else None
    return Loader(lambda: tfrecord_loader(files(folder)[0], None, compression_type=gzip), lambda _: 1, None)
