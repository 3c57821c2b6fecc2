import base64
import gzip
import io
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from helpers import column, corpus_files, rows, until_error
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import feedline as fl
from feedline.core.dtypes import NUMBERS
from feedline.formats.image import decode_plain_jpeg, plain_jpeg_shape


@given(st.binary(max_size=200) | st.just(b"\xfb\xff\xff\x3e"))
def test_base64_in_every_spelling(content):
    for text in (base64.b64encode(content), base64.urlsafe_b64encode(content), base64.encodebytes(content)):
        for spelling in (text, text.decode(), text.rstrip(b"=\n")):
            assert fl.Base64()(spelling) == content


@pytest.mark.parametrize("text", ["a", "ab=", "ab=c", "a*bc", "QQ==QQ==", "é", "===="])
def test_what_is_not_base64_is_refused(text):
    assert "row 1, 't': expected base64" in str(
        until_error(fl.from_arrays({"t": ["QQ", text]}).map(fl.Base64(), "t"))[1]
    )


@pytest.mark.parametrize("count", [1, 2, 3, 300])
def test_base64_is_never_read_as_numbers(count):
    values = np.linspace(-1, 1, count, dtype="f4")
    text = base64.b64encode(values.tobytes())
    with pytest.raises(fl.DataError, match="Base64"):
        fl.Raw("float32[?]")(text)
    with pytest.raises(fl.PlanError, match="path or one bytes"):
        fl.from_arrays({"t": [text.decode()]}).map(fl.Raw("float32[?]"), "t")
    np.testing.assert_array_equal(fl.Raw("float32[?]")(fl.Base64()(text)), values)


def saved(save, *values, **named):
    save(out := io.BytesIO(), *values, **named)
    return out.getvalue()


@given(
    st.sampled_from(NUMBERS).flatmap(lambda dtype: arrays.arrays(dtype, arrays.array_shapes(min_dims=0, min_side=0)))
)
def test_npy_equals_numpy(array):
    for stored in (array, np.array(array, order="F"), array.astype(array.dtype.newbyteorder(">"))):
        for content in (saved(np.save, stored), gzip.compress(saved(np.save, stored))):
            np.testing.assert_array_equal(fl.Npy()(content), array, strict=True)
    np.testing.assert_array_equal(fl.Npy("b")(saved(np.savez_compressed, a=1, b=array)), array, strict=True)


@corpus_files("numpy/*/*")
def test_real_files_equal_numpy(path):
    expected = np.load(path)
    expected = dict(expected) if path.suffix == ".npz" else expected
    if getattr(expected, "dtype", None) is not None and expected.dtype.names:
        expected = {name: expected[name] for name in expected.dtype.names}
    np.testing.assert_equal(fl.Npy()(path), expected)
    record = fl.from_files(path).map(fl.Npy(), "path")[0]
    np.testing.assert_equal(
        {name: record[name] for name in expected} if isinstance(expected, dict) else record["path"], expected
    )


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_every_truncation_of_a_numpy_file_is_refused(save):
    content = saved(save, np.arange(5))
    for size in range(len(content)):
        with pytest.raises(fl.DataError):
            fl.Npy()(content[:size])


def test_numpy_files_are_held_to_the_first_and_never_unpickled():
    np.savez("0.npz", x=np.ones(2), y=1)
    np.savez("1.npz", x=np.ones(3, "f4"), y=2)
    np.savez("2.npz", x=np.ones(1), notes=np.array([{}]))
    files = fl.from_files("*.npz")
    assert str(files.map(fl.Npy(), "path").schema) == "path: path; x: float64[?]; y: int64"
    assert "1.npz: expected float64[?], found float32[3]" in str(until_error(files.map(fl.Npy(), "path"))[1])
    assert column(files.map(fl.Npy(), "path", schema="x: float32[?]"), "x") == [[1] * 2, [1] * 3, [1]]
    assert "found ['x', 'notes']" in str(until_error(files.map(fl.Npy("y"), "path"))[1])
    with pytest.raises(fl.DataError, match=r"'notes'.*Python objects"):
        fl.Npy()("2.npz")


def picture(format, pixels=None, **options):
    pixels = np.random.default_rng(0).integers(0, 255, (12, 20, 3), np.uint8) if pixels is None else pixels
    return saved(PIL.Image.fromarray(pixels).save, format=format, **options)


def test_images_equal_tensorflow(tf):
    np.testing.assert_array_equal(fl.Image()(picture("PNG")), tf.io.decode_png(picture("PNG")), strict=True)
    jpeg = tf.io.decode_jpeg(picture("JPEG"), dct_method="INTEGER_ACCURATE")
    np.testing.assert_allclose(fl.Image()(picture("JPEG")), jpeg.numpy().astype(int), atol=2)
    smaller = tf.image.resize(tf.io.decode_png(picture("PNG")), (6, 5), antialias=True)
    np.testing.assert_allclose(fl.Image((6, 5))(picture("PNG")), smaller, atol=1.5)


def test_channels_depth_and_orientation():
    grey = np.arange(6, dtype=np.uint8).reshape(2, 3)
    assert [fl.Image(channels=n)(picture("PNG", grey))[1, 2].tolist() for n in (1, 3, 4)] == [
        [5],
        [5] * 3,
        [5, 5, 5, 255],
    ]
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # Shown turned a quarter clockwise.
    np.testing.assert_array_equal(fl.Image(channels=1)(picture("PNG", grey, exif=exif))[..., 0], np.rot90(grey, -1))
    deep = picture("PNG", grey.astype(np.uint16) * 10_000)
    assert fl.Image(channels=1, dtype="uint16")(deep)[1, 2, 0] == 50_000
    with pytest.raises(fl.DataError, match="uint16"):
        fl.Image()(deep)


@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_a_cut_image_is_named(format):
    Path("0").write_bytes(picture(format))
    Path("1").write_bytes(picture(format)[:-40])
    images = fl.from_files("*").map(fl.Image((4, 4)), "path", into="image")
    assert str(images.schema["image"]) == "uint8[4, 4, 3]" and len(rows(images.take(1))) == 1
    assert str(until_error(images)[1]).startswith("1, record 1, 'path'")


@given(st.data())
def test_a_plain_jpeg_gives_what_pillow_gives_even_if_damaged(data):
    shape, file = (data.draw(st.integers(1, 40)), data.draw(st.integers(1, 40)), 3), io.BytesIO()
    options = {"subsampling": data.draw(st.integers(0, 2)), "progressive": data.draw(st.booleans())}
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, shape, "u1")).save(file, "JPEG", **options)
    sound = file.getvalue()
    assert decode_plain_jpeg(memoryview(sound), np.empty(plain_jpeg_shape(memoryview(sound), 10_000), "u1"))
    np.testing.assert_array_equal(fl.Image()(sound), PIL.Image.open(file))

    def outcome(decode, content):
        try:
            return decode(content).tolist()
        except (fl.DataError, fl.FeedlineWarning) as error:
            return str(error)

    at = data.draw(st.integers(0, len(sound) - 1))
    for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]):
        assert outcome(fl.Image(), damaged) == outcome(fl.Image()._by_pillow, damaged)


@given(
    st.sampled_from(["<f4", ">f4", "u1", "<i8", "?", "<c8", "<f2"]),
    st.sampled_from([(), (0,), (3,), (2, 3)]),
    st.sampled_from("CF"),
    st.sampled_from([None, "float32", "float64", "uint8"]),
    st.sampled_from([None, "dtype", "cut", "nan"]),
)
def test_npy_files_with_one_header_give_what_each_gives_alone(dtype, shape, order, declared, odd):
    values = [np.asarray(np.arange(n, n + np.prod(shape)).reshape(shape), dtype, order=order) for n in range(5)]
    values[3] = {"dtype": values[3].real.astype("<i4"), "nan": values[3] * np.float16("nan")}.get(odd, values[3])
    files = [saved(np.save, array) for array in values]
    files[3] = files[3][:-1] if odd == "cut" else files[3]
    schema = declared and f"{declared}{list(shape) or ''}"
    dataset = fl.from_arrays({"file": files}).map(fl.Npy(), "file", schema=schema)

    def outcome(records):
        faults = []
        found = [(row["file"].dtype, row["file"].shape, row["file"].tobytes()) for row in records(faults.append)]
        return found, list(map(str, faults))

    def one_by_one(report):
        return [row for n in range(5) for row in dataset.skip(n).take(1).skip_errors(report=report)]

    together = outcome(lambda report: dataset.skip_errors(report=report).options(workers=0))
    assert together == outcome(one_by_one) and (declared or odd or len(together[0]) == 5)
