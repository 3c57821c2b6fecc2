"""The graph form of Image, which reads JPEG and PNG."""

from __future__ import annotations

from feedline.core.errors import PlanError
from feedline.formats.image import ZEROS_KEPT, Colour, Decoding
from feedline.steps.graph import Context, Tensor, byte_values, length_of, little_endian, piece, tf

_MOST_PIXELS = 178_956_970  # Pillow's limit.
_MOST_SEGMENTS = 50_000
_PLAIN_HEADER_BYTES = 8192  # Tables and a colour profile.
# Arbitrary code, after each restart marker that a decoder may be waiting for, and then the closing marker.
_MORE = b"".join(b"\0\x5a\xa5\x33" * 16 + bytes([0xFF, marker]) for marker in [*range(0xD0, 0xD8), 0xD9])
_XMP_IN_JPEG, _XMP_IN_PNG = b"http://ns.adobe.com/xap/1.0/\0", b"XML:com.adobe.xmp\0"


def decode_in_graph(how: Decoding, context: Context, data: Tensor) -> Tensor:
    if how.mask or how.dtype == "float32":
        raise PlanError(
            "In a graph, Image cannot read a mask or floats: TensorFlow gives no palette's indexes or TIFF."
        )
    if how.size is not None and how.channels == 4:
        raise PlanError(
            "In a graph, Image cannot resize with 4 channels: Pillow weighs colours by alpha; TensorFlow does not."
        )
    is_png, is_jpeg = piece(data, 0, 8) == b"\x89PNG\r\n\x1a\n", piece(data, 0, 3) == b"\xff\xd8\xff"
    data = context.checked(data, is_png | is_jpeg, "expected JPEG or PNG, the only images that the graph decodes")
    pixels, orientation = tf.cond(is_png, lambda: _png(how, context, data), lambda: _jpeg(how, context, data))
    pixels = tf.ensure_shape(pixels, [None, None, 1 if how.dtype == "uint16" else max(how.channels, 3)])
    if how.channels == 1 and how.dtype == "uint8":  # Pillow's weights, in its fixed point.
        weighed = tf.cast(pixels, tf.int32) * [19595, 38470, 7471]
        pixels = (tf.reduce_sum(weighed, axis=2, keepdims=True) + 0x8000) // 0x10000
    pixels = _upright(pixels, orientation) if how.exif else pixels
    if how.size is not None:
        pixels = tf.round(tf.image.resize(pixels, how.size, antialias=True))
    return tf.cast(pixels, how.dtype)


def _big_endian(data: Tensor, start: Tensor, size: int) -> Tensor:
    return tf.reduce_sum(byte_values(data, start, size) * [256**place for place in reversed(range(size))])


def _starts(data: Tensor, start: bytes) -> Tensor:
    return piece(data, 0, len(start)) == start


def _png(how: Decoding, context: Context, data: Tensor) -> tuple[Tensor, Tensor]:
    def next_chunk(at: Tensor, exif: Tensor, xmp: Tensor, is_plain: Tensor, has_key: Tensor) -> tuple[Tensor, ...]:
        size, kind = _big_endian(data, at, 4), piece(data, at + 4, 4)
        body = piece(data, at + 8, tf.where(kind == "IDAT", tf.zeros_like(size), size))
        is_text = tf.reduce_any(kind == ["tEXt", "zTXt", "iTXt"])
        is_xmp = is_text & _starts(body, _XMP_IN_PNG)
        is_packed = is_xmp & ((kind == "zTXt") | ((kind == "iTXt") & ~_starts(body, _XMP_IN_PNG + b"\0")))
        is_exif_text = is_text & (_starts(body, b"Raw profile type exif\0") | _starts(body, b"exif\0"))
        is_plain &= ~(is_packed | is_exif_text | (kind == "acTL"))
        exif, xmp = tf.where(kind == "eXIf", body, exif), tf.where(is_xmp, body, xmp)
        return at + size + 12, exif, xmp, is_plain, has_key | (kind == "tRNS")

    at, exif, xmp, is_plain, has_key = tf.while_loop(
        lambda at, *_: (at < length_of(data)) & (piece(data, at + 4, 4) != "IEND"),
        next_chunk,
        tuple(map(tf.constant, (8, "", "", True, False), (tf.int64, None, None, None, None))),
        maximum_iterations=_MOST_SEGMENTS,
    )
    data = context.checked(data, piece(data, at + 4, 4) == "IEND", "the PNG file is cut short")
    data = context.checked(data, is_plain, "the PNG file is animated, or has its orientation in packed text")
    area = tf.cast(_big_endian(data, 16, 4), tf.float64) * tf.cast(_big_endian(data, 20, 4), tf.float64)
    depth, colour = little_endian(data, 24, 1), little_endian(data, 25, 1)
    fits = ((depth == 16) & (colour == 0) if how.dtype == "uint16" else depth < 16) & (area <= _MOST_PIXELS)
    fits &= ~(has_key & (depth < 8) & (colour == 0) & (how.channels == 4 or how.background is not None))
    data = context.checked(data, fits, f"the PNG file is too large, or does not have plain {how.dtype} pixels")

    def decoded(channels: int) -> Tensor:
        return tf.io.decode_png(data, channels, tf.as_dtype(how.dtype))

    if how.channels == 4:  # TensorFlow fills in the alpha of a picture with few bits wrongly.
        pixels = tf.cond(has_key | (colour >= 4), lambda: decoded(4), lambda: _opaque(decoded(3)))
    elif (canvas := how.background) is not None:
        pixels = tf.cond(has_key | (colour >= 4), lambda: _laid_on(decoded(4), canvas), lambda: decoded(3))
    else:
        pixels = decoded(1 if how.dtype == "uint16" else 3)
    return pixels, _orientation(exif, xmp)


def _laid_on(pixels: Tensor, canvas: Colour) -> Tensor:
    """Rounded as in Pillow."""
    colours, alpha = tf.split(tf.cast(pixels, tf.int32), [3, 1], axis=2)
    return tf.cast((colours * alpha + (255 - alpha) * list(canvas) + 127) // 255, tf.uint8)


def _walk_jpeg(data: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whether it has an end, its orientation, and where its scans begin."""

    def next_segment(at: Tensor, exif: Tensor, xmp: Tensor) -> tuple[Tensor, ...]:
        marker, size = little_endian(data, at + 1, 1), _big_endian(data, at + 2, 2)
        body = piece(data, at + 4, tf.where(marker == 0xE1, tf.maximum(size - 2, 0), 0))
        exif = tf.where(_starts(body, b"Exif\0\0"), exif + piece(body, 6, size), exif)
        xmp = tf.where(_starts(body, _XMP_IN_JPEG), body, xmp)
        return at + tf.where(marker == 0xFF, tf.ones_like(at), size + 2), exif, xmp

    at, exif, xmp = tf.while_loop(
        lambda at, *_: (piece(data, at, 1) == b"\xff") & (piece(data, at + 1, 1) != b"\xda"),
        next_segment,
        (tf.constant(2, tf.int64), tf.constant(""), tf.constant("")),
        maximum_iterations=_MOST_SEGMENTS,
    )
    scans = piece(data, at, length_of(data))
    is_whole = _starts(scans, b"\xff\xda") & _contains(scans, b"\xff\xd9")
    return is_whole, _orientation(exif, xmp), at


def _jpeg(how: Decoding, context: Context, data: Tensor) -> tuple[Tensor, Tensor]:
    # The walk takes hundreds of ops. A file without EXIF or XMP that ends with the closing marker needs none.
    is_plain = ~_contains(data, b"\xff\xe1") & (tf.strings.substr(data, -2, 2) == b"\xff\xd9")
    unwalked = True, tf.constant(1, tf.int64), tf.constant(_PLAIN_HEADER_BYTES, tf.int64)
    is_whole, orientation, header_size = tf.cond(is_plain, lambda: unwalked, lambda: _walk_jpeg(data))
    data = context.checked(data, is_whole, "the JPEG file is cut short or damaged")
    height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(data, tf.int64), 3)
    fits = (channels != 4) & (height * width <= _MOST_PIXELS) & (how.dtype == "uint8")
    data = context.checked(data, fits, f"the JPEG file is CMYK, too large, or does not have {how.dtype} pixels")
    pixels = _decoded_jpeg(data)
    # Code that runs out leaves the last pixels mid-grey, unless zeros took its place or the file is progressive.
    is_suspect = tf.reduce_all(pixels[-1, -8:] == 128) | (tf.strings.substr(data, -5, 5) == b"\0\0\0\xff\xd9")
    is_whole = tf.cond(is_suspect, lambda: _has_all_its_code(data, pixels), lambda: True)
    is_progressive = _contains(tf.strings.substr(data, tf.constant(0, tf.int64), header_size), b"\xff\xc2\0")
    is_whole &= tf.cond(is_progressive, lambda: _has_all_its_scans(data, channels), lambda: True)
    pixels = tf.cast(context.checked(pixels, is_whole, "the JPEG file is cut short or damaged"), how.dtype)
    return _opaque(pixels) if how.channels == 4 else pixels, orientation


def _decoded_jpeg(data: Tensor) -> Tensor:
    return tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE")


def _contains(data: Tensor, part: bytes) -> Tensor:
    return tf.size(tf.strings.split(data, part, 1)) == 2


def _scans(data: Tensor) -> tuple[Tensor, Tensor]:
    """Where they begin, and all from there to the closing marker."""
    at = _walk_jpeg(data)[2]
    return at, tf.strings.split(piece(data, at, length_of(data)), b"\xff\xd9", 1)[0]


def _has_all_its_code(data: Tensor, pixels: Tensor) -> Tensor:
    """TensorFlow hides libjpeg's warnings. But more code after the end changes nothing, unless some was missing."""
    at, scans = _scans(data)
    size, last = length_of(scans), tf.reduce_max(tf.where(tf.io.decode_raw(scans, tf.uint8) != 0))

    def is_enough(count: Tensor) -> Tensor:
        return tf.reduce_all(_decoded_jpeg(piece(data, 0, at + tf.clip_by_value(count, 0, size)) + _MORE) == pixels)

    # Zeros at the end must be padding, or else just the code that the picture needs.
    return tf.cond(is_enough(last + 1 + ZEROS_KEPT), lambda: True, lambda: is_enough(size) & ~is_enough(size - 3))


def _has_all_its_scans(data: Tensor, channels: Tensor) -> Tensor:
    """Each coefficient of a progressive file has a first scan, and then one for each bit that this left out."""
    parts = tf.strings.split(_scans(data)[1], b"\xff\xda")[1:]
    headers = tf.cast(tf.io.decode_raw(parts, tf.uint8, fixed_length=14), tf.int64)
    components = tf.minimum(headers[:, 2], 4)
    first, last, bits = (tf.gather(headers, 3 + 2 * components + place, batch_dims=1) for place in range(3))
    sizes, high, low = components * (last - first + 1), bits // 16, bits % 16
    begun = tf.reduce_sum(sizes * tf.cast(high == 0, tf.int64))
    # The marker may have been in a thumbnail, or there by chance.
    is_sequential = (tf.size(parts) == 1) | tf.reduce_any(last - first == 63)
    return is_sequential | ((begun == 64 * channels) & (tf.reduce_sum(sizes * (low - high)) == 0))


def _opaque(pixels: Tensor) -> Tensor:
    return tf.pad(pixels, [[0, 0], [0, 0], [0, 1]], constant_values=255)


def _orientation(exif: Tensor, xmp: Tensor) -> Tensor:
    return tf.cond((exif == "") & (xmp == ""), lambda: tf.constant(1, tf.int64), lambda: _stated_orientation(exif, xmp))


def _stated_orientation(exif: Tensor, xmp: Tensor) -> Tensor:
    """From the first directory of the EXIF data, or else from XMP, as in Pillow."""
    is_big = piece(exif, 0, 4) == b"MM\0*"

    def number(values: Tensor) -> Tensor:
        weights = tf.constant([256**place for place in range(values.shape[-1])], tf.int64)
        return tf.reduce_sum(values * tf.where(is_big, tf.reverse(weights, [0]), weights), axis=-1)

    start = number(tf.ensure_shape(byte_values(exif, 4, 4), [4]))
    is_tiff = is_big | (piece(exif, 0, 4) == b"II*\0")
    count = number(tf.ensure_shape(byte_values(exif, start, 2), [2])) * tf.cast(is_tiff, tf.int64)
    entries = tf.reshape(byte_values(exif, start + 2, count * 12), [-1, 12])
    stated = tf.boolean_mask(number(entries[:, 8:10]), number(entries[:, :2]) == 0x0112)
    rest = tf.concat([tf.strings.split(xmp, "tiff:Orientation", 1), [b""]], 0)[1]
    digits = byte_values(rest, 1, 2) - ord("0")  # After =" or after >.
    found = tf.concat([stated, tf.boolean_mask(digits, (digits >= 1) & (digits <= 8)), [1]], 0)[0]
    return tf.where((found >= 1) & (found <= 8), found, 1)


def _upright(pixels: Tensor, orientation: Tensor) -> Tensor:
    def is_among(*values: int) -> Tensor:
        return tf.reduce_any(orientation == tf.constant(values, tf.int64))

    def turn() -> Tensor:
        turned = tf.cond(orientation >= 5, lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
        mirrored = tf.cond(is_among(2, 3, 6, 7), lambda: turned[:, ::-1], lambda: turned)
        return tf.cond(is_among(3, 4, 7, 8), lambda: mirrored[::-1], lambda: mirrored)

    return tf.cond(orientation == 1, lambda: pixels, turn)
