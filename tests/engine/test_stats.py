import gc
import io
import sys
import time

import pytest
from helpers import numbers

import feedline as fl
from feedline.core import display as progress


def test_each_stage_is_counted_and_the_slow_one_named(request):
    gc.disable()  # With a framework loaded, one collection takes longer than all the waits.
    request.addfinalizer(gc.enable)

    def fetch(n):
        time.sleep(0.02)
        return n

    iterator = numbers(12).map(abs, "n").map(fetch, "n").batch(4).iterate()
    assert len(list(iterator)) == 3
    stats = iterator.stats()
    counts = [("from_arrays('n')", 12), ("map(abs, 'n')", 12), ("map(fetch, 'n')", 12), ("batch(4)", 3)]
    assert [(stage.name, stage.rows) for stage in stats.stages] == counts
    assert "The bottleneck is map(fetch, 'n'). It mostly waits." in str(stats)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_long_work_shows_progress_only_on_a_terminal(monkeypatch, stream):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    data = fl.from_tfrecord(fl.write_tfrecord("a", numbers(9)))
    len(data), len(data.cache()), fl.Normalize.fit(data, "n")
    shown = {line.split()[0] for line in sys.stderr.getvalue().split("\r") if line.strip()}
    assert shown == ({"Writing", "Indexing", "Caching", "Fitting"} if stream is Terminal else set())
