"""The native JPEG decoder against libjpeg-turbo."""

import io

import numpy as np
import PIL.Image
import pytest
import simplejpeg
from helpers import run_python
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.core import _native
from feedline.formats.image import plain_jpeg_shape

HAS_DECODER = _native.SIMD != "portable"


def jpeg(height, width, grain=1, seed=0, **options):
    pixels = np.random.default_rng(seed).integers(0, 2, (height // grain + 1, width // grain + 1, 3), "u1") * 255
    PIL.Image.fromarray(pixels).resize((width, height)).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def native(content, shape, box):
    out = np.zeros(shape, "u1")
    return out if _native.decode_jpeg(memoryview(content), out, *box) else None


@given(
    st.integers(16, 90),
    st.integers(16, 90),
    st.sampled_from([1, 3, 20]),
    st.integers(0, 2),
    st.integers(1, 100),
    st.booleans(),
    st.integers(0, 5),
    st.data(),
)
def test_any_box_has_the_librarys_values(height, width, grain, subsampling, quality, optimize, restarts, data):
    content = jpeg(
        height,
        width,
        grain,
        subsampling=subsampling,
        quality=quality,
        optimize=optimize,
        restart_marker_blocks=restarts,
    )
    expected = simplejpeg.decode_jpeg(content)
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    bottom, right = data.draw(st.integers(top + 1, height)), data.draw(st.integers(left + 1, width))
    for box in [(0, 0, height, width), (top, left, bottom, right)]:
        found, inside = native(content, expected.shape, box), np.s_[box[0] : box[2], box[1] : box[3]]
        assert (found is not None) == HAS_DECODER
        assert found is None or ((found[inside] == expected[inside]).all() and found.sum() == found[inside].sum())


@pytest.mark.parametrize(
    "options", [{"subsampling": 0, "optimize": True}, {"subsampling": 1}, {"restart_marker_blocks": 2}]
)
def test_what_it_takes_of_damaged_files_the_library_takes_alike(options):
    sound, rng, taken = jpeg(35, 41, 6, **options), np.random.default_rng(0), 0
    for _ in range(4000):
        at, content = rng.integers(len(sound)), bytearray(sound)
        content[at : at + rng.choice([0, 1, 1, 1, 5])] = rng.bytes(rng.choice([0, 1, 1, 1]))
        for box in [(0, 0, 35, 41), (3, 5, 9, 12)]:
            if (found := native(bytes(content), (35, 41, 3), box)) is not None:
                expected, inside = fl.Image()._by_pillow(memoryview(content)), np.s_[box[0] : box[2], box[1] : box[3]]
                assert (found[inside] == expected[inside]).all()
                taken += 1
    assert (taken > 500) == HAS_DECODER


def test_each_instruction_set_gives_the_same_pixels(tmp_path):
    (tmp_path / "a.jpg").write_bytes(content := jpeg(70, 150, 3))
    code = "import feedline as fl; print(hash(tuple(fl.Image()('a.jpg').ravel().tolist())))"
    expected = f"{hash(tuple(simplejpeg.decode_jpeg(content).ravel().tolist()))}\n"
    assert {run_python(code, FEEDLINE_SIMD=level).stdout for level in ("portable", "avx2", "avx512")} == {expected}


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("orientation", [None, 1, 3, 6])
def test_metadata_that_turns_nothing_leaves_a_file_plain(endian, orientation):
    (exif := PIL.Image.Exif()).update({305: "a camera"} | ({274: orientation} if orientation else {}))
    exif.endian, xmp = endian, b'<x tiff:Orientation="%d"/>' % orientation if orientation else b"<x/>"
    for content in (jpeg(20, 30, exif=exif), jpeg(20, 30, xmp=xmp)):
        assert (plain_jpeg_shape(memoryview(content), 999) is not None) == (orientation in (None, 1))
        np.testing.assert_array_equal(fl.Image()(content), fl.Image()._by_pillow(memoryview(content)))
