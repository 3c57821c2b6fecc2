"""The steps on images against torchvision, timm and Albumentations."""

from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from helpers import column, rows

import feedline as fl
from feedline import augment

pytestmark = pytest.mark.framework

SCHEMA = "image: uint8[?, ?, 3]; mask: uint8[?, ?] @ mask; boxes: float32[?, 4] @ boxes; points: float32[?, 2] @ points"
NAMES = ("image", "mask", "boxes", "points")


@pytest.fixture
def v2(torch):
    from torchvision.transforms import v2

    torch.manual_seed(0)
    return v2


def photographs():
    import skimage.data
    import sklearn.datasets

    names = ["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png", "camera.png"]
    own = sorted((Path(sklearn.datasets.__file__).parent / "images").glob("*.jpg"))
    return [*own, *(Path(skimage.data.__file__).parent / name for name in names)]


def scene():
    image = np.array(PIL.Image.open(photographs()[0]).resize((97, 64)))
    boxes, points = np.float32([[10, 8, 50, 40], [60, 30, 96, 60]]), np.float32([[20, 30], [70.5, 11]])
    return {"image": image, "mask": image[..., 0] // 64, "boxes": boxes, "points": points}


def ours(step, record, count=1):
    data = fl.from_arrays({name: [value] * count for name, value in record.items()}, schema=SCHEMA)
    return data.map(step, *NAMES, seed=0 if getattr(step, "random", False) else None)


def theirs(transform, record):
    """Pillow's mask, since torchvision's nearest pixel lies half a pixel to the left."""
    from torchvision import tv_tensors

    size = record["mask"].shape
    image, mask, boxes, points = transform(
        tv_tensors.Image(record["image"].transpose(2, 0, 1)),
        tv_tensors.Mask(record["mask"]),
        tv_tensors.BoundingBoxes(record["boxes"], format="XYXY", canvas_size=size, clamping_mode="hard"),
        tv_tensors.KeyPoints(record["points"], canvas_size=size),
    )
    return {
        "image": image.permute(1, 2, 0).numpy(),
        "mask": mask.numpy(),
        "boxes": boxes.numpy(),
        "points": points.numpy(),
    }


def assert_alike(found, expected, odd_pixels=0.0):
    for name in ("boxes", "points"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)
    assert (np.abs(np.int16(found["image"]) - expected["image"]) > 1).mean() <= odd_pixels
    assert (found["mask"] != expected["mask"]).mean() <= odd_pixels


def test_resize_crop_and_flip(v2):
    record = scene()
    for step, transform in [
        (fl.CenterCrop((31, 50)), v2.CenterCrop((31, 50))),
        (fl.CenterCrop(34), v2.CenterCrop(34)),
        (augment.RandomFlip(1), v2.RandomHorizontalFlip(1)),
        (augment.RandomFlip(1, vertical=True), v2.RandomVerticalFlip(1)),
        (augment.RandomCrop((70, 101), (1, 2, 3, 4)), v2.RandomCrop((70, 101), (1, 2, 3, 4))),
        (augment.RandomCrop((68, 99), (1, 2)), v2.RandomCrop((68, 99), (1, 2))),
    ]:
        assert_alike(ours(step, record)[0], theirs(transform, record))
    for size, method in [(40, "bilinear"), (150, "bilinear"), ((33, 120), "bicubic")]:
        expected = theirs(v2.Resize(size, v2.InterpolationMode(method)), record)
        # For a tensor, torchvision takes the pixel half a step before the centre. For Pillow's image it does not.
        mask = v2.Resize(size, v2.InterpolationMode.NEAREST)(PIL.Image.fromarray(record["mask"]))
        assert_alike(ours(fl.Resize(size, method), record)[0], expected | {"mask": np.array(mask)})


@pytest.mark.parametrize("angle", [0, 17, -140])
def test_affine(v2, angle):
    record, options = scene(), {"degrees": (angle, angle), "scale": (1.2, 1.2), "shear": (9, 9, -4, -4), "fill": 0}
    assert_alike(ours(augment.RandomAffine(**options), record)[0], theirs(v2.RandomAffine(**options), record), 0.002)
    options |= {"interpolation": v2.InterpolationMode.BILINEAR, "scale": (2.5, 2.5)}  # So that no edge shows.
    assert_alike(ours(augment.RandomAffine(**options), record)[0], theirs(v2.RandomAffine(**options), record), 0.002)


@pytest.mark.parametrize(
    ("name", "factor"),
    [(name, factor) for name in ("brightness", "contrast", "saturation") for factor in (0, 0.63, 1.7)]
    + [("hue", shift) for shift in (-0.5, -0.13, 0.31)],
)
def test_each_change_of_colour(v2, torch, name, factor):
    noise = np.random.default_rng(0).integers(0, 256, (80, 90, 3), "u1")
    for image in (scene()["image"], noise, noise[..., :1].copy()):
        expected = v2.ColorJitter(**{name: (factor, factor)})(torch.from_numpy(image).permute(2, 0, 1))
        found = augment.ColorJitter(**{name: (factor, factor)})(image)
        assert np.abs(np.int16(found) - expected.permute(1, 2, 0).numpy()).max() <= 1


def assert_same_distribution(found, expected):
    from scipy.stats import ks_2samp

    found, expected = (np.round(np.float64(each).reshape(len(each), -1), 2) for each in (found, expected))
    assert min(ks_2samp(own, other).pvalue for own, other in zip(found.T, expected.T, strict=True)) > 1e-4


@pytest.mark.parametrize(
    ("name", "arguments", "size"),
    [
        ("RandomResizedCrop", (20,), (48, 64)),
        ("RandomResizedCrop", (20, (0.3, 1)), (16, 70)),  # Often no box fits.
        ("RandomCrop", (20, 2), (24, 30)),
        ("RandomAffine", (30, (0.1, 0.3), (0.5, 2), (-5, 10, 0, 20)), (24, 30)),
    ],
)
def test_the_draws_have_torchvisions_distributions(v2, name, arguments, size):
    """Three points tell the whole map."""
    record = {"image": np.zeros((*size, 3), "u1"), "mask": np.zeros(size, "u1"), "boxes": np.zeros((1, 4), "f4")}
    record["points"], transform = np.float32([[0, 0], [10, 0], [0, 10]]), getattr(v2, name)(*arguments)
    found = np.array(column(ours(getattr(augment, name)(*arguments), record, 5000).select("points"), "points"))
    expected = np.array([theirs(transform, record)["points"] for _ in range(1500)])
    assert_same_distribution(*(np.hstack([each, each - each[:, :1]]) for each in (found, expected)))


def test_the_draws_of_flips_and_colours_do_too(v2, torch):
    image = np.uint8([[[200, 40, 90], [20, 130, 250]]])
    data = fl.from_arrays({"x": np.stack([image] * 5000)}).map(
        augment.ColorJitter(0.6, 0.5, (0.2, 2), 0.2), "x", seed=0
    )
    transform = v2.Compose([v2.ColorJitter(0.6, 0.5, (0.2, 2), 0.2), v2.RandomHorizontalFlip(0.3)])
    expected = [transform(torch.from_numpy(image).permute(2, 0, 1)).permute(1, 2, 0).numpy() for _ in range(2000)]
    assert_same_distribution(column(data.map(augment.RandomFlip(0.3), "x", seed=0), "x"), expected)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_and_those_of_mixing(v2, torch, name):
    images, labels = np.float32([0, 1, 2])[:, None, None, None] * np.ones((1, 7, 9), "f4"), np.arange(3)
    data = fl.from_arrays({"x": images, "y": labels}).repeat(2000).batch(3)
    found = list(data.map(getattr(augment, name)(3, alpha=0.6), "x", "y", seed=0))
    transform = getattr(v2, name)(num_classes=3, alpha=0.6)
    expected = [transform(torch.from_numpy(images), torch.from_numpy(labels)) for _ in range(2000)]
    assert_same_distribution([batch["y"] for batch in found], [y.numpy() for _, y in expected])
    assert_same_distribution(
        [batch["x"][1, 0, ::3, ::4] for batch in found], [x[1, 0, ::3, ::4].numpy() for x, _ in expected]
    )


def test_a_pretrained_model_sees_the_same_through_eval_as_through_timm(torch):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    transform = timm.data.create_transform(**config)
    expected = torch.stack([transform(PIL.Image.open(path).convert("RGB")) for path in photographs()])
    serve = [fl.Resize(int(224 / config["crop_pct"]), config["interpolation"]), fl.CenterCrop(224)]

    def evaluated(**options):
        data = fl.from_files(photographs()).map(fl.Image(), "path", into="x")
        data = data.map(augment.RandomResizedCrop(224), "x", seed=0, **options).map(augment.RandomFlip(), "x", seed=0)
        data = data.map(fl.Normalize(np.multiply(config["mean"], 255), np.multiply(config["std"], 255)), "x")
        return next(iter(data.map(fl.Transpose(2, 0, 1), "x").shuffle(0).batch(99).eval().to_torch("x")))

    assert (evaluated(serve=serve) - expected).abs().max() < 1.01 / 255 / min(config["std"])
    with torch.no_grad():
        classes = model(expected).argmax(1).tolist()
        assert model(evaluated(serve=serve)).argmax(1).tolist() == classes and len(set(classes)) > 5
        # The default stand-in crops tighter than timm. That may sway a flower for which ImageNet has no class.
        assert (model(evaluated()).argmax(1).numpy() != classes).sum() <= 1


def test_wrapped_transforms_repeat_their_draws_and_leave_the_globals_alone(v2, torch):
    import albumentations
    import timm

    data = fl.from_arrays({"x": np.stack([scene()["image"]] * 6)})
    for transform, shape in [
        (v2.Compose([v2.RandomCrop(30), v2.RandAugment()]), (30, 30, 3)),
        (timm.data.create_transform(32, is_training=True, auto_augment="rand-m9", re_prob=0.5), (3, 32, 32)),
        (albumentations.Compose([albumentations.RandomCrop(30, 30), albumentations.GaussNoise(p=1)]), (30, 30, 3)),
    ]:
        states = torch.get_rng_state(), np.random.get_state()[1]
        train = data.map(augment.Wrap(transform), "x", seed=0).options(workers=1)
        first = column(train, "x")
        assert np.shape(first) == (6, *shape) and len({str(each) for each in first}) == 6
        again = column(train.repeat(2).skip(3).options(workers=0), "x")
        assert again[:3] == first[3:] and again[3:] != first
        assert states[0].equal(torch.get_rng_state()) and (states[1] == np.random.get_state()[1]).all()


def test_wrapped_transforms_move_masks_and_boxes(v2):
    import albumentations

    record, flip = scene(), albumentations.HorizontalFlip(p=1)
    expected = rows(ours(augment.RandomFlip(1), record))[0]
    both = albumentations.Compose([flip], albumentations.BboxParams("pascal_voc"), albumentations.KeypointParams("xy"))
    for transform in (v2.RandomHorizontalFlip(1), both):
        flipped = ours(augment.Wrap(transform), record)
        assert_alike(flipped[0], {name: np.array(value) for name, value in expected.items()})
        assert [spec.meaning for spec in flipped.schema.values()] == [None, "mask", "boxes", "points"]
    with pytest.raises(fl.DataError, match="would not move 'boxes'"):
        ours(augment.Wrap(albumentations.Compose([flip])), record)


def test_a_wrapped_transform_needs_a_seed_and_a_stand_in(v2):
    data, step = fl.from_arrays({"x": scene()["image"][None]}), augment.Wrap(v2.RandomResizedCrop(20))
    with pytest.raises(fl.PlanError, match="needs seed="):
        data.map(step, "x")
    with pytest.raises(fl.PlanError, match="serve="):
        data.map(step, "x", seed=0).eval()
    assert rows(data.map(step, "x", seed=0, serve=[fl.Resize((20, 20))]).eval()) == rows(
        data.map(fl.Resize((20, 20)), "x")
    )


def test_pil_images_and_tensors_from_a_python_step_are_arrays(torch):
    data = fl.from_arrays({"x": scene()["image"][None]})
    for function in (PIL.Image.fromarray, torch.from_numpy, lambda x: {"x": PIL.Image.fromarray(x)}):
        assert rows(data.map(function, "x")) == rows(data)
    assert column(data.map(lambda x: [PIL.Image.fromarray(x)] * 2, "x"), "x") == [column(data, "x") * 2]


def test_wrapped_transforms_keep_columns_together_or_say_so(v2):
    import albumentations as al

    image, boxes = scene()["image"], np.float32([[1, 1, 5, 5], [30, 30, 40, 40]])
    columns = {"x": [image], "y": [image], "m": [image[..., :1]], "b": [boxes], "label": [[7, 8]]}
    data = fl.from_arrays(
        columns,
        "x: uint8[?, ?, 3]; y: uint8[?, ?, 3]; m: uint8[?, ?, 1] @ mask; b: float32[?, 4] @ boxes; label: int64[?]",
    )

    def wrapped(transform, *names):
        """In this process, which spares a worker's start."""
        step = augment.Wrap(transform)._for_columns({name: data.schema[name] for name in names}, None)
        return step(*(data[0][name] for name in names), np.random.default_rng(0))

    assert wrapped(v2.RandomHorizontalFlip(1), "x", "m")["m"].tolist() == image[:, ::-1, :1].tolist()
    both = wrapped(al.Compose([al.Normalize()], additional_targets={"y": "image"}), "x", "y")
    assert both["x"].tolist() == both["y"].tolist() and both["y"].min() < 0
    crop, sanitize = [al.Crop(20, 20, 50, 50)], v2.SanitizeBoundingBoxes(labels_getter=lambda given: given[2])
    for transform in (
        al.Compose(crop, al.BboxParams("pascal_voc", ["label"])),
        v2.Compose([v2.CenterCrop(40), sanitize]),
    ):
        found = wrapped(transform, "x", "b", "label")
        assert len(found["b"]) == 1 and found["label"].tolist() == [8] and found["label"].dtype == np.int64
    with pytest.raises(fl.DataError, match="no row of 'label'"):
        wrapped(al.Compose(crop, al.BboxParams("pascal_voc")), "x", "b", "label")
    with pytest.raises(fl.PlanError, match="pascal_voc"):
        wrapped(al.Compose(crop, al.BboxParams("coco")), "x", "b")
    with pytest.warns(fl.FeedlineWarning, match="leaves out 'b'"):
        rows(data.select("x", "b").map(augment.Wrap(np.fliplr), "x", seed=0))
