import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import corpus_files, wait_until
from serving_helpers import MEL, audio_dataset, audio_model, clip, serving

import feedline as fl

pytestmark = pytest.mark.framework


@pytest.fixture(scope="module")
def served(tf, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("serve"), audio_model(tf)
    fl.export(model, folder / "sounds/3", audio_dataset(folder / "d"), x="mel", inputs={"audio_bytes": "wave"})
    with serving(
        folder / "sounds", "--max-body", "200000", AIP_HEALTH_ROUTE="/health", AIP_PREDICT_ROUTE="/predict"
    ) as server:
        yield server, model, folder / "sounds"


BODY = fl.encode_request({"audio_bytes": [clip(900)]})


def test_the_routes(served):
    server, model, _ = served
    state = {"version": "3", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.ask() == server.ask("/versions/3") == (200, {"model_version_status": [state]})
    metadata = server.ask("/metadata")[1]
    assert metadata["model_spec"] == {"name": "sounds", "signature_name": "", "version": "3"}
    info = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["audio_bytes"]
    assert (info["dtype"], info["tensor_shape"]) == (
        "DT_STRING",
        {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False},
    )
    status, answer = server.ask(":predict", BODY)
    np.testing.assert_allclose(answer["predictions"], model(MEL(clip(900))[None]), atol=1e-4)
    assert server.ask("/versions/3:predict", gzip.compress(BODY), Content_Encoding="gzip") == (status, answer)
    assert (server.ask("//health")[0], server.ask("//predict", BODY)) == (200, (200, answer))
    assert server.ask("//v1/projects/p/models/sounds:predict", BODY)[1] == {
        "predictions": [{"scores": answer["predictions"][0]}]
    }


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (":predict", b"{", 400),
        (":predict", b"[" * 99_999, 400),
        (":predict", {"instances": [1]}, 400),
        (":predict", {"instances": ["x"], "signature_name": "other"}, 400),
        (":predict", None, 400),
        (":classify", {"examples": [{"x": 1}]}, 400),
        (":translate", BODY, 400),
        ("/labels/stable:predict", BODY, 400),
        ("/versions/2:predict", BODY, 404),
        ("2:predict", BODY, 404),
        (":predict", bytes(200_001), 413),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(served, path, body, status):
    found, answer = served[0].ask(path, body)
    assert (found, list(answer)) == (status, ["error"])


def test_limits_on_what_is_inflated_and_other_paths(served):
    server = served[0]
    assert server.ask(":predict", gzip.compress(bytes(10**7)), Content_Encoding="gzip")[0] == 413
    assert server.ask(":predict", gzip.compress(BODY)[:-9], Content_Encoding="gzip")[0] == 400
    assert server.ask("//other") == (404, b"Not found")


def test_a_bad_request_never_fails_its_neighbours(served):
    server, model, _ = served
    clips = [clip(900 + 100 * (n % 3), n) if n % 10 else np.float32([np.nan] * 900) for n in range(200)]
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda wave: server.ask(":predict", fl.encode_request({"audio_bytes": [wave]})), clips))
    assert [status for status, _ in answers] == [200 if n % 10 else 400 for n in range(200)]
    assert answers[10][1]["error"].startswith("instance 0, 'audio_bytes': the audio is not finite")
    for wave, (status, answer) in zip(clips, answers, strict=True):
        assert status == 400 or np.allclose(answer["predictions"], model(MEL(wave)[None]), atol=1e-4)


def test_new_versions_a_full_queue_and_draining():
    def export(factor):
        return fl.export(lambda x: x * factor, "m", fl.from_arrays({"x": [1.0]}), "x", {"x": "x"})

    export(2)
    with serving("m", "--max-queue", "1") as server:
        assert server.ask(":predict", {"instances": [1]})[1] == {"predictions": [2]}
        export(3)
        wait_until(lambda: server.ask(":predict", {"instances": [1]}) == (200, {"predictions": [3]}))
        os.makedirs("m/3")
        Path("m/3/saved_model.pb").write_text("half a copy")
        assert any("Still serving version 2" in line for line in server.process.stderr)

        with socket.create_connection(("127.0.0.1", server.port)) as slow:
            slow.sendall(b'POST /v1/models/m:predict HTTP/1.1\r\nHost: x\r\nContent-Length: 18\r\n\r\n{"instances"')
            wait_until(lambda: server.ask(":predict", {"instances": [1]})[0] == 429)
            server.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            slow.sendall(b": [5]}")
            assert slow.makefile("rb").read().endswith(b'{"predictions": [15.0]}')
        assert server.process.wait(60) == 0


@corpus_files("savedmodel/*/*")
def test_tf_servings_own_models(path):
    with serving(path, "--name", "half") as server:
        assert server.ask()[1]["model_version_status"][0]["version"] == "123"
        assert server.ask(":predict", {"instances": [1.0, 2.0, 5.0]}) == (200, {"predictions": [2.5, 3, 4.5]})
        assert server.ask(":predict", {"inputs": {"x": [[5]]}}) == (200, {"outputs": [[4.5]]})
        examples = [{"x": 1.0}, {"x": 2.0}]
        assert server.ask(":regress", {"signature_name": "regress_x_to_y", "examples": examples}) == (
            200,
            {"results": [2.5, 3]},
        )
        classified = server.ask(":classify", {"signature_name": "classify_x_to_y", "examples": examples})
        assert classified == (200, {"results": [[["", 2.5]], [["", 3]]]})


def command(*arguments, stdin=""):
    return subprocess.run(
        [Path(sys.executable).with_name("feedline"), *map(str, arguments)], input=stdin, capture_output=True, text=True
    )


def test_predict_takes_the_flags_of_gcloud(served):
    server, _, folder = served
    Path("body.json").write_bytes(b"\xef\xbb\xbf" + BODY)
    line = json.dumps(json.loads(BODY)["instances"][0])
    for options, stdin in [(["--json-request", "body.json"], ""), (["--json-instances", "-"], line + "\r\n")]:
        assert (
            json.loads(command("predict", "--model-dir", folder, *options, stdin=stdin).stdout)
            == server.ask(":predict", BODY)[1]
        )
    for options, stdin, message in [
        ([], "", "Give one of"),
        (["--json-instances", "-"], "1\n{", "line 2"),
        (["--text-instances", "-"], "a\n\nb", "blank"),
    ]:
        done = command("predict", "--model-dir", folder, *options, stdin=stdin)
        assert done.returncode == (1 if options else 2) and message in done.stderr and "Traceback" not in done.stderr


def test_text_instances_and_signature_names():
    dataset = fl.from_arrays({"word": ["a"]}).map(fl.Lookup(["a", "é"]), "word")
    fl.export(lambda x: x + 1, "m", dataset, "word", {"word": "word"}, signatures={"other": {"w": "word"}})
    done = command("predict", "--model-dir", "m", "--text-instances", "-", "--signature-name", "other", stdin="é\na\n")
    assert json.loads(done.stdout) == {"predictions": [2, 1]}
