"""Pretrained models, served from files' bytes where their libraries and TensorFlow are not installed."""

import io
import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import soundfile
from helpers import CORPUS
from serving_helpers import running

import feedline as fl
from feedline import augment
from tests.steps.test_like_torchvision import photographs

LIBRARIES = ("tensorflow", "keras", "tf_keras", "jax", "timm", "torchvision", "transformers")


def serving_without(libraries, folder):
    """In a new environment, which has links to all the other packages of this one."""
    venv.create("environment", symlinks=True)
    python, packages = Path("environment/bin/python").absolute(), next(Path("environment").glob("lib/*/site-packages"))
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(libraries):
            (packages / package.name).symlink_to(package)
    find = f"import importlib.util; print([name for name in {libraries} if importlib.util.find_spec(name)])"
    assert subprocess.check_output([python, "-c", find], text=True) == "[]\n"
    return running([python, "-m", "feedline", "serve", folder, "--host", "127.0.0.1", "--port", "0"])


def ask(server, files):
    return server.ask(":predict", fl.encode_request({"file_bytes": files}))


def largest_difference(found, expected):
    assert [np.shape(each) for each in found] == [each.shape for each in expected]
    largest = max(np.abs(own - other).max() for own, other in zip(found, expected, strict=True))
    print(
        f"The largest difference is {largest:.2g}, among values up to {max(abs(each).max() for each in expected):.3g}"
    )
    return largest


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Of the older ONNX exporter, which is far quicker.
def test_resnet18_from_jpeg_bytes_equals_timm(torch):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    paths = [Path(f"{number}.jpg") for number, _ in enumerate(photographs())]
    for photograph, path in zip(photographs(), paths, strict=True):
        PIL.Image.open(photograph).save(path, quality=90)  # One is grey.
    transform = timm.data.create_transform(**config)
    with torch.no_grad():
        expected = model(torch.stack([transform(PIL.Image.open(path).convert("RGB")) for path in paths])).numpy()

    as_in_timm = [fl.Resize(int(224 / config["crop_pct"]), config["interpolation"]), fl.CenterCrop(224)]
    train = fl.from_files(paths[:1]).map(fl.Image(), "path", into="image")
    train = train.map(augment.RandomResizedCrop(224), "image", seed=0, serve=as_in_timm)
    train = train.map(fl.Normalize(np.multiply(config["mean"], 255), np.multiply(config["std"], 255)), "image")
    train = train.map(fl.Transpose(2, 0, 1), "image").batch(2)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), "resnet.onnx", **options)
    for folder, each in {"by_onnx": "resnet.onnx", "by_torch": model.train()}.items():
        fl.export(each, folder, train, "image", {"file_bytes": "path"})

    files = [path.read_bytes() for path in paths]
    by_torch = fl.Predictor("by_torch").predict(fl.encode_request({"file_bytes": files}))["predictions"]
    with serving_without((*LIBRARIES, "torch"), "by_onnx") as server:
        together = ask(server, files)[1]["predictions"]
        alone = [ask(server, [file])[1]["predictions"][0] for file in files]
        status, refusal = ask(server, [files[0], files[1][:999]])
    assert status == 400 and "instance 1" in refusal["error"]
    assert largest_difference(by_torch + together + alone, [*expected] * 3) < 1e-3
    assert np.argmax(together, 1).tolist() == expected.argmax(1).tolist() and len(set(expected.argmax(1))) > 5


def wav(wave):
    soundfile.write(file := io.BytesIO(), wave, 16_000, "PCM_16", format="WAV")
    return file.getvalue()


def test_wav2vec2_from_wav_bytes_equals_transformers(torch):
    from transformers import AutoFeatureExtractor, Wav2Vec2ForCTC

    name = "facebook/wav2vec2-base-960h"
    model, extract = Wav2Vec2ForCTC.from_pretrained(name), AutoFeatureExtractor.from_pretrained(name)
    rng, time = np.random.default_rng(0), np.arange(9001) / 16_000
    voice = np.sin(2 * np.pi * (150 + 60 * time) * time) ** 9 * np.sin(9 * time) / 3 + rng.normal(0, 0.01, len(time))
    files = [wav(voice[start:stop]) for start, stop in [(0, 1500), (0, 720), (9, 1509), (0, None)]]
    speech = CORPUS and CORPUS / "audio/lhotse/2412-153948-0000.flac"
    files += [wav(soundfile.read(speech)[0])] if speech and speech.exists() else []
    expected = []
    for file in files:
        inputs = extract(soundfile.read(io.BytesIO(file))[0], sampling_rate=16_000, return_tensors="pt")
        with torch.no_grad():
            expected.append(model(**inputs).logits[0].numpy())

    Path("clip.wav").write_bytes(files[0])
    train = fl.from_files("*.wav").map(fl.Audio(16_000), "path", into="wave").map(fl.Standardize(), "wave")
    fl.export(model, "speech", train.batch(2, pad=0), {"input_values": "wave"}, {"file_bytes": "path"})

    with serving_without(LIBRARIES, "speech") as server:
        status, refusal = ask(server, [files[0], wav(voice[:99])])
        found = ask(server, files)[1]["predictions"]
    assert status == 400 and "instance 1" in refusal["error"] and "wave.shape[1] >= 720" in refusal["error"]
    assert largest_difference(found, expected) < 1e-2
    assert [np.argmax(each, 1).tolist() for each in found] == [each.argmax(1).tolist() for each in expected]
