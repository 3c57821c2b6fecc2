"""Random steps, for training only. Each needs `seed=` in its map, and knows what takes its place in `eval()`."""

from feedline.steps.audio.add_noise import AddNoise
from feedline.steps.audio.random_gain import RandomGain
from feedline.steps.audio.random_speed import RandomSpeed
from feedline.steps.audio.spec_augment import SpecAugment
from feedline.steps.image.color_jitter import ColorJitter
from feedline.steps.image.mix import CutMix, MixUp
from feedline.steps.image.random_affine import RandomAffine
from feedline.steps.image.random_crop import RandomCrop
from feedline.steps.image.random_flip import RandomFlip
from feedline.steps.image.random_resized_crop import RandomResizedCrop
from feedline.steps.image.wrap import Wrap
from feedline.steps.table.random_clip import RandomClip

__all__ = [
    "AddNoise",
    "ColorJitter",
    "CutMix",
    "MixUp",
    "RandomAffine",
    "RandomClip",
    "RandomCrop",
    "RandomFlip",
    "RandomGain",
    "RandomResizedCrop",
    "RandomSpeed",
    "SpecAugment",
    "Wrap",
]
