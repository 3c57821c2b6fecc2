"""Pipelines that run, but would train on something else than their author thinks."""

import errno
import importlib
import os
import queue
import random
import sys
import threading
import time
from pathlib import Path

import fsspec
import numpy as np
import pytest
from helpers import column, numbers, rows, run_python

import feedline as fl


def noise(n, rng):
    return rng.random()


def test_branches_with_one_seed_draw_alike_and_say_so():
    def branch(name, seed):
        return numbers(4).map(noise, "n", into=name, seed=seed).select(name)

    with pytest.warns(fl.FeedlineWarning, match="same random numbers in two branches of zip"):
        assert all(row["a"] == row["b"] for row in rows(fl.zip(branch("a", 0), branch("b", 0))))
    assert all(row["a"] != row["b"] for row in rows(fl.zip(branch("a", 0), branch("b", 1))))
    noisy = numbers(4).map(noise, "n", into="a", seed=0)
    assert len(fl.zip(noisy.select("n"), noisy.select("a"))) == len(fl.concat(noisy.take(2), noisy.skip(2))) == 4
    for join in (fl.concat, fl.mix):
        with pytest.warns(fl.FeedlineWarning, match="Give each its own seed"):
            assert len(set(column(join(noisy, noisy), "a"))) == 4


def test_steps_with_one_worker_never_run_at_once(chunk_rows):
    chunk_rows(1)
    inside, most = [], []

    def tokenize(n):
        inside.append(n)
        time.sleep(0.001)
        most.append(len(inside))
        return inside.pop()

    train = numbers(40).map(tokenize, "n", workers=1).flat_map(lambda n: [tokenize(n)], "n", workers=1)
    valid = numbers(40).map(tokenize, "n", workers=1)
    pairs = zip(train.options(workers=4), valid.options(workers=2), strict=True)
    assert [(a["n"], b["n"]) for a, b in pairs] == [(n, n) for n in range(40)] and max(most) == 1


def test_a_step_with_one_worker_may_read_a_dataset_that_has_one():
    inner = iter(numbers(3).map(lambda n: n, "n", workers=1).repeat().options(workers=2))
    next(inner)
    outer = numbers(9000).map(lambda n: next(inner)["n"], "n", workers=1, schema="int64")
    assert sum(column(outer.options(workers=2))) == 9000


@pytest.mark.parametrize("lines", range(1, 9))
def test_an_interrupt_anywhere_in_next_loses_no_row(lines):
    iterator, got, left = numbers(9).options(workers=0).iterate(), [], [lines]

    def interrupt(frame, event, _):
        """Before a line, unless that only returns: Python looks for no signal there."""
        if frame.f_code is not type(iterator).__next__.__code__:
            return None
        text = Path(frame.f_code.co_filename).read_text().splitlines()[frame.f_lineno - 1]
        left[0] -= event == "line" and "return" not in text
        if not left[0]:
            raise KeyboardInterrupt
        return interrupt

    tracer = sys.gettrace()
    sys.settrace(interrupt)
    with pytest.raises(KeyboardInterrupt):
        got.extend(iterator)
    sys.settrace(tracer)
    try:
        got.extend(iterator)
    except fl.PlanError:
        got.extend(numbers(9).iterate(state=iterator.state()))
    assert [row["n"] for row in got] == list(range(9))


def wrapped():
    try:
        raise ConnectionResetError
    except OSError as error:
        raise ValueError("could not fetch") from error


def raising(error):
    def fail():
        raise error

    return fail


FAULTS = [raising(MemoryError()), raising(OSError(errno.EIO, "disk")), raising(OSError(errno.EMFILE, "files")), wrapped]


@pytest.mark.parametrize("fail", FAULTS)
@pytest.mark.parametrize("options", [{}, {"batched": True}, {"processes": True}])
def test_a_fault_of_the_machine_is_no_bad_record(fail, options):
    data = numbers(4).map(lambda n: fail() if np.any(n == 2) else n, "n", **options).skip_errors().cache("cache")
    with pytest.raises(fl.DataError, match="row 2"):
        len(data)
    assert not os.listdir("cache")


def test_a_file_that_the_system_cannot_open_just_now_is_no_bad_record():
    Path("a").write_bytes(b"a")
    done = run_python("""
        import resource, feedline as fl
        data = fl.from_arrays({"path": ["a"]}).map(fl.Raw("uint8"), "path").skip_errors().options(workers=0)
        list(data)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        list(data)
    """)
    assert "DataError: row 0, 'path': cannot read a: too many open files" in done.stderr


def test_a_bad_record_is_still_skipped_while_the_caller_handles_a_fault():
    try:
        raise MemoryError
    except MemoryError:
        data = fl.from_arrays({"n": [1, 5]}).map(fl.OneHot(2), "n").skip_errors(report=lambda _: None)
        assert column(data.options(workers=0)) == [[0, 1]]


def test_a_bad_record_is_still_skipped_after_an_import_that_was_handled():
    def parse(n):
        try:
            import absent_parser  # noqa: F401
        except ImportError:
            return 1 // int(n)

    assert column(numbers(2).map(parse, "n").skip_errors(report=id)) == [1]


def test_a_step_with_one_worker_may_wait_for_another_datasets(monkeypatch):
    monkeypatch.setattr("feedline.core.threads.STUCK_SECONDS", 0.1)
    results, inner = queue.Queue(), numbers(1).map(abs, "n", workers=1)

    def wait(n):
        threading.Thread(target=lambda: results.put(column(inner))).start()
        return results.get(timeout=60)

    with pytest.warns(fl.FeedlineWarning, match="the two now run at once"):
        assert column(numbers(1).map(wait, "n", workers=1, schema="int64[1]")) == [[0]]


def test_looking_at_the_classes_uses_up_no_record():
    once = iter([{"label": "a"}, {"label": "b"}])
    data = fl.from_generator(lambda: (record for record in once), "label: text").map(fl.Lookup(["a", "b"]), "label")
    data = data.map(np.int32, "label", schema="int32")
    assert (data.classes, column(data, "label")) == (["a", "b"], [0, 1])


def test_hashing_a_function_imports_no_library():
    done = run_python("""
        import sys, feedline as fl
        def step(n):
            if n < 0:
                import scipy
            return n
        print(len(fl.from_arrays({"n": [1]}).map(step, "n").cache("cache")), "scipy" in sys.modules)
    """)
    assert done.stdout == "1 False\n"


def test_a_fatal_error_in_a_worker_process_is_raised():
    def read(n):
        return len(fl.from_tfrecord("absent")) if n == 1 else n

    for processes in (False, True):
        with pytest.raises(fl.DataError, match="absent"):
            list(numbers(3).map(read, "n", processes=processes).skip_errors())


def invert(n):
    return 6 // int(n - 1)


def test_a_cache_repeats_what_it_skipped():
    def cached(**options):
        return numbers(3).map(invert, "n").skip_errors(**options).cache().cache("cache")

    with pytest.warns(fl.FeedlineWarning, match="Skipped row 1"):
        assert len(cached()) == 2
    with pytest.warns(fl.FeedlineWarning, match=r"Skipped row 1.*ZeroDivisionError.*delete .*\.flcache"):
        assert len(cached()) == 2
    errors = []
    assert len(cached(report=errors.append)) == 2 and [(error.place, error.field) for error in errors] == [
        ("row 1", "n")
    ]


@pytest.mark.parametrize(
    ("version", "use"),
    [
        ("", "tools.scale"),
        ("", "lambda n: tools.scale(n)"),
        ("", "imports"),
        ("__version__ = '1'", "tools.helper.scale"),
    ],
)
def test_an_upgraded_package_rebuilds_the_cache(version, use):
    (package := Path("site-packages/tools")).mkdir(parents=True)
    (package / "__init__.py").write_text(f"{version}\nfrom tools import helper\ndef scale(n): return helper.scale(n)")
    code = f"""
        import feedline as fl, tools
        def imports(n):
            from tools import scale
            return scale(n)
        print(fl.from_arrays({{"n": [1]}}).map({use}, "n").cache("cache")[0]["n"])
    """
    path = os.pathsep.join(["site-packages", *filter(None, [os.environ.get("PYTHONPATH")])])
    for factor in (2, 30, 30):
        (package / "helper.py").write_text(f"def scale(n): return n * {factor}")
        assert run_python(code, PYTHONPATH=path).stdout == f"{factor}\n"
    assert len(os.listdir("cache")) == 2


class Untagged(fsspec.get_filesystem_class("memory")):
    protocol, store, pseudo_dirs = "untagged", {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("untagged://"))

    def info(self, path, **options):
        return {name: super(Untagged, self).info(path, **options)[name] for name in ("name", "size", "type")}


def test_a_replaced_file_without_a_version_is_read_afresh(monkeypatch):
    fsspec.register_implementation("untagged", Untagged, clobber=True)
    monkeypatch.setenv("FEEDLINE_LOCAL_COPY", "copy")
    for values in ([[1], [2, 3]], [[4, 5], [6]]):
        Untagged().pipe("/b/records", Path(fl.write_tfrecord("a", {"n": values})[0]).read_bytes())
        Untagged().pipe("/b/raw", bytes(values[0][:1]))
        records = fl.from_tfrecord("untagged://b/records")
        raw = fl.from_arrays({"path": ["untagged://b/raw"]}).map(fl.Raw("uint8"), "path", into="n")
        assert [records[1]["n"].tolist(), column(records.cache("cache"))] == [values[1], values]
        assert column(raw) == column(raw.cache("cache")) == values[0][:1]


@pytest.mark.parametrize(
    "source",
    [
        "rng = np.random.default_rng(0)\ndef draw(n): return rng.random()",
        "np.random.seed(0)\ndef draw(n): return np.random.rand()",
        "random.seed(0)\ndef draw(n): return random.random()",
        "class Draw:\n def __init__(self): self.rng = random.Random(1)\n"
        " def __call__(self, n): return self.rng.random()"
        "\ndraw = Draw()",
    ],
)
def test_a_generator_that_each_process_starts_alike_is_told(monkeypatch, source):
    Path("drawing.py").write_text(f"import random, numpy as np\n{source}")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "drawing", raising=False)
    with pytest.warns(fl.FeedlineWarning, match="each worker process starts alike.*seed="):
        rows(numbers(2).map(importlib.import_module("drawing").draw, "n", processes=True))


def test_generators_that_differ_or_lie_unused_are_not():
    unused = np.random.default_rng(0)
    data = numbers(2).map(lambda n: np.random.rand() + random.random() * bool(unused), "n", processes=True)
    assert len(set(column(data) + column(data, epoch=1))) == 4
    with pytest.warns(fl.FeedlineWarning, match="starts alike"):
        rows(numbers(2).map(lambda n: unused.random(), "n", processes=True))


def labelled():
    return fl.from_arrays({"label": list("abca"), "x": range(4)}).map(fl.Lookup(list("abc")), "label")


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.map(np.int32, "label"),
        lambda data: data.map(lambda n: n * 0.9 + 0.05, "label"),
        lambda data: data.map(lambda n, rng: n if rng.random() < 0.8 else rng.integers(3), "label", seed=5),
        lambda data: data.map(lambda n: np.eye(3)[n] * 0.9 + 0.1 / 3, "label"),
        lambda data: data.map(fl.OneHot(3), "label").map(lambda v: v * 0.7 + 0.1, "label"),
        lambda data: data.map(lambda record: record | {"x": 0}),
        lambda data: data.flat_map(lambda n: [n, n], "label"),
        lambda data: data.batch(2).map(lambda n: n.astype("f4")[:, None], "label"),
        lambda data: data.map(lambda n: 2 - n, "label", into="other"),
    ],
)
def test_classes_stay_with_their_numbers(change):
    assert change(labelled()).classes == list("abc")


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.map(lambda n: 2 - n, "label"),
        lambda data: data.map(lambda n: [0, 2, 1][n], "label"),
        lambda data: data.map(lambda n, x: n + 3 * (x == 3), "label", "x"),
        lambda data: data.map(lambda n: np.minimum(n, 1), "label", batched=True),
        lambda data: data.map(lambda record: {"label": record["label"] + 1}),
        lambda data: data.map(lambda x: x, "x", into="label"),
        lambda data: data.map(fl.OneHot(3), "label").map(np.flip, "label"),
        lambda data: data.batch(2).map(lambda n: n % 2, "label"),
    ],
)
def test_classes_go_with_renumbering(change):
    with pytest.warns(fl.FeedlineWarning, match="changes the numbers in 'label'"):
        assert change(labelled()).classes is None


@pytest.mark.parametrize(
    "drop",
    [
        lambda data: data.batch(4, drop_last=True),
        lambda data: data.shuffle(window=2).batch(4, drop_last=True).repeat(),
        lambda data: data.bucket("n", 2, boundaries=[0, 1], drop_last=True),
        lambda data: data.shard(0, 4, remainder="drop"),
    ],
)
def test_dropping_every_record_is_told(drop):
    with pytest.warns(fl.FeedlineWarning, match="too few records for .*drop"):
        assert list(iter(drop(numbers(3)))) == []


def test_the_end_of_an_epoch_is_no_dropping():
    data = numbers(5).shuffle(window=2).batch(4, drop_last=True)
    assert list(data.iterate(step=1)) == []
