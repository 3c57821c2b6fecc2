"""A file's inflated bytes to a DataFrame or Series. The format is found by content."""

from __future__ import annotations

import io
import re
from typing import Any

import pandas as pd

from feedline.core.errors import DataError, FeedlineWarning
from feedline.formats.frames.pandas_parts import read_pickle
from feedline.formats.tables.csv import read_cells
from feedline.formats.tables.dialect import find_dialect
from feedline.formats.tables.quoting import settle_quotes
from feedline.formats.text import decode_text
from feedline.storage.compression import zip_members

# Protocol 2 and later state their number. The two before it begin by naming a class.
_PICKLE_STARTS = (b"\x80", b"ccopy_reg\n", b"ccopyreg\n", b"cpandas")


def read_frame(content: bytes, trusted: bool) -> Any:
    content = _unpacked(content)
    try:
        found = _parse(content, trusted)
    except (DataError, FeedlineWarning):
        raise
    except Exception as error:  # From pandas, Arrow, or whatever a trusted pickle runs.
        raise DataError(f"cannot read it as a frame ({type(error).__name__}: {error})") from error
    if not isinstance(found, pd.DataFrame | pd.Series):
        raise DataError(f"expected a DataFrame or Series, found {type(found).__name__}")
    return found


def _unpacked(content: bytes) -> bytes:
    if content[:4] != b"PK\x03\x04":
        return content
    members = zip_members(content)
    if len(members) != 1:
        raise DataError(f"expected one file in the zip archive, found {len(members)}")
    return next(iter(members.values()))


def _parse(content: bytes, trusted: bool) -> Any:
    if content.startswith(_PICKLE_STARTS):
        return pd.read_pickle(io.BytesIO(content)) if trusted else read_pickle(content)
    if content.startswith(b"PAR1"):
        import pyarrow.parquet

        return pyarrow.parquet.read_table(
            io.BytesIO(content), use_threads=False, page_checksum_verification=True
        ).to_pandas()
    if content.startswith((b"ARROW1", b"FEA1")):
        return pd.read_feather(io.BytesIO(content), use_threads=False)
    if re.match(rb".?[\x01-\x08\x0e-\x1f]", content):
        raise DataError(f"expected a pickle, Parquet, Feather or CSV file, found one that starts with {content[:12]!r}")
    return _read_csv(content)


def _read_csv(content: bytes) -> Any:
    """Read as a manifest is, so that a header, stray quotes and short rows are treated alike."""
    text = decode_text("the table", content)
    first_row = re.split(r"[,;\t|]", text.partition("\n")[0])
    is_numbered = first_row == [str(number) for number in range(len(first_row))]  # As to_csv names plain columns.
    dialect = find_dialect("the table", text, delimiter=None, quotes=None, header=is_numbered or None, skip_lines=0)
    dialect = settle_quotes(dialect, text, is_stated=False)
    frame = pd.DataFrame({name: cells.with_gaps() for name, cells in read_cells(text, dialect).items()})
    has_index = dialect.header is not None and not dialect.header[0].strip()  # As to_csv writes it.
    return frame.set_index(frame.columns[0]).rename_axis(None) if has_index else frame
