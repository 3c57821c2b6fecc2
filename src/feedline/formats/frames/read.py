"""A file's inflated bytes to a DataFrame or Series. The format is found by content."""

from __future__ import annotations

import io
import re
from typing import Any

import pandas as pd

from feedline.core.errors import DataError, FeedlineWarning
from feedline.formats.frames.from_csv import read_csv
from feedline.formats.frames.pandas_parts import read_pickle
from feedline.formats.tables.options import CsvOptions
from feedline.storage.compression import zip_members

# Protocol 2 and later state their number. The two before it begin by naming a class.
_PICKLE_STARTS = (b"\x80", b"ccopy_reg\n", b"ccopyreg\n", b"cpandas")


def read_frame(content: bytes, trusted: bool, csv: CsvOptions | None = None) -> Any:
    content = _unpacked(content)
    try:
        found = _parse(content, trusted, csv or CsvOptions())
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


def _parse(content: bytes, trusted: bool, csv: CsvOptions) -> Any:
    if content.startswith(_PICKLE_STARTS):
        return pd.read_pickle(io.BytesIO(content)) if trusted else read_pickle(content)
    if content.startswith(b"PAR1"):
        import pyarrow.parquet

        return _from_arrow(
            pyarrow.parquet.read_table(io.BytesIO(content), use_threads=False, page_checksum_verification=True)
        )
    if content.startswith((b"ARROW1", b"FEA1")):
        import pyarrow.feather

        return _from_arrow(pyarrow.feather.read_table(io.BytesIO(content), use_threads=False))
    if re.match(rb".?[\x01-\x08\x0e-\x1f]", content):
        raise DataError(f"expected a pickle, Parquet, Feather or CSV file, found one that starts with {content[:12]!r}")
    return read_csv(content, csv)


def _from_arrow(table: Any) -> Any:
    """Arrow makes floats of whole numbers beside a null. Where that may round them, they get a nullable dtype."""
    import pyarrow as pa

    frame, nullable = table.to_pandas(), {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    if any(column.null_count and column.type in nullable for column in table.columns):
        exact = table.to_pandas(types_mapper=nullable.get)
        for number, ((_, rounded), (_, whole)) in enumerate(zip(frame.items(), exact.items(), strict=True)):
            if rounded.dtype.kind == "f" and whole.dtype.kind in "iu" and rounded.abs().max() >= 2**53:
                frame.isetitem(number, whole.array)
    return frame
