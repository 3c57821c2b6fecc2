"""Pixels are those of the file, or the user is told."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
import pytest
import scipy.ndimage
from helpers import run_python, until_error
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.steps.test_decoders import picture, saved

END = b"\xff\xd9"
TURNED = PIL.Image.Exif()
TURNED[0x0112] = 6
JPEGS = {
    "plain": ("RGB", {}),
    "optimized": ("RGB", {"optimize": True}),
    "progressive": ("RGB", {"progressive": True}),
    "restarts": ("RGB", {"restart_marker_blocks": 5}),
    "exif": ("RGB", {"exif": TURNED}),
    "grey": ("L", {}),
    "cmyk": ("CMYK", {}),
}
each_jpeg = pytest.mark.parametrize("kind", JPEGS)


def photo(kind):
    mode, options = JPEGS[kind]
    pixels = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(120, 200, (320, 400, 3)), (1, 1, 0))
    image = PIL.Image.fromarray(pixels.clip(0, 255).astype("u1")).convert(mode)
    return saved(image.save, format="JPEG", quality=95, **options)


def damaged(jpeg):
    half = len(jpeg) // 2
    zeros = jpeg[:half] + bytes(len(jpeg) - half)
    return [zeros, zeros[:-2] + END, jpeg[:half] + END, jpeg[:half] + jpeg[half + 20_000 :]]


def odd_headers(jpeg):
    """An unknown version of JFIF, and bytes between two segments."""
    at = jpeg.index(b"\xff\xdb")
    return jpeg[:at].replace(b"JFIF\0\1", b"JFIF\0\2") + b"abc" + jpeg[at:]


@each_jpeg
@pytest.mark.parametrize("options", [{}, {"size": (8, 8)}, {"channels": 1}], ids=str)
def test_a_jpeg_that_lost_data_is_an_error(kind, options, monkeypatch):
    monkeypatch.setattr(PIL.ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # Many training scripts set it.
    for content in [*damaged(photo(kind)), *damaged(odd_headers(photo(kind)))]:
        with pytest.raises(fl.DataError, match="JPEG file is cut short or damaged"):
            fl.Image(**options)(content)


def test_a_damaged_jpeg_is_named_and_can_be_skipped():
    for number, content in enumerate([photo("plain"), *damaged(photo("plain"))]):
        Path(f"{number}.jpg").write_bytes(content)
    images, faults = fl.from_files("*.jpg").map(fl.Image(), "path"), []
    assert "1.jpg" in str(until_error(images)[1])
    assert len(list(images.skip_errors(report=faults.append))) == 1 and len(faults) == 4


@each_jpeg
def test_a_whole_jpeg_gives_pillows_pixels_despite_harmless_oddities(kind):
    jpeg = photo(kind)
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(jpeg)))
    smaller = upright.convert("L").resize((9, 8), PIL.Image.Resampling.BILINEAR)
    for content in (jpeg, odd_headers(jpeg), jpeg + b"trailer", jpeg[:-2] + bytes(300) + END):
        np.testing.assert_array_equal(fl.Image()(content), upright.convert("RGB"))
        np.testing.assert_array_equal(fl.Image((8, 9), channels=1)(content)[..., 0], smaller)
    with pytest.warns(fl.FeedlineWarning, match="spare bytes"):
        np.testing.assert_array_equal(fl.Image()(jpeg[:-2] + b"camera litter" + END), upright.convert("RGB"))


def test_without_simplejpeg_the_missing_check_is_told():
    Path("a.jpg").write_bytes(picture("JPEG"))
    done = run_python(
        "import sys, feedline as fl; sys.modules['simplejpeg'] = None; print(fl.Image()('a.jpg').shape)",
    )
    assert done.stdout == "(12, 20, 3)\n" and "Without simplejpeg" in done.stderr


@pytest.fixture(scope="module")
def graph(tf):
    return tf.function(fl.to_graph(fl.Image()), input_signature=[tf.TensorSpec([], tf.string)])


@pytest.mark.parametrize("kind", [kind for kind in JPEGS if kind != "cmyk"])
def test_the_graph_refuses_a_jpeg_that_lost_data(tf, graph, kind):
    jpeg = photo(kind)
    for content in (jpeg, jpeg[:-2] + bytes(300) + END):
        np.testing.assert_array_equal(graph(content), fl.Image()(jpeg))
    for content in damaged(jpeg):
        with pytest.raises(tf.errors.InvalidArgumentError, match="cut short or damaged"):
            graph(content)


@pytest.mark.parametrize("level", [128, 255])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}], ids=str)
def test_a_flat_ending_is_not_taken_for_damage(graph, level, options):
    for blocks in range(30, 38):  # With optimized tables the code ends in zeros, at each place in a byte.
        pixels = np.full((8, 8 * blocks), level, "u1")
        pixels[:, :8] = np.arange(64).reshape(8, 8)
        jpeg = picture("JPEG", pixels, **options)
        np.testing.assert_array_equal(graph(jpeg), fl.Image()(jpeg))


STROKES = np.eye(4, dtype=bool)


def strokes(kind):
    """Black, on transparent pixels that are black too, or nearly."""
    alpha = np.uint8(STROKES * 255)
    rgba = np.dstack([alpha * 0] * 3 + [alpha])
    palette = PIL.Image.frombytes("P", (4, 4), np.uint8(STROKES).tobytes())
    palette.putpalette([1, 1, 1, 0, 0, 0])
    return {
        "PNG": lambda: picture("PNG", rgba),
        "TIFF": lambda: picture("TIFF", rgba),
        "WebP": lambda: picture("WEBP", rgba, lossless=True, exact=True),
        "grey PNG": lambda: picture("PNG", rgba[..., 2:]),
        "palette PNG": lambda: saved(palette.save, format="PNG", transparency=0),
        "GIF": lambda: saved(palette.save, format="GIF", transparency=0),
        "keyed grey PNG": lambda: picture("PNG", np.uint8(~STROKES), transparency=1),
        "keyed colour PNG": lambda: picture("PNG", np.dstack([np.uint8(~STROKES)] * 3), transparency=(1, 1, 1)),
    }[kind]()


PNGS = ["PNG", "grey PNG", "palette PNG", "keyed grey PNG", "keyed colour PNG"]


@pytest.mark.parametrize("kind", [*PNGS, "TIFF", "WebP", "GIF"])
def test_transparency_warns_unless_it_has_a_background_or_is_kept(kind):
    content = strokes(kind)
    for channels in (1, 3):
        with pytest.warns(fl.FeedlineWarning, match="transparent pixels.*background="):
            assert fl.Image(channels=channels)(content).max() <= 1
    np.testing.assert_array_equal(fl.Image(channels=1, background=255)(content)[..., 0], ~STROKES * 255)
    np.testing.assert_array_equal(fl.Image(background=(9, 8, 7))(content), ~STROKES[..., None] * [9, 8, 7])
    np.testing.assert_array_equal(fl.Image(channels=4)(content)[..., 3], STROKES * 255)


def test_each_level_of_alpha_is_blended_and_opaque_pictures_are_left_alone():
    colour, alpha = np.meshgrid(*[np.arange(256, dtype="u1")] * 2)
    expected = np.round(colour * (alpha / 255) + 77 * (1 - alpha / 255))
    found = fl.Image(background=77)(picture("PNG", np.dstack([colour] * 3 + [alpha])))
    np.testing.assert_array_equal(found[..., 0], expected)
    opaque = picture("PNG", np.dstack([colour] * 3 + [alpha | 255]))
    for step in (fl.Image(), fl.Image(background="red")):
        np.testing.assert_array_equal(step(opaque)[..., 0], colour)


def test_the_graph_lays_pictures_on_the_same_background(tf):
    step = fl.Image(background=(200, 100, 7))
    graph = tf.function(fl.to_graph(step), input_signature=[tf.TensorSpec([], tf.string)])
    blend = np.random.default_rng(0).integers(0, 256, (64, 64, 4), "u1")
    for content in [*map(strokes, PNGS), picture("PNG", blend), picture("PNG"), picture("JPEG")]:
        np.testing.assert_array_equal(graph(content), step(content), strict=True)


@pytest.mark.parametrize(
    "options",
    [*({"background": bad} for bad in (256, 1.0, True, (1, 2), "whit", "#ffffff80")), {"background": 0, "channels": 4}],
    ids=str,
)
def test_a_background_that_cannot_work_is_refused(options):
    with pytest.raises(fl.PlanError, match="background"):
        fl.Image(**options)


def deep_png(values):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, channels = values.shape
    header = b"IHDR" + struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[channels])
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in values)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [header, b"IDAT" + zlib.compress(lines), b"IEND"]))


def deep_tiff(values):
    height, width, _ = values.shape
    tags = {256: width, 257: height, 258: 16, 262: 2, 273: 8, 277: 3, 279: values.size * 2}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + values.size * 2) + values.astype("<u2").tobytes()
    return start + struct.pack("<H", len(tags)) + entries + bytes(4)


def netpbm(values, largest, as_text=False):
    number = (5 if values.ndim == 2 else 6) - 3 * as_text
    header = b"P%d\n# 255\n%d %d\n%d\n" % (number, values.shape[1], values.shape[0], largest)
    binary = values.astype(">u2" if largest > 255 else "u1").tobytes()
    return header + (" ".join(map(str, values.flat)).encode() if as_text else binary)


@pytest.mark.parametrize(
    ("write", "channels"),
    [(deep_png, 2), (deep_png, 3), (deep_png, 4), (deep_tiff, 3), (lambda values: netpbm(values, 65535), 3)],
)
def test_16_bit_colour_warns_that_it_is_scaled(write, channels):
    with pytest.warns(fl.FeedlineWarning, match="16-bit.*0 to 255"):
        assert fl.Image(channels=4)(write(np.full((2, 3, channels), 0x1234)))[0, 0, 0] == 0x12


@given(st.sampled_from([1, 100, 256, 1023, 4095, 65534, 65535]), st.booleans(), st.integers(0, 99))
def test_a_pgm_gives_its_stored_values(largest, as_text, seed):
    values = np.random.default_rng(seed).integers(0, largest + 1, (9, 11), "u2")
    found = fl.Image(channels=1, dtype="uint16")(netpbm(values, largest, as_text))
    np.testing.assert_array_equal(found[..., 0], values, strict=True)


def test_other_maxima_than_255_are_told():
    values = np.array([[0, 5, 15]])
    for as_text in (False, True):
        assert fl.Image(channels=1)(netpbm(values, 255, as_text)).ravel().tolist() == [0, 5, 15]
    with pytest.warns(fl.FeedlineWarning, match="0 to 15,.*uint16"):
        assert fl.Image(channels=1)(netpbm(values, 15)).ravel().tolist() == [0, 85, 255]
    with pytest.warns(fl.FeedlineWarning, match="0 to 4,095"):
        fl.Image()(netpbm(values[None], 4095))
    with pytest.raises(fl.DataError, match="uint16"):
        fl.Image()(netpbm(values, 4095))
