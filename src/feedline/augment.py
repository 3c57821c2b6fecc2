"""Random steps, for training only. Each needs `seed=` in its map, and knows what takes its place in `eval()`."""

from feedline.steps.image.color_jitter import ColorJitter
from feedline.steps.image.mix import CutMix, MixUp
from feedline.steps.image.random_affine import RandomAffine
from feedline.steps.image.random_crop import RandomCrop
from feedline.steps.image.random_flip import RandomFlip
from feedline.steps.image.random_resized_crop import RandomResizedCrop
from feedline.steps.image.wrap import Wrap

__all__ = ["ColorJitter", "CutMix", "MixUp", "RandomAffine", "RandomCrop", "RandomFlip", "RandomResizedCrop", "Wrap"]
