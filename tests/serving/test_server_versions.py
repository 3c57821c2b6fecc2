"""The command, on exports that come and go."""

import gc
import importlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers import wait_until
from serving_helpers import export_product, running, serving

import feedline as fl
from feedline.cli import main
from feedline.serving import server as server_module
from feedline.serving.settings import Settings
from feedline.serving.versions import WatchedVersions
from feedline.storage import store

ONE = {"instances": [1]}
OWN_STEP = """
import dataclasses, feedline as fl

@dataclasses.dataclass(frozen=True)
class Shift(fl.Step):
    by: float

    def output_type(self, x):
        return x

    def __call__(self, x):
        return x + self.by
"""


def factor_at(server, route=""):
    status, answer = server.ask(f"{route}:predict", ONE)
    return answer["predictions"][0] if status == 200 else status


def test_kept_labelled_broken_and_vanishing_versions():
    for factor in (10, 20, 30, 40):
        export_product(factor, "m")
    with serving("m", "--keep-versions", "2", "--label", "stable=1", "--label", "a=4", "--poll", "0.02") as server:
        assert server.versions() == [4, 3, 1]
        routes = ["", "/versions/3", "/versions/2", "/labels/stable", "/labels/a", "/labels/other"]
        assert [factor_at(server, route) for route in routes] == [40, 30, 404, 10, 40, 400]
        assert server.ask("/labels/stable/metadata")[1]["model_spec"]["version"] == "1"
        assert [server.ask(f"/versions/{version}")[0] for version in (3, 2)] == [200, 404]

        os.mkdir("m/6")
        Path("m/6/feedline.json").write_text("half a copy")
        server.wait_for_line("Version 6 did not load")
        export_product(50, "m/5")
        wait_until(lambda: server.versions() == [5, 4, 1])
        shutil.copytree(export_product(60, "other"), "m/6", dirs_exist_ok=True)
        wait_until(lambda: server.versions() == [6, 5, 4, 1])

        for version in (1, 4, 5, 6):
            os.rename(f"m/{version}", f"gone{version}")
        wait_until(lambda: server.versions() == [4, 3, 2, 1])
        assert [factor_at(server, route) for route in ("/labels/stable", "/versions/6")] == [10, 404]
        os.rename("m", "away")
        server.wait_for_line("There is no version")
        assert factor_at(server, "/versions/3") == 30


@pytest.fixture
def watch():
    """Its thread never looks, so the test says when: with `look()`, which gives the versions that are then loaded."""
    watched = []

    def start(base, options=None, **settings):
        watched.append(versions := WatchedVersions(base, Settings(poll=1e6, **settings), store.Store.of(options)))

        def look():
            with versions._store.in_use():
                versions._update()
            return sorted(versions.loaded)

        return versions, look

    yield start
    for versions in watched:
        versions.close()


def test_the_highest_and_the_labelled_are_loaded_whatever_comes_and_goes(watch):
    model, rng, present = export_product(2, "one"), np.random.default_rng(0), {3}
    shutil.copytree(model, "m/3")
    _, look = watch("m", keep_versions=2, label={"stable": 3})
    for version in rng.integers(1, 6, 16).tolist():
        shutil.rmtree(f"m/{version}") if version in present else shutil.copytree(model, f"m/{version}")
        present ^= {version}
        before, after = look(), look()
        assert after == (sorted({3, *sorted(present)[-2:]}) if present else before)


def test_a_version_that_is_exported_again_is_loaded_again(watch):
    export_product(2, "m")
    versions, look = watch("m")
    shutil.rmtree("m")
    export_product(3, "m")
    assert [look(), look()] == [[1], [1]]
    assert versions.loaded[1].signature(None).run({"x": np.float32([1])})["scores"].tolist() == [3]


def test_an_unloaded_version_is_freed_though_the_heap_is_frozen(watch):
    export_product(2, "m")
    versions, look = watch("m")
    old = weakref.ref(versions.loaded[1])
    old().cycle = old()
    export_product(3, "m")
    gc.freeze()
    try:
        assert [look(), look(), old()] == [[1], [2], None]
    finally:
        gc.unfreeze()


def test_a_version_that_is_still_being_uploaded_and_local_copies(bucket, watch, monkeypatch):
    os.mkdir("copies")
    export_product(2, f"{bucket.uri}/m", storage_options=bucket.options)
    local = Path(export_product(3, "local"))
    files = {str(path.relative_to(local)): path.read_bytes() for path in local.rglob("*") if path.is_file()}
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("copies"))
    versions, look = watch(f"{bucket.uri}/m", bucket.options)
    bucket.put("m/2/feedline.json", files.pop("feedline.json"))
    assert [look(), look(), len(os.listdir("copies"))] == [[1], [1], 1]
    for name, content in files.items():
        bucket.put(f"m/2/{name}", content)
    assert [look(), look(), len(os.listdir("copies"))] == [[1], [2], 1]
    first = versions.loaded[2]
    bucket.put("m/2/late", b"It might be a vocabulary.")
    assert [look(), look(), len(os.listdir("copies"))] == [[2], [2], 1] and versions.loaded[2] is not first
    versions.close()
    assert not os.listdir("copies")


def test_a_store_that_is_down_costs_one_warning(bucket, monkeypatch, caplog):
    export_product(2, f"{bucket.uri}/m", storage_options=bucket.options)
    versions = WatchedVersions(f"{bucket.uri}/m", Settings(poll=0.01), store.Store.of(bucket.options))
    try:
        with socket.socket() as closed, monkeypatch.context() as patch:
            closed.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{closed.getsockname()[1]}"
            options = json.loads(re.sub(r"127\.0\.0\.1:\d+", address, json.dumps(bucket.options)))
            down, asked = store.Store.of(options)._system(bucket.uri), []
            patch.setattr(store, "RETRY_SECONDS", ())
            patch.setattr(store.Store, "_system", lambda self, uri: asked.append(uri) or down)
            wait_until(lambda: len(asked) > 2)
        assert list(versions.loaded) == [1]
        export_product(3, f"{bucket.uri}/m", storage_options=bucket.options)
        wait_until(lambda: list(versions.loaded) == [2])
        assert caplog.text.count("Cannot look for new versions") == 1
    finally:
        versions.close()


def test_a_step_of_the_operators_own_is_imported_only_if_allowed(monkeypatch):
    Path("own_server_steps.py").write_text(OWN_STEP)
    monkeypatch.syspath_prepend(os.getcwd())
    step = importlib.import_module("own_server_steps").Shift(5)
    export_product(2, "m", fl.from_arrays({"x": np.float32([1, 2])}).map(step, "x"))
    command = [Path(sys.executable).with_name("feedline"), "serve", "m", "--port", "0"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode and "own_server_steps.Shift" in refused.stderr and "Traceback" not in refused.stderr
    with running([*command, "--allow-step", "own_server_steps.Shift"]) as server:
        assert factor_at(server) == 12


def test_the_images_command_meets_the_contract_of_vertex_ai(bucket):
    dockerfile = (Path(__file__).parents[2] / "Dockerfile").read_text()
    assert not re.search(r"^(ENV|ARG) .*AIP_", dockerfile, re.M) and re.search(r"^USER [1-9]", dockerfile, re.M)
    entrypoint = json.loads(re.search(r"^ENTRYPOINT (.*)", dockerfile, re.M)[1].replace("/models/model", "baked"))
    command = [*entrypoint, "--host", "127.0.0.1", "--storage-options", json.dumps(bucket.options)]
    export_product(2, "baked")
    export_product(3, f"{bucket.uri}/artifacts/1", storage_options=bucket.options)
    os.mkdir("copies")
    route = "/v1/endpoints/1/deployedModels/2"
    for uri, factor in [("", 2), (f"{bucket.uri}/artifacts/1", 3)]:
        with running(
            command,
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            TMPDIR=os.path.abspath("copies"),
            AIP_STORAGE_URI=uri,
            AIP_HTTP_PORT="0",
            AIP_HEALTH_ROUTE=route,
            AIP_PREDICT_ROUTE=f"{route}:predict",
        ) as server:
            assert server.port != 8080 and server.ask(f"/{route}")[0] == 200
            assert server.ask(f"/{route}:predict", ONE | {"parameters": {}}) == (200, {"predictions": [factor]})
            server.stop()
    assert not os.listdir("copies")


@pytest.mark.parametrize(("port", "expected"), [("", ("127.0.0.1", 8501)), ("8080", ("0.0.0.0", 8080))])
def test_only_vertex_ai_moves_it_off_loopback(port, expected, monkeypatch):
    monkeypatch.setenv("AIP_HTTP_PORT", port)
    monkeypatch.setattr(server_module, "serve", lambda _, settings: sys.exit(settings))
    with pytest.raises(SystemExit) as raised:
        main(["serve", "m"])
    assert (raised.value.code.host, raised.value.code.port) == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["stable"], "like stable=3"), (["a=1", "a=2"], "two versions"), (["a=2"], "the versions are [1]")],
)
def test_bad_labels(labels, message, capsys):
    export_product(2, "m")
    with pytest.raises(SystemExit):
        main(["serve", "m", "--port", "0", *(f"--label={label}" for label in labels)])
    assert message in capsys.readouterr().err
