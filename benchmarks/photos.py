"""Class folders of JPEGs, to uint8 batches of 64: a random 8% to 100% of the area, at 224 x 224, flipped half the time.

Each draws its own boxes, so only the counts are compared. feedline and Pillow antialias; tf.data and OpenCV do not.
"""

import math
import random

import numpy as np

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
    torch_batches,
)

SIDE, BATCH = 224, 64


def augmented(folder, between=lambda images: images, after=lambda images: images):
    import feedline as fl
    import feedline.augment as augment

    images = between(fl.from_folders(folder).map(fl.Image(), "path", into="image").select("image", "label"))
    images = images.shuffle(0).map(augment.RandomResizedCrop(SIDE), "image", seed=0)
    batches = after(images.map(augment.RandomFlip(), "image", seed=0)).batch(BATCH)
    return batches, lambda batch: len(batch["image"]), None


def for_torch(images):
    import feedline as fl

    return images.map(fl.Normalize([124, 116, 104], [58, 57, 57]), "image").map(fl.Transpose(2, 0, 1), "image")


feedline_contestants("photos", graph=False)(augmented)
contestant("feedline, cached pixels", "photos")(
    lambda folder: feedline_loader(*augmented(folder, lambda images: images.cache()))
)
contestant("feedline, to normalized planes", "photos")(
    lambda folder: feedline_loader(*augmented(folder, after=for_torch))
)


def random_box(width, height):
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


@tf_contestant("tf.data", "photos")
def _(folder):
    import tensorflow as tf

    def load(path):
        data = tf.io.read_file(path)
        anywhere = {"min_object_covered": 0, "use_image_if_no_bounding_boxes": True, "area_range": (0.08, 1)}
        shape = tf.io.extract_jpeg_shape(data)
        start, size, _ = tf.image.sample_distorted_bounding_box(shape, tf.zeros([1, 0, 4]), **anywhere)
        crop = tf.io.decode_and_crop_jpeg(data, tf.concat([start[:2], size[:2]], 0), 3)
        return tf.image.random_flip_left_right(tf.cast(tf.image.resize(crop, (SIDE, SIDE)), tf.uint8))

    return tf.data.Dataset.from_tensor_slices(files(folder, "*/*")).map(load, tf.data.AUTOTUNE).batch(BATCH), len, None


@contestant("torch DataLoader + Pillow", "photos")
def _(folder):
    from PIL import Image

    def load(path):
        image = Image.open(path).convert("RGB")
        image = image.crop(random_box(*image.size)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image)

    return Loader(torch_batches(load, files(folder, "*/*"), BATCH), len, None)


@contestant("threads + OpenCV", "photos")
def _(folder):
    import cv2

    cv2.setNumThreads(0)

    def load(path):
        image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        left, top, right, bottom = random_box(image.shape[1], image.shape[0])
        image = cv2.resize(image[top:bottom, left:right], (SIDE, SIDE))
        return cv2.flip(image, 1) if random.random() < 0.5 else image

    return Loader(
        in_threads(lambda some: np.stack(list(map(load, some))), groups(files(folder, "*/*"), BATCH)), len, None
    )


@contestant("DALI (CPU)", "photos")
def _(folder):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def pipeline():
        data, label = fn.readers.file(file_root=str(folder))
        image = fn.resize(fn.decoders.image_random_crop(data, random_area=[0.08, 1.0]), size=[SIDE, SIDE])
        return fn.flip(image, horizontal=fn.random.coin_flip()), label

    built, steps = pipeline(), len(files(folder, "*/*")) // BATCH
    return Loader(lambda: (built.run()[1] for _ in range(steps)), len, None)


@contestant("floor: libjpeg-turbo, whole files", "photos")
def _(folder):
    import simplejpeg

    def decode(paths):
        room = np.empty(500 * 500 * 3, np.uint8)
        for path in paths:
            with open(path, "rb") as file:
                simplejpeg.decode_jpeg(file.read(), buffer=room)
        return paths

    return Loader(in_threads(decode, groups(files(folder, "*/*"), BATCH)), len, None)
