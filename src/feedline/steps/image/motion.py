"""How a geometric step moves each row, and what that does to a column of each meaning."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.core import _native
from feedline.core.columns import Column, Jagged, as_jagged
from feedline.core.dtypes import Array, cast
from feedline.core.errors import PlanError, RowError
from feedline.core.schema import ColumnType
from feedline.steps.image.pictures import Pictures, is_picture

METHODS = ("nearest", "bilinear", "bicubic")  # As in native/images.h.
NO_SCALING = np.empty(0, np.float32)


def method_named(given: Any, name: str, choices: tuple[str, ...] = METHODS) -> str:
    """It may be torchvision's InterpolationMode."""
    method = getattr(given, "value", given)
    if (method := "nearest" if method == "nearest-exact" else method) not in choices:
        hint = " A size is one pair, as in (224, 224)." * isinstance(given, int)
        raise PlanError(f"{name} must be {' or '.join(map(repr, choices))}, not {given!r}.{hint}")
    return str(method)


class Motion(ABC):
    """
    Attributes:
        length: Each row's new height and width.
    """

    length: Array
    method: str

    @property
    @abstractmethod
    def matrices(self) -> Array:
        """For each row, 2 x 3: from an old place (x, y) to the new one. The first pixel spans from 0 to 1."""

    @property
    def filters(self) -> bool:
        """Whether it mixes pixels."""
        return self.method != "nearest"

    @abstractmethod
    def _sampled(self, pictures: Pictures, method: str, meaning: str | None) -> Jagged: ...

    def moved(self, column: Column, spec: ColumnType) -> Jagged:
        if not is_picture(spec):
            return self._places(as_jagged(column), spec.meaning == "boxes")
        if spec.meaning == "mask" or not self.filters:
            result = self._sampled(Pictures.of(column, spec), "nearest", spec.meaning)
        elif spec.dtype == "float32" or (spec.dtype == "uint8" and not spec.meaning):
            result = self._sampled(Pictures.of(column, spec), self.method, spec.meaning)
        else:
            result = self._through_floats(as_jagged(column), spec)
        return self._turned(result) if spec.meaning == "flow" else result

    def _through_floats(self, flat: Jagged, spec: ColumnType) -> Jagged:
        try:
            narrow = Jagged(cast(flat.values, "float32", rounding=True), flat.shapes)
        except RowError as error:
            error.remedy = "Pixels are blended as float32. If they are ids, mark them with Cast('@ mask')."
            raise error.moved(flat.row_of(error.row)) from None
        floats = Pictures.of(narrow, replace(spec, dtype="float32"))
        result = self._sampled(floats, self.method, spec.meaning)
        values = result.values
        if "int" in spec.dtype:
            values = np.rint(values, dtype=np.float64).clip(np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
        return Jagged(values.astype(spec.dtype), result.shapes)

    def _turned(self, flow: Jagged) -> Jagged:
        """In place. Both frames have moved alike, so a vector changes by the linear part."""
        for vectors, matrix in zip(flow.rows(), self.matrices[:, :, :2].astype(flow.values.dtype), strict=True):
            if matrix[0, 1] or matrix[1, 0]:
                vectors[...] = (vectors.reshape(-1, 2) @ matrix.T).reshape(vectors.shape)
            elif (matrix.diagonal() != 1).any():  # Along whole lines, since NumPy is slow on an axis of 2.
                lines = vectors.reshape(-1, 2 * vectors.shape[-2])
                lines *= np.tile(matrix.diagonal(), vectors.shape[-2])
        return flow

    def _places(self, flat: Jagged, are_boxes: bool) -> Jagged:
        counts = np.where(flat.shapes.all(axis=1), flat.shapes[:, :-1].prod(axis=1), 0)
        rows = np.repeat(np.arange(len(flat)), counts)
        firsts = flat.offsets[rows] + (np.arange(len(rows)) - (counts.cumsum() - counts)[rows]) * flat.shapes[rows, -1]
        slots, matrices = firsts[:, None] + np.arange(4 if are_boxes else 2), self.matrices[rows]
        given, values = flat.values[slots].astype(np.float64), flat.values.copy()
        values[slots] = _boxes(given, matrices, self.length[rows, ::-1]) if are_boxes else _points(given, matrices)
        return Jagged(values, flat.shapes)


def _through(matrices: Array, places: Array) -> Array:
    return np.asarray((matrices[:, :, :2] * places[:, None, :]).sum(axis=2) + matrices[:, :, 2])


def _boxes(boxes: Array, matrices: Array, limits: Array) -> Array:
    """Each becomes the box around its four corners. One that is empty stays so."""
    corners = np.array([_through(matrices, boxes[:, pair]) for pair in ([0, 1], [2, 1], [0, 3], [2, 3])])
    low, high = corners.min(axis=0).clip(0, limits), corners.max(axis=0).clip(0, limits)
    is_turned = (matrices[:, 0, 1] != 0) | (matrices[:, 1, 0] != 0)
    stays_empty = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1) & is_turned
    return np.hstack([low, np.where(stays_empty[:, None], low, high)])


def _points(points: Array, matrices: Array) -> Array:
    """As in torchvision, a mirror takes a point for the number of a pixel: `x` becomes `width - 1 - x`."""
    is_mirror = np.linalg.det(matrices[:, :, :2]) < 0
    return np.asarray(_through(matrices, points) - (is_mirror[:, None] & (matrices.diagonal(0, 1, 2) < 0)))


@dataclass(frozen=True)
class View(Motion):
    """A box of `size` from `start` is resized to `scaled`; `length` of that from `offset` is kept, and `flipped`.

    Each has a line for each row: the vertical number, and the horizontal one. Only a view that does not resize may
    reach outside, where there are zeros; in masks, `mask_fill`.
    """

    start: Array
    size: Array
    scaled: Array
    offset: Array
    length: Array
    flipped: Array
    method: str = "nearest"
    mask_fill: int = 0

    @classmethod
    def whole(cls, sizes: Array) -> View:
        zeros = np.zeros_like(sizes)
        return cls(zeros, sizes, sizes, zeros, sizes, zeros)

    def resized(self, scaled: Any, method: str) -> View:
        scaled = np.broadcast_to(scaled, self.size.shape)
        return replace(self, scaled=scaled, length=scaled, method=method)

    def cropped(self, offset: Array, length: Any) -> View:
        return replace(self, offset=offset, length=np.broadcast_to(length, self.size.shape))

    def then(self, later: View) -> View:
        """`later` must only crop within it, and flip."""
        within = np.where(self.flipped, self.length - later.offset - later.length, later.offset)
        return replace(self, offset=self.offset + within, length=later.length, flipped=self.flipped ^ later.flipped)

    @property
    def used(self) -> Array:
        """A box of the image around all the pixels that it reads: top, left, bottom and right."""
        scale = self.size / self.scaled
        reach = 2 * np.maximum(scale, 1) + 1
        low = (self.offset * scale - reach).clip(0, self.size - 1)
        high = ((self.offset + self.length) * scale + reach).clip(1, self.size)
        return np.hstack([self.start + low, self.start + high]).astype(np.int64)

    @property
    def table(self) -> Array:
        """As the kernel takes it."""
        return np.stack([self.start, self.size, self.scaled, self.offset, self.length, self.flipped], axis=2)

    @property
    def matrices(self) -> Array:
        scale = self.scaled / self.size
        shift = -self.start * scale - self.offset
        matrices = np.zeros((len(scale), 2, 3))
        matrices[:, [1, 0], [1, 0]] = np.where(self.flipped, -scale, scale)
        matrices[:, [1, 0], 2] = np.where(self.flipped, self.length - shift, shift)
        return matrices

    def _sampled(self, pictures: Pictures, method: str, meaning: str | None) -> Jagged:
        out, frames = pictures.target(self.length, pictures.dtype)
        how = pictures.channels, pictures.dtype.itemsize, METHODS.index(method), NO_SCALING, False
        _native.view_images(pictures.data, frames, pictures.for_frames(self.table), *how, out.values.view(np.uint8))
        if meaning == "mask" and self.mask_fill:
            ones = pictures._replace(data=np.ones(len(pictures.data), np.uint8))
            out.values[self._sampled(ones, method, None).values == 0] = self.mask_fill
        return out


@dataclass(frozen=True)
class Warp(Motion):
    """Any affine map, which keeps the size. `fills` has the values for what it uncovers, by meaning."""

    length: Array
    forward: Array
    method: str
    fills: dict[str | None, Any]

    @property
    def matrices(self) -> Array:
        return self.forward

    def _sampled(self, pictures: Pictures, method: str, meaning: str | None) -> Jagged:
        out, frames = pictures.target(self.length, pictures.dtype)
        inverse = np.linalg.inv(self.forward[:, :, :2])
        backward = pictures.for_frames(np.concatenate([inverse, -inverse @ self.forward[:, :, 2:]], axis=2))
        fill = np.full(pictures.channels, self.fills.get(meaning, 0), pictures.dtype).view(np.uint8)
        how = pictures.channels, pictures.dtype.itemsize, METHODS.index(method), fill
        _native.warp_images(pictures.data, frames, backward, *how, out.values.view(np.uint8))
        return out
