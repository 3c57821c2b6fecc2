"""Meanings in types, the steps that change types, and the kinds of image that are not photographs."""

import io

import numpy as np
import PIL.Image
import pytest
import tifffile
from helpers import column, rows, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl

SCHEMA = "m: uint8[?, ?] @ mask; f: float32[2, 3, 2] @ flow; b: float32[?, 4] @ boxes; p: float32[?, 2] @ points"
RECORD = {
    "m": np.eye(2, dtype="u1"),
    "f": np.ones((2, 3, 2), "f4"),
    "b": np.ones((1, 4), "f4"),
    "p": np.ones((3, 2), "f4"),
}


def marked():
    return fl.from_arrays({name: [value] * 2 for name, value in RECORD.items()}, schema=SCHEMA)


def meanings(dataset):
    return [spec.meaning for spec in dataset.schema.values()]


def test_meanings_last_through_files_caches_joins_and_python():
    fl.write_tfrecord("a.tfrecord", marked())
    plain = fl.from_arrays({name: [value] for name, value in RECORD.items()})
    for dataset in (
        fl.from_tfrecord("a.tfrecord"),
        fl.from_tfrecord("a.tfrecord", "m: uint8[?, ?]; f: float32[2, 3, 2]; b: float32[?, 4]; p: float32[?, 2]"),
        marked().cache("kept"),
        marked().cache("kept").map(np.copy, "m").map(lambda record: {"b": record["b"] + 0}).map(fl.FixLength(3), "p"),
        fl.concat(plain, marked()).skip(1),
    ):
        assert (
            meanings(dataset)
            == meanings(dataset.batch(2, pad=0).select(*RECORD))
            == ["mask", "flow", "boxes", "points"]
        )
        assert rows(dataset) == rows(marked())
    assert str(marked().schema) == SCHEMA and meanings(marked().map(np.sum, "m").map(fl.Normalize(0, 2), "b")) == [
        None,
        "flow",
        None,
        "points",
    ]


def test_a_layout_states_a_meaning():
    layout = fl.Layout("w: int32; h: int32; flow: float32[h, w, 2] @ flow")
    data = fl.from_arrays({"file": [layout.encode({"flow": RECORD["f"]})]}).map(layout, "file")
    assert str(data.schema["flow"]) == "float32[?, ?, 2] @ flow" and column(data, "flow") == [RECORD["f"].tolist()]


@pytest.mark.parametrize(
    "text",
    [
        "uint8[?] @ mask",
        "float32[?, ?, 3] @ flow",
        "float32[?, 5] @ boxes",
        "text[?, 2] @ points",
        "int8[?, ?] @ masks",
    ],
)
def test_a_meaning_that_does_not_fit_is_refused(text):
    with pytest.raises(fl.PlanError):
        fl.ColumnType.parse(text)


def test_cast_changes_no_value():
    data = fl.from_arrays({"x": [[[1, 2]], [[3, 300]]]})
    for given_type, expected in [
        ("float32", "float32[?, ?]"),
        ("@ mask", "int64[?, ?] @ mask"),
        ("int16[?, 2, 1]", "int16[?, 2, 1]"),
        (np.uint16, "uint16[?, ?]"),
    ]:
        cast = data.map(lambda x: x, "x").map(fl.Cast(given_type), "x")
        assert str(cast.schema["x"]) == expected and np.ravel(column(cast, "x")).tolist() == [1, 2, 3, 300]
    for given_type, words in [("uint8", "found 300"), ("int64[?, 3]", "shape")]:
        assert words in until_error(data.map(lambda x: x, "x").map(fl.Cast(given_type), "x"))[1].fact
    for given_type in ("text", "int64[?]", "@ thing", "@ flow", 5):
        with pytest.raises(fl.PlanError):
            data.map(fl.Cast(given_type), "x")


@given(
    st.permutations([0, 1, 2]),
    st.integers(-3, 2),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=4),
)
def test_transpose_and_normalize_on_any_axis(axes, axis, sizes):
    arrays = [np.moveaxis(np.arange(2.0 * a * b).reshape(2, a, b), 0, axis) for a, b in sizes]
    data = fl.from_arrays({"x": arrays}, schema="x: float64[?, ?, ?]")
    assert column(data.map(fl.Transpose(*axes), "x"), "x") == [each.transpose(axes).tolist() for each in arrays]
    expected = [np.moveaxis((np.moveaxis(each, axis, -1) - [1, 2]) / [2, 4], -1, axis).tolist() for each in arrays]
    assert column(data.map(fl.Normalize([1, 2], [2, 4], axis=axis), "x"), "x") == expected


def test_normalize_counts_the_batchs_axis_and_warns_of_constants_for_shares():
    images = fl.from_arrays({"x": np.arange(48, dtype="u1").reshape(2, 3, 2, 4)})
    early = images.map(fl.Normalize([1, 2, 3], 2, axis=0), "x").batch(2)
    assert rows(images.batch(2).map(fl.Normalize([1, 2, 3], 2, axis=1), "x")) == rows(early)
    with pytest.raises(fl.PlanError, match="axis=0"):
        images.map(fl.Normalize([1, 2, 3], 2), "x")
    with pytest.warns(fl.FeedlineWarning, match="Multiply both by 255"):
        images.map(fl.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], axis=0), "x")


def saved(image, file_format="PNG", **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def test_a_mask_has_the_stored_numbers():
    numbers = np.uint8([[0, 1, 2], [3, 2, 1]])
    (indexed := PIL.Image.fromarray(numbers)).putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    grey = PIL.Image.fromarray(numbers)
    for content in (
        saved(indexed),
        saved(indexed, transparency=0),
        saved(indexed, "TIFF"),
        saved(grey),
        saved(grey.convert("RGB")),
    ):
        assert fl.Image(mask=True)(content).tolist() == numbers.tolist()
    assert fl.Image(mask=True)(saved(PIL.Image.fromarray(numbers > 1))).tolist() == (numbers > 1).tolist()
    assert fl.Image((4, 6), mask=True)(saved(indexed)).tolist() == np.kron(numbers, np.ones((2, 2))).tolist()
    deep = saved(PIL.Image.fromarray(np.uint16(numbers) * 1000))
    assert fl.Image(mask=True, dtype="uint16")(deep).max() == 3000
    for content, words in [(deep, "uint16"), (saved(indexed.convert("RGB")), "found colours")]:
        with pytest.raises(fl.DataError, match=words):
            fl.Image(mask=True)(content)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_without_exif_the_pixels_are_as_stored(file_format, orientation):
    image, exif = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 12, 3), "u1")), PIL.Image.Exif()
    exif[274] = orientation
    stored, turned = fl.Image()(saved(image, file_format)), saved(image, file_format, exif=exif)
    assert fl.Image(exif=False)(turned).tolist() == stored.tolist() != fl.Image()(turned).tolist()


def test_float_tiff_and_avif():
    values = np.random.default_rng(0).normal(0, 1000, (5, 6, 3)).astype("f4")
    tifffile.imwrite("rgb.tif", values, photometric="rgb", compression="zlib")
    tifffile.imwrite("planes.tif", np.moveaxis(values, 2, 0), photometric="rgb", planarconfig="separate")
    PIL.Image.fromarray(values[..., 0]).save("grey.tif", compression="tiff_lzw")
    assert (
        fl.Image(dtype="float32")("rgb.tif").tolist()
        == fl.Image(dtype="float32")("planes.tif").tolist()
        == values.tolist()
    )
    assert fl.Image(channels=1, dtype="float32")("grey.tif").tolist() == values[..., :1].tolist()
    (image := PIL.Image.fromarray(np.uint8(values > 0) * 200)).save("a.avif")
    image.save("a.jpg")
    assert fl.Image()("a.avif").tolist() == np.array(PIL.Image.open("a.avif")).tolist()
    for step, name in [
        (fl.Image(), "grey.tif"),
        (fl.Image(), "rgb.tif"),
        (fl.Image(dtype="float32"), "grey.tif"),
        (fl.Image(dtype="float32"), "a.jpg"),
        (fl.Image(channels=1, dtype="float32"), "a.jpg"),
    ]:
        with pytest.raises(fl.DataError, match="float32"):
            step(name)
