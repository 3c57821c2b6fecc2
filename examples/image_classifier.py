"""Trains an image classifier with augmentation, in PyTorch: python examples/image_classifier.py [FOLDER]

FOLDER holds a folder of images for each class. Without it, the example draws some shapes of its own.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

import feedline as fl
from feedline import augment


def prepare(data):
    return (
        data.map(fl.Image(), "path", into="image")
        .map(augment.RandomResizedCrop(32, scale=(0.6, 1)), "image", seed=0)
        .map(augment.RandomFlip(), "image", seed=0)
        .map(fl.Normalize([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]), "image")
        .map(fl.Transpose(2, 0, 1), "image")
        .select("image", "label")
    )


def train_and_test(folder, epochs, figure):
    parts = fl.from_folders(folder).split({"train": 0.8, "test": 0.2}, seed=0, stratify="label")
    mix = augment.MixUp(classes=len(parts["train"].classes), alpha=0.2)
    train = parts["train"].pipe(prepare).shuffle(seed=0).batch(32).map(mix, "image", "label", seed=0)
    test = parts["test"].pipe(prepare).eval().batch(64)
    if figure:
        train.show(8).savefig(figure)

    model, loader = small_network(len(train.classes)), train.to_torch("image", "label")
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
    model.eval()
    right = torch.cat([model(images).argmax(1) == labels for images, labels in test.to_torch("image", "label")])
    print(f"Accuracy on {len(right)} test images: {right.float().mean():.1%}")


def small_network(classes):
    torch.manual_seed(0)
    nn, layers = torch.nn, []
    for given, made in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(given, made, 3, padding=1), nn.BatchNorm2d(made), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def draw_shapes(folder):
    rng = np.random.default_rng(0)
    for name, corners in [("triangle", 3), ("square", 4), ("circle", 40)]:
        (folder / name).mkdir()
        for number in range(200):
            image = Image.fromarray(rng.integers(0, 90, (*rng.integers(70, 90, 2), 3), np.uint8))
            circle, colour = (*rng.integers(32, 44, 2).tolist(), int(rng.integers(16, 24))), rng.integers(130, 256, 3)
            ImageDraw.Draw(image).regular_polygon(circle, corners, fill=tuple(colour))
            image.save(folder / name / f"{number}.jpg")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--figure", help="a PNG file for some of the records, as the model gets them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.folder is None:
            draw_shapes(Path(scratch))
        train_and_test(options.folder or scratch, options.epochs, options.figure)
