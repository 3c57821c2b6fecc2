"""Splits the text `name: dtype[dims] @ rate = default; ...` into its parts. It is parsed, never evaluated."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.core.errors import PlanError, brief

QUOTED = r'"(?:[^"\\\n]|\\.)*"' + r"|'(?:[^'\\\n]|\\.)*'"
_NAME = re.compile(rf"""\s*({QUOTED}|[^:;\n\r"'][^:;\n\r]*)\s*:""")
_BODY = re.compile(rf"(?:{QUOTED}|[^;\n\r])*")
_GAP = re.compile(r"[\s;\ufeff]*")
_BARE_NAME = re.compile(r"""[^\s:;"'][^:;]*(?<!\s)""")
_TYPE = re.compile(
    r"(?:(?P<ragged>ragged)\s+)?(?P<dtype>[\w.]+)\s*(?:\[(?P<dims>[^\[\]]*)\]\s*)?"
    r"(?:@\s*(?P<rate>\?|[0-9][0-9_]{0,12})\s*(?:Hz\s*)?)?(?:=\s*(?P<default>.+))?",
    re.IGNORECASE,
)
_WORDS = {"nan": float("nan"), "inf": float("inf"), "true": True, "false": False}
_LONGEST_LITERAL = 100_000


class TypeParts(NamedTuple):
    ragged: str | None
    dtype: str
    dims: str | None
    rate: str | None
    default: str | None


def entries(text: str) -> Iterator[tuple[str, str]]:
    """Each name, with the text after its colon."""
    at = _end(_GAP, text, 0)
    while at < len(text):
        head = _NAME.match(text, at)
        end = _end(_BODY, text, head.end() if head else at)
        if head is None:
            raise PlanError(f"Cannot read {brief(text[at:end])}: write it as 'name: dtype[dims]', like 'x: int64[?]'.")
        name = head[1].strip()
        yield (literal(name) if name[0] in "\"'" else name), text[head.end() : end].strip()
        at = _end(_GAP, text, end)


def _end(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def type_parts(text: str) -> TypeParts:
    found = _TYPE.fullmatch(text.strip())
    if found is None:
        hint = " Separate columns with ';', not ','." if re.search(r",[^\]]*:", text) else ""
        raise PlanError(f"Cannot read the type {brief(text)}: write it like 'int64' or 'float32[?, 64]'.{hint}")
    return TypeParts(**found.groupdict())


def literal(text: str) -> Any:
    """A number, string, truth value or list of them."""
    try:
        if len(text) <= _LONGEST_LITERAL:
            return _value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise PlanError(f"Cannot read the value {brief(text)}: write a number, a quoted string or a list of them.")


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Name) and node.id.lower() in _WORDS:
        return _WORDS[node.id.lower()]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_value(node.operand)
    value = ast.literal_eval(node)
    if not isinstance(value, int | float | complex | str | bytes):
        raise ValueError(value)
    return value


def write_name(name: str) -> str:
    if name.isprintable():
        return name if _BARE_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)
    return repr(name)


def write_literal(value: Any) -> str:
    return f"[{', '.join(map(write_literal, value))}]" if isinstance(value, list | tuple) else repr(value)
