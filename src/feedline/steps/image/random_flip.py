"""RandomFlip."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.public import augmenting
from feedline.steps.draws import real_number, uniforms
from feedline.steps.image.geometric import Geometric, Keys
from feedline.steps.image.motion import View


@augmenting
@dataclass(frozen=True)
class RandomFlip(Geometric):
    """With the chance `p`, swaps left and right; or with `vertical`, top and bottom. `eval()` leaves it out.

    >>> RandomFlip(p=1)(np.array([[[1], [2]]], "uint8"), np.random.default_rng(0)).tolist()
    [[[2], [1]]]
    """

    p: float = 0.5
    vertical: bool = False

    random = _only_picks = True

    def __post_init__(self) -> None:
        real_number(self.p, "p", 0, 1)

    def _motion(self, sizes: Array, keys: Keys) -> View:
        flipped = np.zeros_like(sizes)
        flipped[:, 0 if self.vertical else 1] = uniforms(keys(), 1)[0] < self.p
        return replace(View.whole(sizes), flipped=flipped)
