"""A Delta table keeps the files of its older versions, and only its log says which are current."""

from __future__ import annotations

import os
import re

from feedline.core.errors import DataError, warn
from feedline.storage.files import File
from feedline.storage.listing import entries, is_folder
from feedline.storage.store import for_each_path

_MOST_COMMITS = 200


def warn_of_old_versions(pattern: str) -> None:
    """For a folder or a glob. Whoever names the files has chosen them."""
    start = re.split(r"[*?\[]|(?<=/)\w+=", pattern)[0]
    table = pattern if start == pattern else os.path.dirname(start)
    try:
        if not is_folder(log := os.path.join(table, "_delta_log")) or _only_adds(log):
            return
    except DataError:  # A server may refuse to list, and then the files were not found by listing either.
        return
    warn(
        f"{table or '.'} is a Delta table whose folder may hold rows that were deleted or replaced, and those are "
        f"read too. Pass the list of its current files, such as deltalake.DeltaTable({table or '.'!r}).file_uris()."
    )


def _only_adds(log: str) -> bool:
    names = [name for name, _ in entries(log)]
    commits = [os.path.join(log, name) for name in names if re.fullmatch(r"\d+\.json", name)]
    is_cut = any("checkpoint" in name for name in names) and not any(re.fullmatch(r"0+\.json", name) for name in names)
    if is_cut or len(commits) > _MOST_COMMITS:
        return False
    return not any(for_each_path(lambda path: re.search(rb'"remove"\s*:\s*\{', File.at(path).read()), commits))
