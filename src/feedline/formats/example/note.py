"""The schema that rides in the first record of each file that feedline writes.

It is field 1000 of the Example, which other readers skip, and holds `fl/<format version> <schema>`.
"""

from __future__ import annotations

import functools
import re

from feedline.core.errors import PlanError, RowError
from feedline.core.schema import Schema

VERSION = 1


def write_note(schema: Schema) -> str:
    return f"fl/{VERSION} {schema}"


@functools.lru_cache(maxsize=64)
def read_note(note: bytes) -> Schema | None:
    """None if the field belongs to someone else."""
    found = re.match(rb"fl/([0-9]{1,9}) ", note)
    if found is None:
        return None
    if int(found[1]) > VERSION:
        fact = f"the file has format version {int(found[1])}, and this feedline reads up to {VERSION}"
        raise RowError(0, fact, remedy="Upgrade feedline.")
    try:
        return Schema(note[found.end() :].decode())
    except (PlanError, UnicodeDecodeError) as error:
        raise RowError(0, f"the schema in the file cannot be read ({error})", remedy="Give one with schema=.") from None
