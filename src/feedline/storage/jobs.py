"""What Spark, Hadoop, Dask, Beam and Delta Lake keep in a folder beside the data."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

# They are known by name, and not by their underscore, which users' own files and folders may have too.
_BOOKKEEPING = re.compile(
    r"(?:^|/)(?:_temporary|_delta_log|_change_data|_spark_metadata|_logs/history|beam-temp-[^/\n]+)(?=/)"
    r"|(?:^|/)(?:_SUCCESS|_(?:common_)?metadata|_(?:started|committed)_\w+)$|(?:\.crc|_\$folder\$)$",
    re.MULTILINE,
)
_MARKS = ("/_", "beam-temp-", ".crc", "$folder$")  # Far quicker to look for.
_PART = r"(?:^|/)part[-.](?:[mr]-)?\d[^/\n]*$"
_OF_A_JOB = re.compile(rf"{_PART}|(?:^|/)_SUCCESS$|\.parquet$|\.tfrecord|-\d+-of-\d+", re.MULTILINE)


def is_part(name: str) -> bool:
    return re.search(_PART, name) is not None


def is_success_mark(name: str) -> bool:
    return os.path.basename(name) == "_SUCCESS"


def bookkeeping(names: Sequence[str], asked: str | None = None) -> set[str]:
    """Those that are no data, if the names look like a job's output.

    A job's own folder that all of them lie in is meant, unless a wildcard in the pattern `asked` led into it.
    """
    listing = "/" + "\n/".join(names)
    if not any(mark in listing for mark in _MARKS) or not _OF_A_JOB.search(listing):
        return set()
    counts = {name: len(_BOOKKEEPING.findall(name)) for name in names}
    meant = min(counts.values()) if asked is None or _BOOKKEEPING.search(asked) else 0
    return {name for name, count in counts.items() if count > meant}
