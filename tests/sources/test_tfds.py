"""from_tfds against tensorflow-datasets' own reader, on folders which that wrote."""

import json
import pickle
import random
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import feedline as fl

pytestmark = pytest.mark.framework

COUNTS = {"train": 41, "test": 7}


@pytest.fixture(scope="module")
def tfds():
    import tensorflow_datasets

    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True  # Or a new builder would ask a bucket.
    return tensorflow_datasets


def prepare(tfds, folder, features, splits, shards=3, **options):
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    keyed = {name: list(enumerate(records)) for name, records in splits.items()}
    features = tfds.features.FeaturesDict(features)
    builder = tfds.dataset_builders.store_as_tfds_dataset(
        "toy", "1.0.0", features, keyed, data_dir=folder, download_config=config, **options
    )
    return Path(builder.data_dir)


def theirs(tfds, folder, split, **options):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return tfds.builder_from_directory(folder).as_dataset(split=split, read_config=config, **options)


def everything(tfds):
    """Each feature, with a function from a generator to a value."""
    f = tfds.features

    def array(draw, shape, dtype):
        sizes = [draw.integers(1, 4) if size is None else size for size in shape]
        if np.dtype(dtype).kind in "iu":
            return draw.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, sizes, dtype)
        return np.asarray(draw.random(sizes) < 0.5 if dtype == np.bool_ else draw.normal(size=sizes), dtype)

    def tensor(shape, dtype, encoding="none"):
        return f.Tensor(shape=shape, dtype=dtype, encoding=encoding), lambda draw: array(draw, shape, dtype)

    def sequence(inner, length=None, kind=f.Sequence, least=0):
        feature, make = inner
        return kind(feature, length=length), lambda draw: [make(draw) for _ in range(length or draw.integers(least, 4))]

    def group(**inner):
        features = {name: feature for name, (feature, _) in inner.items()}
        return f.FeaturesDict(features), lambda draw: {name: make(draw) for name, (_, make) in inner.items()}

    def alike(shape, encoding):
        def make(draw):
            return [array(draw, shape, np.int16)] * draw.integers(1, 3)

        return f.Sequence(f.Tensor(shape=shape, dtype=np.int16, encoding=encoding)), make

    text = f.Text(), lambda draw: "é" * draw.integers(3)
    box = f.BBoxFeature(), lambda draw: f.BBox(*sorted(draw.random(4).tolist()))
    dtypes = np.float64, np.float16, np.uint8, np.uint64, np.bool_, np.int32
    return {
        **{f"{way}_{each.__name__}": tensor((2, None), each, way) for each in dtypes for way in ("none", "bytes")},
        "fixed": tensor((2, 3), np.uint64),
        "packed": tensor((2, 3), np.float64, "zlib"),
        "packed_scalar": tensor((), np.float64, "bytes"),
        "free": tensor((None, 2, None), np.float32, "zlib"),
        "scalar": (f.Scalar(np.int8), lambda draw: int(draw.integers(-9, 9))),
        "rare": (f.Scalar(np.int32, optional=True), lambda draw: 5 if draw.random() < 0.5 else None),
        "rare_float": (f.Scalar(np.float32, optional=True), lambda draw: 0.5 if draw.random() < 0.5 else None),
        "rare_double": (f.Scalar(np.float64, optional=True), lambda draw: 0.5 if draw.random() < 0.5 else None),
        "blob": (f.Tensor(shape=(2,), dtype=np.str_), lambda draw: [b"\xff", draw.bytes(3)]),
        "text": text,
        "label": (f.ClassLabel(names=["cat", "dög"]), lambda draw: int(draw.integers(-1, 2))),
        "count": (f.ClassLabel(num_classes=9), lambda draw: int(draw.integers(9))),
        "image": (f.Image(), lambda draw: array(draw, (2, 3, 3), np.uint8)),
        "video": (f.Video((None, 2, 3, 3)), lambda draw: list(array(draw, (None, 2, 3, 3), np.uint8))),
        "audio": (f.Audio(sample_rate=8000), lambda draw: draw.integers(-99, 99, draw.integers(1, 9))),
        "pair": (f.Translation(["en", "de"]), lambda draw: {"en": "one", "de": "ein" * draw.integers(3)}),
        "many": (f.TranslationVariableLanguages(["en", "de"]), lambda draw: {"en": "a", "de": ["b", "c"]}),
        "objects": sequence(group(box=box, kind=(f.ClassLabel(names=["x", "y", "z"]), lambda draw: 2), note=text)),
        "three": sequence(tensor((2,), np.float32), 3),
        "words": sequence(sequence(text)),
        "deep": sequence(sequence(sequence(tensor((2,), np.int32)))),
        "clips": alike((None, 2), "zlib"),
        "maps": alike((None, None), "bytes"),
        "steps": sequence(
            group(seen=group(pose=tensor((2,), np.float64, "zlib")), done=tensor((), np.bool_)), None, f.Dataset, 1
        ),
    }


@pytest.fixture(scope="module")
def rich(tfds, tmp_path_factory):
    draw, kinds = np.random.default_rng(0), everything(tfds)
    records = [{name: make(draw) for name, (_, make) in kinds.items()} for _ in range(12)]
    features = {name: feature for name, (feature, _) in kinds.items()}
    return prepare(tfds, tmp_path_factory.mktemp("rich"), features, {"train": records})


def numbered(tfds, folder, **options):
    f = tfds.features
    features = {
        "n": np.int64,
        "x": f.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"),
        "label": f.ClassLabel(names=["a", "b"]),
    }
    features["in"] = {"text": f.Text()}
    splits = {
        name: [{"n": n, "x": [n, 0.1], "label": n % 2, "in": {"text": f"t{n}"}} for n in range(first, first + count)]
        for first, (name, count) in zip((0, 100), COUNTS.items(), strict=True)
    }
    return prepare(tfds, folder, features, splits, config="small", **options)


@pytest.fixture(scope="module")
def original(tfds, tmp_path_factory):
    return numbered(tfds, tmp_path_factory.mktemp("plain"))


@pytest.fixture
def plain(original):
    return shutil.copytree(original, Path("toy/small/1.0.0"))


def numbers(data):
    return [int(row["n"]) for row in data]


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def flat(tf, value, name=""):
    """One of TFDS's records, in our columns."""
    if isinstance(value, tf.data.Dataset):
        value = tf.nest.map_structure(lambda *steps: tf.stack(steps), *value)
    if isinstance(value, dict):
        return {k: v for key, each in value.items() for k, v in flat(tf, each, f"{name}/{key}".lstrip("/")).items()}
    if isinstance(value, tf.RaggedTensor):
        lengths = {f"{name}/row_lengths_{n}": each.numpy() for n, each in enumerate(value.nested_row_lengths())}
        return {name: value.flat_values.numpy(), **lengths}
    return {name: value.numpy()}


def test_every_kind_of_feature(tfds, tf, rich):
    data = fl.from_tfds(rich).map(fl.Image(), "image")
    data = data.map(lambda frames: np.stack([fl.Image()(frame) for frame in frames]), "video")
    expected = [flat(tf, record) for record in theirs(tfds, rich, "train")]
    for rows in (list(data), [data[n] for n in range(len(data))]):
        for ours, record in zip(rows, expected, strict=True):
            assert set(ours) == set(record)
            for name, value in record.items():
                own = np.asarray(ours[name], object if data.schema[name].dtype in ("text", "bytes") else None)
                own = np.vectorize(str.encode, [object])(own) if data.schema[name].dtype == "text" else own
                stored = np.asarray(value, object if own.dtype == object else None)
                np.testing.assert_array_equal(own, stored, name, strict=True)


def test_types_and_classes(rich):
    data = fl.from_tfds(rich, "train")
    assert data.classes == ["cat", "dög"] and data.select("objects/kind").classes == ["x", "y", "z"]
    expected = """audio: int64[?] @ 8000; free: float32[?, 2, ?]; image: bytes; objects/box: float32[?, 4]
        video: bytes[?]; rare: int32 = -2147483648; three: float32[3, 2]; deep: int32[?, 2]
        steps/seen/pose: float64[?, 2]"""
    assert dict(fl.Schema(expected)).items() <= dict(data.schema).items()


def test_no_framework_is_imported(rich):
    code = "import sys, feedline; list(feedline.from_tfds(sys.argv[1])); print('tensorflow' in str(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, rich], text=True) == "False\n"


def test_older_forms_of_features_json(tfds, rich):
    """Their JSON is one that TFDS still takes for the same features."""
    folder, features = shutil.copytree(rich, Path("old")), tfds.builder_from_directory(rich).info.features

    def old(kind, **content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    oldest = old(
        "features_dict.FeaturesDict",
        free=old("feature.Tensor", shape=[None, 2, None], dtype="float32", encoding="zlib"),
        label=old("class_label_feature.ClassLabel", num_classes=2),
        audio=old("audio_feature.Audio", file_format=None, shape=[None], dtype="int64", sample_rate=8000),
        video=old("video_feature.Video", shape=[None, 2, 3, 3], encoding_format="png", ffmpeg_extra_args=[]),
        three=old("sequence_feature.Sequence", feature=old("feature.Tensor", shape=[2], dtype="float32"), length=3),
        pair=old("translation_feature.Translation", languages=["de", "en"]),
        text=old("text_feature.Text"),
    )
    for form in (features.to_json(), oldest):
        (folder / "features.json").write_text(json.dumps(form))
        assert set(tfds.features.FeatureConnector.from_config(folder)) <= set(features)
        data = fl.from_tfds(folder)
        same = fl.from_tfds(rich).select(*data.schema)
        assert data.schema == same.schema and data.classes == ["cat", "dög"] and len(data.schema) >= 8
        np.testing.assert_equal(list(data), list(same))


def test_splits_select_what_tfds_selects(tfds, plain):
    draw, splits = random.Random(0), tfds.builder_from_directory(plain).info.splits
    shards = {str(path): numbers(fl.from_tfrecord(path, "n: int64")) for path in plain.glob("*.tfrecord-*")}

    def term():
        unit, most = draw.choice([("", 45), ("%", 105), (".5%", 99), ("shard", 4)])
        start, stop = (draw.choice(["", f"{draw.randint(-most, most)}{unit}"]) for _ in "ab")
        return f"{draw.choice(list(COUNTS))}[{draw.choice([start, *[f'{start}:{stop}'] * 5])}]"

    usual = ["train", "all", "test + train", "train[:50%]", "test[:50%]", "train[10:20]", "train[:5]+train[3:9]"]
    for spelling in [*usual, "all[:1]", "train[1:2:3]", "train[1.5:]", *(term() for _ in range(150))]:
        try:
            parts = splits[spelling].file_instructions
            expected = [n for each in parts for n in shards[each.filename][each.skip :][: max(each.take, 0)]]
        except (ValueError, AssertionError, NotImplementedError, TypeError):
            expected = []
        if expected:
            data = fl.from_tfds(plain, spelling)
            assert numbers(data) == expected and len(data) == len(expected), spelling
        else:
            with pytest.raises(fl.PlanError):
                fl.from_tfds(plain, spelling)
    for spelling in ("all", "train[20%:-3%]+test"):
        assert numbers(fl.from_tfds(plain, spelling)) == numbers(theirs(tfds, plain, spelling))


@pytest.mark.parametrize("split", ["train", "train[5:30]+test"])
def test_it_is_a_source_like_any_other(plain, split):
    data = fl.from_tfds(plain, split)
    every, mixed = numbers(data), list(data.shuffle(seed=0))
    assert sorted(numbers(mixed)) == sorted(every) != numbers(mixed)
    assert numbers(pickle.loads(pickle.dumps(data))) == numbers(data.cache("cache")) == every
    ranks = [numbers(data.shard(rank, 2, by="part", remainder="uneven")) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == sorted(every) and all(ranks)
    assert numbers(fl.from_tfds(plain, "train[6:31]+test").cache("cache")) != every
    assert all(row["x"].tolist() == [row["n"], 0.1] and row["in/text"] == f"t{row['n']}" for row in mixed)


def test_a_state_resumes_its_own_slice_only(plain):
    rows = iter(fl.from_tfds(plain, "train[:5]"))
    next(rows)
    state = rows.state()
    assert numbers(fl.from_tfds(plain, "train[:5]").iterate(state=state)) == numbers(rows)
    with pytest.raises(fl.PlanError):
        list(fl.from_tfds(plain, "train[5:10]").iterate(state=state))


def test_an_object_store(plain, bucket):
    for path in plain.iterdir():
        bucket.put(str(path), path.read_bytes())
    data = fl.from_tfds(f"{bucket.uri}/toy", "train[3:]", storage_options=bucket.options)
    assert numbers(data.shuffle(0)) == numbers(fl.from_tfds(plain, "train[3:]").shuffle(0))
    assert data.classes == ["a", "b"]


def test_finding_the_folder(plain):
    shutil.copytree(plain, "toy/small/incomplete.X1_2.0.0")
    assert len(fl.from_tfds("toy", "test")) == len(fl.from_tfds("toy/small/", "test")) == 7
    shutil.copytree(plain, "toy/large/1.0.0")
    for folder, message in [
        ("toy", r"(?s)several.*large/1.0.0"),
        (".", "no dataset_info"),
        ("mnist", "no such folder"),
    ]:
        with pytest.raises(fl.DataError, match=message):
            fl.from_tfds(folder, "test")
    for split, message in [
        ("trian", "Did you mean 'train'.*'test'"),
        (None, "'train', 'test'"),
        (["test"], "one split"),
    ]:
        with pytest.raises(fl.PlanError, match=message):
            fl.from_tfds(plain, split)
    with pytest.raises(fl.DataError, match="from_tfds"):
        fl.from_tfrecord(plain)


def test_templates(tfds, plain):
    def use(template):
        edit(plain / "dataset_info.json", lambda info: info["splits"][1].update(filepathTemplate=template))

    expected = numbers(fl.from_tfds(plain, "test"))
    (plain / "test").mkdir()
    for number, path in enumerate(sorted(plain.glob("toy-test*"))):
        path.rename(plain / "test" / f"{number:05}.00003.tfrecord")
    use("{SPLIT}/{SHARD_INDEX}.{NUM_SHARDS}.{FILEFORMAT}")
    assert numbers(fl.from_tfds(plain, "test")) == expected == numbers(theirs(tfds, plain, "test"))
    for template in ("../{SHARD_INDEX}", "/{SHARD_INDEX}", "{SPLIT.__class__}{SHARD_INDEX}", "one"):
        use(template)
        with pytest.raises(fl.DataError, match="filepathTemplate"):
            fl.from_tfds(plain, "test")


def test_a_missing_shard_matters_if_it_is_wanted(plain):
    (plain / "toy-train.tfrecord-00002-of-00003").unlink()
    assert len(list(fl.from_tfds(plain, "train[:10]"))) == 10
    with pytest.raises(fl.DataError, match="00002-of-00003: the shard is missing"):
        fl.from_tfds(plain, "train")


@pytest.mark.parametrize("change", [-1, 1])
def test_counts_that_differ(plain, change):
    def miscount(info):
        info["splits"][0]["shardLengths"][1] = str(int(info["splits"][0]["shardLengths"][1]) + change)

    edit(plain / "dataset_info.json", miscount)
    data = fl.from_tfds(plain, "train")
    for plan in (data, data.shuffle(0), data.skip_errors(99), data.shuffle(0)):  # The last finds an index stored.
        with pytest.raises(fl.DataError, match=r"00001-of-00003: expected \d+ records, as dataset_info.json says"):
            list(plan)


@pytest.mark.parametrize("harm", ["zeros", "cut"])
def test_damage_moves_no_record_into_another_slice(plain, harm):
    slices = ["train[:20]", "train[20:]"]
    before, path = [numbers(fl.from_tfds(plain, each)) for each in slices], plain / "toy-train.tfrecord-00001-of-00003"
    content = path.read_bytes()
    path.write_bytes(content[:-250] if harm == "cut" else content[:100] + bytes(250) + content[350:])
    with pytest.raises(fl.DataError, match="00001-of-00003, record"):
        list(fl.from_tfds(plain, "train"))
    errors = []
    after = [numbers(fl.from_tfds(plain, each).skip_errors(9, report=errors.append)) for each in slices]
    assert all(kept == [n for n in whole if n in kept] for kept, whole in zip(after, before, strict=True))
    assert len(errors) == 41 - sum(map(len, after)) and 2 <= len(errors) <= 4


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (zlib.compress(bytes(15)), r"expected float64\[2\], found 15 bytes"),
        (zlib.compress(bytes(10**6)), "more than 16 bytes"),
        (zlib.compress(bytes(16))[:-2], "cut short"),
        (b"abc", "damaged"),
    ],
    ids=["short", "long", "cut", "damaged"],
)
def test_a_record_that_breaks_its_feature(plain, value, message):
    path = plain / "toy-test.tfrecord-00000-of-00003"
    records = list(fl.from_tfrecord(path))
    records[1]["x"] = value
    path.unlink()
    fl.write_tfrecord(path, records)
    with pytest.raises(fl.DataError, match=f"record 1 .*'x': .*{message}"):
        list(fl.from_tfds(plain, "test"))
    assert len(list(fl.from_tfds(plain, "test").skip_errors(1, report=id))) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda feature: feature.update(pythonClassName="mine.Tensor"), "it is a 'mine.Tensor'"),
        (lambda feature: feature["tensor"].update(dtype="bfloat16"), "its dtype is 'bfloat16'"),
        (lambda feature: feature["tensor"].update(encoding="lz4"), "its encoding is 'lz4'"),
    ],
)
def test_an_unsupported_feature_matters_if_it_is_wanted(plain, change, message):
    edit(plain / "features.json", lambda top: change(top["featuresDict"]["features"]["x"]))
    data = fl.from_tfds(plain, "test")
    assert len(numbers(data.select("n"))) == 7
    for plan in (data, data.skip_errors(99)):
        with pytest.raises(fl.DataError, match=f"'x': .*{message}"):
            list(plan)


@pytest.mark.parametrize("name", ["features.json", "dataset_info.json"])
@pytest.mark.parametrize("content", ["", "[]", "{}", '{"type": 1, "content": 2, "splits": [1]}'])
def test_malformed_descriptions(plain, name, content):
    (plain / name).write_text(content)
    with pytest.raises(fl.DataError, match=name):
        fl.from_tfds(plain, "test")


def test_names_that_do_not_match_the_classes(plain):
    (plain / "label.labels.txt").write_text("a\n")
    with pytest.warns(fl.FeedlineWarning, match="1 name for 2 classes"):
        assert fl.from_tfds(plain, "test").classes is None


def test_array_record_is_named_and_works_as_a_sequence(tfds, original, tmp_path):
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    folder, expected = numbered(tfds, tmp_path, file_format="array_record"), list(fl.from_tfds(original, "train"))
    paths = sorted(map(str, folder.glob("toy-train.array_record-*")))
    for attempt in (lambda: fl.from_tfds(folder, "train"), lambda: fl.from_tfrecord(paths, raw=True)):
        with pytest.raises(fl.DataError, match=r"(?s)ArrayRecord.*from_sequence"):
            attempt()
    raw = fl.from_sequence(ArrayRecordDataSource(paths), "record").map(fl.Example("n: int64"), "record")
    decoded = fl.from_sequence(tfds.builder_from_directory(folder).as_data_source("train"))
    assert numbers(raw) == numbers(decoded) == numbers(expected)
    assert decoded[3]["x"].tolist() == expected[3]["x"].tolist()
    assert decoded[3]["in/text"] == expected[3]["in/text"].encode()


def test_parquet_is_named(tfds, original, tmp_path):
    folder = numbered(tfds, tmp_path, file_format="parquet")
    with pytest.raises(fl.DataError, match=r"(?s)Parquet.*from_parquet"):
        fl.from_tfds(folder, "train")
    data = fl.from_parquet(folder / "toy-train.parquet-*").map(fl.Example("n: int64"), "data")
    assert numbers(data) == numbers(fl.from_tfds(original, "train"))


@pytest.mark.filterwarnings("always::feedline.FeedlineWarning")
def test_the_command_line_knows_a_prepared_folder(tfds, run, capsys):
    features, splits = {"label": tfds.features.ClassLabel(names=["n", "y"])}, {"train": [1, 1, 1], "test": [0]}
    splits = {name: [{"label": label} for label in labels] for name, labels in splits.items()}
    prepare(tfds, "plain", features, splits, 1)
    folder = prepare(tfds, "other", features, splits, 1, file_format="array_record")
    capsys.readouterr()
    status, found, _ = run("inspect", "plain/toy", "--json")
    assert (status, found["kind"], found["columns"]["label"]["classes"]) == (0, "tfds", {"y": 3, "n": 1})
    exec(found["python"], namespace := {})
    assert {name: list(namespace[name]) for name in splits} == splits
    assert run("head", "plain/toy/1.0.0", "--json", "--option", "split=test")[1] == splits["test"]
    assert run("verify", "plain/toy")[:2] == (0, "4 records, 0 faults.\n")
    assert run("convert", "plain/toy", "out.parquet", "--option", "split=train")[0] == 0
    assert list(fl.from_parquet("out.parquet")) == [{"label": 1, "class": "y"}] * 3
    for path in (folder, next(folder.glob("*train.array_record*"))):
        status, _, message = run("inspect", path)
        assert status == 1 and "ArrayRecord" in message and "from_sequence" in message
