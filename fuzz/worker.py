"""Runs one Python target under libFuzzer. The arguments after its name are libFuzzer's."""

import functools
import sys

import atheris

with atheris.instrument_imports(include=["feedline"]):
    import feedline.formats.frames.read  # noqa: F401 (It would be imported too late to be instrumented.)
    from fuzz import targets

atheris.Setup([sys.argv[0], *sys.argv[2:]], functools.partial(targets.run, sys.argv[1]))
atheris.Fuzz()
