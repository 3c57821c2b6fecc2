import gc
import os
import threading

import numpy as np
import pytest
from helpers import numbers, run_python, until_error

import feedline as fl


def resources():
    return [thread for thread in threading.enumerate() if thread.name == "feedline"], len(os.listdir("/dev/fd"))


@pytest.fixture(params=["indexed", "streamed"])
def endless(request):
    if request.param == "indexed":
        return numbers(1000).shuffle(0).repeat().options(workers=3)
    stream = fl.from_tfrecord(fl.write_tfrecord("a.tfrecord.gz", numbers(100_000)))
    return stream.repeat().shuffle(window=8).filter(lambda n: n % 2, "n").options(workers=3)


def test_break_close_and_errors_leave_nothing_running(endless):
    gc.collect()
    before = resources()
    for _ in endless.batch(2):
        assert resources()[0]
        break
    assert resources() == before
    with endless.iterate() as iterator:
        next(iterator)
    assert resources() == before
    with pytest.raises(fl.PlanError, match="stopped before its end"):
        next(iterator)
    until_error(endless.map(lambda n: 1 // (int(n) - 101), "n"))
    assert resources() == before


def test_take_ends_a_search_that_would_never_finish():
    seen = iter(range(10**9))
    rare = numbers(10).repeat().filter(lambda record: next(seen) < 2).options(workers=1)
    assert len(list(rare.batch(2).take(1))) == 1
    assert not resources()[0]


def test_reading_ahead_is_bounded():
    calls = []
    big = numbers(10_000).map(lambda n: calls.append(n) or np.zeros(1 << 20, np.uint8), "n").options(workers=2)
    with big.iterate() as iterator:
        next(iterator)
        threading.Event().wait(0.3)
        assert len(calls) < 40


def test_exit_with_an_unfinished_iterator():
    done = run_python("""
        import numpy as np, feedline as fl
        waves = fl.from_arrays({"x": np.ones((64, 16000), "f4")}).map(fl.LogMel(16000, 400, 160, 64), "x")
        iterator = iter(waves.repeat().batch(8))
        next(iterator)
    """)
    assert (done.returncode, done.stderr) == (0, "")


def test_ctrl_c():
    done = run_python("""
        import os, signal, threading, time, feedline as fl
        slow = fl.from_arrays({"n": range(10**6)}).map(lambda n: time.sleep(0.01) or n, "n").batch(10**5)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        iterator = iter(slow)
        try:
            next(iterator)
        except KeyboardInterrupt:
            print([thread for thread in threading.enumerate() if thread.name == "feedline"])
    """)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_importing_loads_nothing_heavy():
    done = run_python("""
        import sys, feedline
        print(sorted({"tensorflow", "torch", "jax", "pandas", "pyarrow", "scipy", "soundfile"} & set(sys.modules)))
    """)
    assert done.stdout == "[]\n"


def test_a_missing_framework_names_its_extra():
    done = run_python("""
        import sys, feedline as fl
        sys.modules["tensorflow"] = None
        fl.from_arrays({"n": [1]}).to_tf()
    """)
    assert "pip install '.[tensorflow]'" in done.stderr
