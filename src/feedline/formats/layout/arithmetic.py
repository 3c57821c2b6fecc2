"""The sizes in a layout: whole numbers and earlier fields, joined by + - * / // % and brackets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from feedline.core.dtypes import Array
from feedline.core.errors import PlanError, RowError, brief

# Sizes are computed in float64, which is exact below this and cannot wrap around above it.
EXACT = 2**53
_MOST_TOKENS = 100


class Operation(NamedTuple):
    sign: str
    left: Size
    right: Size


Size = int | str | Operation


def parse_size(text: str) -> Size:
    tokens = re.findall(r"\w+|//|\S", text)[::-1]
    try:
        if len(tokens) <= _MOST_TOKENS:
            size = _sum(tokens)
            if not tokens:
                return size
    except (IndexError, ValueError):
        pass
    hint = " Write * for a size that takes the rest." if "?" in text else ""
    raise PlanError(
        f"Cannot read the size {brief(text.strip())}: use whole numbers, earlier fields and + - * / // %.{hint}"
    )


def _sum(tokens: list[str]) -> Size:
    size = _product(tokens)
    while tokens and tokens[-1] in ("+", "-"):
        size = Operation(tokens.pop(), size, _product(tokens))
    return size


def _product(tokens: list[str]) -> Size:
    size = _atom(tokens)
    while tokens and tokens[-1] in ("*", "/", "//", "%"):
        size = Operation(tokens.pop(), size, _atom(tokens))
    return size


def _atom(tokens: list[str]) -> Size:
    token = tokens.pop()
    if token == "(":
        size = _sum(tokens)
        if tokens.pop() != ")":
            raise ValueError
        return size
    if token == "-":
        return Operation("-", 0, _atom(tokens))
    if token.isidentifier():
        return token
    if (number := int(token, 16 if token.lower().startswith("0x") else 10)) >= EXACT:
        raise ValueError
    return number


def names_in(size: Size) -> Iterator[str]:
    if isinstance(size, Operation):
        yield from (*names_in(size.left), *names_in(size.right))
    elif isinstance(size, str):
        yield size


def write_size(size: Size, nested: bool = False) -> str:
    if not isinstance(size, Operation):
        return str(size)
    text = f"{write_size(size.left, True)} {size.sign} {write_size(size.right, True)}"
    return f"({text})" if nested else text


def evaluate(size: Size, known: Mapping[str, Array], count: int) -> Array:
    """For `count` records at once, as float64."""
    if isinstance(size, int):
        return np.full(count, float(size))
    with np.errstate(all="ignore"):
        values = _evaluate(size, known, count)
    _refuse(values < 0, size, known, "is negative")
    return values


def _evaluate(size: Size, known: Mapping[str, Array], count: int) -> Array:
    if isinstance(size, int):
        return np.full(count, float(size))
    if isinstance(size, str):
        values = known[size].astype(np.float64)
        if known[size].itemsize < 8:
            return values
    else:
        left, right = _evaluate(size.left, known, count), _evaluate(size.right, known, count)
        if size.sign in ("/", "//", "%"):
            _refuse(right == 0, size, known, "divides by zero")
        if size.sign == "/":
            _refuse(left % right != 0, size, known, "is not a whole number")
        values = {"+": np.add, "-": np.subtract, "*": np.multiply, "%": np.mod}.get(size.sign, np.floor_divide)(
            left, right
        )
    _refuse(np.abs(values) >= EXACT, size, known, "is too large")
    return values


def _refuse(wrong: Array, size: Size, known: Mapping[str, Array], problem: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        given = ", ".join(f"{name} = {known[name][row]}" for name in dict.fromkeys(names_in(size)))
        fact = f"the size {write_size(size)} {problem}" + (f" ({given})" if given else "")
        raise RowError(row, fact, remedy="Check the layout and its byte order.")
