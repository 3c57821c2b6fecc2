import base64
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from bombs import CASES, LIMIT, REFUSAL, body_of, dataset_of, picture, sound, square, written
from helpers import example, feature

import feedline as fl
from feedline.formats.stated_sizes import picture_size, wav_sizes


def animation(kind, frames, height, width):
    first, *rest = (PIL.Image.new("RGB", (width, height), (number, 0, 0)) for number in range(0, 9 * frames, 9))
    return written(lambda file: first.save(file, kind, save_all=True, append_images=rest))


def test_headers_tell_the_sizes_that_were_written():
    rng = np.random.default_rng(0)
    kinds = [("JPEG", {"progressive": True}), ("WEBP", {"lossless": True})]
    for height, width, frames in rng.integers(1, (300, 300, 6), (5, 3)).tolist():
        for kind, options in kinds + [(kind, {}) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP")]:
            content = picture(kind, height, width, **options)
            assert picture_size(content) == (1, height, width)
            for end in range(40):
                assert len(picture_size(content[:end]) or "abc") == 3
        for kind in ("GIF", "WEBP"):
            assert picture_size(animation(kind, frames, height, width)) == (frames, height, width)
    for subtype in ("PCM_U8", "PCM_16", "PCM_24", "DOUBLE"):
        ((samples, rate),) = wav_sizes(sound("WAV", 5000, 700, subtype))
        assert 5000 <= samples < 5100 and rate == 700


@pytest.mark.parametrize(
    "start",
    ["GIF89a", "GIF89a is a, format", "GIF87a, then,,", "BMW", "RIFF or WEBP, ", "RIFF of WAVEfmt ", "GIF8 été"],
)
def test_text_that_begins_like_a_file_has_no_size(start):
    rng = np.random.default_rng(0)
    for length in rng.integers(0, 2000, 50):
        text = (start + "".join(rng.choice(list("a ,!\né"), length))).encode()
        assert picture_size(text) is None and not list(wav_sizes(text))


def without_growth(folder):
    """As earlier releases wrote it."""
    note = Path(shutil.copytree(folder, "earlier/1"), "assets.extra/feedline.json")
    note.write_text(json.dumps({key: value for key, value in json.loads(note.read_text()).items() if key != "growth"}))
    return "earlier"


@pytest.mark.parametrize(
    ("name", "others", "is_seen_in_graph"),
    [
        ("low rate", [], True),
        ("thin image", ["jpeg", "many pngs"], True),
        ("one hot", [], False),
        ("pad_to", [], False),
    ],
)
def test_an_export_refuses_before_its_graph_runs(tf, name, others, is_seen_in_graph):
    case = CASES[name]
    data, column = dataset_of(case)
    folder = fl.export(lambda x: tf.zeros(tf.shape(x)[:1]), "m/1", data, column, {"file_bytes": "file"})
    for each in [folder, without_growth(folder)] if is_seen_in_graph else [folder]:
        predictor = fl.Predictor(each, max_decoded=LIMIT)
        for bomb in (CASES[own].bomb(8 * LIMIT) for own in (name, *others)):
            with pytest.raises(fl.DataError, match=REFUSAL):
                predictor.predict(body_of(bomb))
            with pytest.raises(fl.DataError, match=REFUSAL):
                predictor.predict(fl.encode_request({"file_bytes": bomb}, "file_bytes: bytes", columnar=True))
        assert predictor.predict(body_of([case.ordinary()] * 2)) == {"predictions": [0, 0]}


def test_a_thin_image_of_numbers_is_refused(tf):
    images = fl.from_arrays({"x": [np.zeros((side, side, 3), "float32") for side in (4, 6)]})
    data = images.map(fl.Resize(64), "x").batch(2, pad=0)
    predictor = fl.Predictor(fl.export(lambda x: x[:, 0, 0, 0], "m/1", data, "x", {"x": "x"}), max_decoded=LIMIT)
    assert predictor.predict({"instances": [np.ones((2, 2, 3)).tolist()]}) == {"predictions": [pytest.approx(1)]}
    with pytest.raises(fl.DataError, match=r"^instance 0, 'x': with it"):
        predictor.predict({"instances": [np.ones((1, 200, 3)).tolist()]})


def test_the_numbers_in_examples_count_at_their_own_size(tf):
    data = fl.from_arrays({"a": [1, 2], "b": [3, 4]}).batch(2)
    folder = fl.export(
        tf.add_n, "m/1", data, ["a", "b"], {"file_bytes": (["a", "b"], fl.Example("a: int64; b: int64"))}
    )
    content = example(tf, a=[3], b=[4], unused=[bytes(LIMIT // 8)]).SerializeToString()
    assert fl.Predictor(folder, max_decoded=LIMIT).predict(body_of([content] * 2)) == {"predictions": [7, 7]}


def test_files_are_found_where_a_foreign_graph_looks_for_them(tf):
    def image(data):
        return tf.io.decode_image(data)

    def in_example(data):
        return image(tf.io.parse_single_example(data, {"a": tf.io.FixedLenFeature([], tf.string)})["a"])

    def in_sequence(data):
        features = {"a": tf.io.FixedLenSequenceFeature([], tf.string)}
        return image(tf.io.parse_single_sequence_example(data, sequence_features=features)[1]["a"][0])

    def sequence(content):
        steps = {"a": {"feature": [feature(tf, [content])]}}
        return tf.train.SequenceExample(feature_lists={"feature_list": steps}).SerializeToString()

    forms = {
        "sequence": (in_sequence, sequence),
        "plain": (image, bytes),
        "example": (in_example, lambda content: example(tf, a=[content]).SerializeToString()),
        "base64": (lambda data: image(tf.io.decode_base64(data)), base64.urlsafe_b64encode),
        "gzip": (lambda data: image(tf.io.decode_compressed(data, "GZIP")), gzip.compress),
        "wav": (lambda data: tf.audio.decode_wav(data).audio, None),
        "undecoded": (tf.strings.length, None),
    }

    def signature(decode):
        sizes = tf.function(
            lambda file_bytes: tf.map_fn(lambda data: tf.size(decode(data)), file_bytes, fn_output_signature=tf.int32)
        )
        return sizes.get_concrete_function(tf.TensorSpec([None], tf.string, "file_bytes"))

    tf.saved_model.save(tf.Module(), "m/1", {name: signature(decode) for name, (decode, _) in forms.items()})
    predictor = fl.Predictor("m", max_decoded=LIMIT)

    def predict(name, *files):
        return predictor.predict(body_of(list(map(forms[name][1] or bytes, files))), signature_name=name)["predictions"]

    bombs = [[square("PNG", 2 * LIMIT)], [square("JPEG", LIMIT // 4)] * 5, [animation("GIF", 20, 300, 300)]]
    for name in ("plain", "example", "sequence", "base64", "gzip"):
        assert predict(name, picture("PNG", 5, 4)) == [60]
        for files in bombs:
            with pytest.raises(fl.DataError, match=REFUSAL):
                predict(name, *files)
    with pytest.raises(fl.DataError, match=REFUSAL):
        predict("gzip", bytes(2 * LIMIT))
    assert predict("wav", sound("WAV", 900)) == [900]
    with pytest.raises(fl.DataError, match=REFUSAL):
        predict("wav", sound("WAV", LIMIT // 3))
    assert predict("undecoded", *bombs[0]) == [1]
