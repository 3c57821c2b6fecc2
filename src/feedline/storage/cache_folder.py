"""Where feedline keeps what it can work out again."""

from __future__ import annotations

import os


def cache_folder() -> str:
    import platformdirs

    return os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline")
