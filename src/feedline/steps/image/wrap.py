"""Wrap: another library's random transform, made repeatable."""

from __future__ import annotations

import contextlib
import copy
import importlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np

from feedline.core.errors import DataError, PlanError, brief, one_of, require
from feedline.core.public import augmenting
from feedline.core.schema import ColumnType
from feedline.engine.step import Wrapper, label_of
from feedline.steps.image.pictures import is_image

_LIBRARIES = {"torchvision": "pil", "timm": "pil", "albumentations": "keywords"}
_KEYWORDS = {None: "image", "mask": "mask", "boxes": "bboxes", "points": "keypoints"}


@augmenting
class Wrap(Wrapper):
    """Runs a transform of torchvision, timm or Albumentations, or any function that draws from global generators.

    It runs in worker processes. For each record it seeds the generators of Python, NumPy and torch, and the transform's
    own. `eval()` and `export` need `serve=` in its map.

    >>> dim = Wrap(lambda image: image // np.random.randint(1, 5))
    >>> len(from_arrays({"image": np.ones((2, 4, 4, 3), "uint8")}).map(dim, "image", seed=0, serve=[]).eval())
    2

    Args:
        takes: How the function gets the columns. "pil": images as PIL's, and columns with a meaning as torchvision's
            `tv_tensors`. "keywords": arrays, as `image=`, `mask=`, `bboxes=` and `keypoints=`, or else by the column's
            name. "arrays": as they are. By default, what its library takes, or else "arrays".
    """

    def __init__(self, function: Callable[..., Any], takes: Literal["pil", "keywords", "arrays"] | None = None) -> None:
        if not callable(function) or isinstance(function, type):
            raise PlanError(f"Wrap takes a transform, such as RandAugment(), not {brief(function)}.")
        libraries = (cls.__module__.partition(".")[0] for cls in type(function).__mro__)
        self._function = function
        usual = next((_LIBRARIES[name] for name in libraries if name in _LIBRARIES), "arrays")
        self._takes: str = takes or usual
        self._types: Mapping[str, ColumnType] = {}
        self.__name__ = f"Wrap({label_of(function)})"
        one_of(self._takes, "takes", ("pil", "keywords", "arrays"))

    def _for_columns(self, types: Mapping[str, ColumnType], into: str | None) -> Wrap:
        if not types:
            raise PlanError(f"Name the columns for {self.__name__}, as in map(step, 'image', seed=0).")
        for name, spec in types.items():
            if self._takes != "arrays" and spec.meaning == "flow":
                raise PlanError(
                    f"That library would not turn the vectors in {name!r}. Use feedline's own steps for flow."
                )
        bound = copy.copy(self)
        bound._types = dict(types)
        return bound

    def __call__(self, *values: Any) -> Any:
        *values, generator = values  # type: ignore[assignment]
        types = self._types or {str(n): ColumnType(str(each.dtype), each.shape) for n, each in enumerate(values)}
        with _seeded(self._function, int(generator.integers(2**32))):
            results = (self._by_keywords if self._takes == "keywords" else self._by_position)(values, types)
        arrays = list(map(_as_array, results, types.values()))
        return dict(zip(types, arrays, strict=True)) if len(arrays) > 1 else arrays[0]

    def _by_position(self, values: Any, types: Mapping[str, ColumnType]) -> Any:
        results = self._function(*(_for_torchvision(values, list(types.values())) if self._takes == "pil" else values))
        if len(values) > 1 and (not isinstance(results, tuple | list) or len(results) != len(values)):
            raise DataError(f"expected a result for each of {list(types)} from {self.__name__}, found {brief(results)}")
        return results if len(values) > 1 else [results]

    def _by_keywords(self, values: Any, types: Mapping[str, ColumnType]) -> Any:
        """Albumentations hands back what it does not know untouched, which would then no longer match."""
        given: dict[str, Any] = {}
        known = {"image", "mask", "masks", *getattr(self._function, "additional_targets", ())}
        known |= set(getattr(self._function, "processors", ()))
        for (name, spec), value in zip(types.items(), values, strict=True):
            key = name if name in known else _KEYWORDS[spec.meaning] if spec.meaning or _is_image(spec, value) else name
            key = name if key in given else "masks" if key == "mask" and value.ndim == 3 and value.shape[2] > 1 else key
            if (spec.meaning or _is_image(spec, value)) and key not in known:
                remedy = "Give its Compose bbox_params, keypoint_params or additional_targets for it."
                raise DataError(f"{self.__name__} would not move {name!r}", remedy=remedy)._for_all()
            given[key] = value
        results = self._function(**given)
        return [np.asarray(results[key], None if key == "image" else value.dtype) for key, value in given.items()]


def _is_image(spec: ColumnType, value: Any) -> bool:
    return is_image(spec) or (not spec.meaning and spec.rank == 3 and is_image(ColumnType(spec.dtype, value.shape)))


def _for_torchvision(values: Any, types: list[ColumnType]) -> list[Any]:
    given, size = [], None
    for value, spec in zip(values, types, strict=True):
        if _is_image(spec, value):
            size = value.shape[:2]
            value = require("PIL.Image", "image").fromarray(value[..., 0] if value.shape[-1] == 1 else value)
        given.append(value)
    for number, spec in enumerate(types):
        if spec.meaning:
            tensors = importlib.import_module("torchvision.tv_tensors")
            if spec.meaning == "mask":
                given[number] = tensors.Mask(given[number])
            elif spec.meaning == "boxes":
                given[number] = tensors.BoundingBoxes(given[number].reshape(-1, 4), format="XYXY", canvas_size=size)
            else:
                given[number] = tensors.KeyPoints(given[number], canvas_size=size)
    return given


def _as_array(result: Any, spec: ColumnType) -> Any:
    """A grey PIL image has lost its last axis, and an empty list all but its first."""
    array = np.asarray(result)
    if array.shape == (0,) and spec.rank > 1:
        return array.reshape(0, *(size or 0 for size in spec.shape[1:]))
    return array[..., None] if hasattr(result, "getbands") and array.ndim == 2 else array


@contextlib.contextmanager
def _seeded(function: Any, seed: int) -> Iterator[None]:
    """The global generators are put back, since the call that finds its types is in the user's own process."""
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    states = random.getstate(), np.random.get_state(), torch and torch.get_state()
    # Python and torch both use a Mersenne Twister like NumPy's, so one seed would give them related numbers.
    seeds = np.random.SeedSequence(seed).generate_state(4).tolist()
    random.seed(seeds[0])
    np.random.seed(seeds[1])
    if torch:
        torch.manual_seed(seeds[2])
    if hasattr(function, "set_random_seed"):
        function.set_random_seed(seeds[3])
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_state(states[2])
