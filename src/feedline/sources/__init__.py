"""One file or folder a source, with its `from_*` function. A path may be a URI, which fsspec opens."""
