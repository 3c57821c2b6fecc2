"""What a caller may say about a delimited text file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from feedline.core.errors import PlanError, brief, warn, whole_number
from feedline.core.schema import Schema


@dataclass(frozen=True)
class CsvOptions:
    """The arguments of `from_csv`, and then the ways in which `Frame` reads otherwise.

    Attributes:
        known: Names that the caller expects the columns to have.
        numbered: Whether a first row of 0,1,2 is a header even above whole numbers.
        empty_rows: Whether rows without a value are kept. None leaves them out, but tells of those amid the others.
        tell: Gets each warning.
    """

    names: Sequence[str] | None = None
    schema: Schema = field(default_factory=Schema)
    header: bool | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int = 0
    skip_footer: int | None = None
    known: Collection[str] = ()
    numbered: bool = False
    empty_rows: bool | None = False
    tell: Callable[[str], None] = warn

    def __post_init__(self) -> None:
        _check(self.names, self.header, self.delimiter, self.decimal)
        whole_number(self.skip_lines, "skip_lines")
        whole_number(0 if self.skip_footer is None else self.skip_footer, "skip_footer")


def _check(names: Sequence[str] | None, header: object, delimiter: str | None, decimal: str | None) -> None:
    if names is not None and (isinstance(names, str) or not all(isinstance(name, str) for name in names)):
        raise PlanError(f"names must be a list of strings, like ['path', 'label'], not {brief(names)}.")
    if header is not None and not isinstance(header, bool):
        raise PlanError(
            f"header must be True, False or None, not {brief(header)}. To pass over lines, use skip_lines=."
        )
    if delimiter is not None and (
        not isinstance(delimiter, str) or len(delimiter) != 1 or not delimiter.isascii() or delimiter in '\0\r\n"'
    ):
        raise PlanError(f"delimiter must be one ASCII character, not {brief(delimiter)}.")
    if decimal not in (None, ".", ","):
        raise PlanError(f"decimal must be '.' or ',', not {brief(decimal)}.")
