import gzip
import io
import os
import pickle
import struct
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import soundfile
import tokenizers
from bombs import (
    CASES,
    LIMIT,
    REFUSAL,
    Case,
    body_of,
    npy,
    picture,
    predictor_of,
    sound,
    square,
    table,
    video,
    written,
    zipped,
)
from helpers import run_python
from pyarrow import parquet

import feedline as fl
from feedline.core import limits
from feedline.core.columns import Strings
from feedline.formats.audio import decode_audio


@pytest.mark.parametrize("name", CASES)
def test_few_bytes_cannot_become_many(name):
    case = CASES[name]
    predictor, bomb = predictor_of(case), case.bomb(4 * LIMIT)
    assert sum(map(len, bomb)) < LIMIT
    with pytest.raises(fl.DataError, match=REFUSAL):
        predictor.predict(body_of(bomb))
    assert predictor.predict(body_of([case.ordinary()] * 2)) == {"predictions": [0, 0]}


@pytest.mark.parametrize("name", ["jpeg", "png", "flac", "many flacs", "mp3", "video", "npz", "example", "parquet"])
def test_a_request_within_the_limit_gives_what_training_does(name):
    case = CASES[name]
    (step, *later), content = case.steps(), case.bomb(LIMIT // 2)[0]
    expected = step(content)
    for each in later:
        expected = expected[each] if isinstance(each, str) else each(expected)
    found = predictor_of(case).preprocess({"file_bytes": [content]})
    np.testing.assert_array_equal(found[0], expected)


def test_a_video_whose_frames_are_too_large_to_open_names_the_limit():
    with pytest.raises(fl.DataError, match=r"(?s)^instance 0.*--max-decoded"):
        predictor_of(CASES["video"]).predict(body_of([video(1000)]))


def test_a_flac_past_its_share_gives_the_same_samples():
    noise = np.random.default_rng(0).integers(-9999, 9999, 40_000, np.int16)
    files = [written(lambda file: soundfile.write(file, noise, 8000, format="FLAC")), *[sound("FLAC", 9)] * 20]
    with limits.for_request(LIMIT):
        found = decode_audio(Strings.of(files)).samples.rows()[0]
    np.testing.assert_array_equal(found, fl.Audio()(files[0]))


def test_the_instance_that_passes_the_limit_is_named():
    predictor, small = predictor_of(CASES["png"]), picture("PNG", 9, 9)
    with pytest.raises(fl.DataError, match=r"^instance 2, "):
        predictor.predict(body_of([small, small, square("PNG", 2 * LIMIT), small]))


def test_rows_that_are_tried_again_count_once():
    predictor = predictor_of(CASES["png"])
    with pytest.raises(fl.DataError, match=r"^instance 1, 'file_bytes': expected an image"):
        predictor.predict(body_of([square("PNG", LIMIT * 2 // 3), b"junk"]))


def test_what_a_python_step_makes_is_counted():
    data = fl.from_arrays({"n": [1, 2]}).map(lambda n: np.zeros(n, "uint8"), "n", into="x", schema="uint8[?]")
    predictor = fl.Predictor.of(lambda x: np.zeros(len(x)), data.batch(2, pad=0), "x", {"n": "n"}, max_decoded=LIMIT)
    with pytest.raises(fl.DataError, match=r"^instance 1, 'n': with it"):
        predictor.predict({"instances": [5, 2 * LIMIT, 5]})


def test_a_long_text_is_refused_before_it_is_tokenized():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")
    case = Case(lambda: [fl.Tokenize("tokenizer.json", max_length=4)], lambda: b"a a", list)
    predictor = predictor_of(case)
    assert predictor.preprocess({"file_bytes": [b"a " * 1000]}).tolist() == [[1] * 4]
    with pytest.raises(fl.DataError, match=REFUSAL):
        predictor.predict(body_of([b"a " * 20_000]))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (["a", None, "b"], {}),
        (["a", "ab", "abc"], {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        ([["a"], [], ["b", "c"]], {}),
        ([{"b": "a"}] * 3, {}),
        (pa.array([b"ab"] * 3, pa.binary(2)), {}),
    ],
)
def test_strings_of_any_kind_in_parquet_are_measured(values, options):
    content = table(parquet.write_table, values, **options)
    with limits.for_request(LIMIT):
        assert fl.Frame(len)(content) == 3
        assert limits.bytes_left() < LIMIT


def test_a_zip_is_held_to_the_size_that_it_states():
    content = bytearray(zipped(npy(1000)))
    struct.pack_into("<I", content, content.rfind(b"PK\1\2") + 24, 200)
    with pytest.raises(fl.DataError, match="zip archive is damaged"):
        fl.Npy("a")(bytes(content))
    packed = zipped(npy(3), zipfile.ZIP_BZIP2)
    assert len(fl.Npy("a")(packed)) == 3
    with pytest.raises(fl.DataError, match="must be stored or deflated"):
        predictor_of(CASES["npz"]).predict(body_of([packed]))


def test_the_limit_holds_on_one_thread_and_ends_with_its_block():
    content, shapes = picture("PNG", 99, 99), []
    with limits.for_request(1000):
        (thread := threading.Thread(target=lambda: shapes.append(fl.Image()(content).shape))).start()
        thread.join()
        with pytest.raises(fl.DataError, match="more than 1,000 bytes"):
            fl.Image()(content)
    assert shapes == [fl.Image()(content).shape]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_refusals_come_before_the_memory_is_taken():
    code = """
        import gzip, resource, bombs, feedline as fl
        requests = {
            "many pngs": [bombs.square("PNG", 9 << 20)] * 100,
            "gzip": [gzip.compress(bytes(8 << 20)) * 500],
            "thin image": [bombs.picture("PNG", 1, 60_000)],
            **{name: bombs.CASES[name].bomb(512 << 20) for name in ("spectrogram", "fix length", "pad_to", "one hot")},
        }
        jobs = [(bombs.predictor_of(bombs.CASES[name], 32 << 20), each) for name, each in requests.items()]
        most = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (256 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        for predictor, instances in jobs:
            try:
                predictor.predict(bombs.body_of(instances))
            except fl.DataError as error:
                print(error.fact)
    """
    result = run_python(code, PYTHONPATH=str(Path(__file__).parents[1]))
    assert result.stdout.splitlines() == ["with it, the request decodes to more than 33,554,432 bytes"] * 7, result


@pytest.mark.parametrize(
    "script", ["{}", "ffconcat version 1.0\nfile {}\n", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n"]
)
@pytest.mark.parametrize("name", ["aac", "video", "png", "zstd", "csv"])
def test_a_request_cannot_have_a_file_opened(name, script):
    case = CASES[name]
    Path("own.mp4").write_bytes(video(16) if name == "video" else case.ordinary())
    predictor = predictor_of(case)
    assert predictor.predict(body_of([Path("own.mp4").read_bytes()])) == {"predictions": [0]}
    for path in ("own.mp4", os.path.abspath("own.mp4"), Path("own.mp4").absolute().as_uri()):
        with pytest.raises(fl.DataError, match=r"^instance 0"):
            predictor.predict(body_of([script.format(path).encode()]))


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_a_request_is_never_unpickled():
    frame, array = pd.DataFrame({"a": [MakesAFolder()]}), io.BytesIO()
    np.save(array, np.array([MakesAFolder()]))
    for name, content in [("pickle", pickle.dumps(frame)), ("zstd", array.getvalue())]:
        for packed in (content, gzip.compress(content), zipped(content)):
            with pytest.raises(fl.DataError, match=r"allow-list|Python objects"):
                predictor_of(CASES[name]).predict(body_of([packed]))
    assert not Path("made").exists()
