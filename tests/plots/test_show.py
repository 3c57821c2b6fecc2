"""dataset.show, by what is in the figure."""

import base64
import io
import re

import numpy as np
import pytest
import soundfile
from helpers import run_python

import feedline as fl
from feedline import augment


def scenes():
    columns = {
        "image": np.random.default_rng(0).integers(0, 256, (3, 20, 30, 3), "u1"),
        "mask": np.eye(20, 30, dtype="u1")[None].repeat(3, 0),
        "flow": np.full((3, 20, 30, 2), [2, -1], "f4"),
        "boxes": [[[1.0, 2, 11, 8], [5, 5, 5, 9]], [], [[0, 0, 3, 3]]],
        "thing": [["$cat_$", "dog"], [], ["dog"]],
    }
    data = fl.from_arrays(columns).map(fl.Lookup(["dog", "$cat_$"]), "thing")
    for name, spec in [("mask", "@ mask"), ("flow", "@ flow"), ("boxes", "float32[?, 4] @ boxes")]:
        data = data.map(fl.Cast(spec), name)
    return data


@pytest.mark.parametrize(
    "use",
    [
        lambda data: data,
        lambda data: data.map(fl.Normalize(128, 64), "image").map(fl.Transpose(2, 0, 1), "image").batch(2, pad=0),
    ],
)
def test_masks_boxes_and_flow_are_drawn_over_the_image(use):
    figure = use(scenes()).show(3)
    figure.savefig("shown.png")
    first, second, _ = figure.get_axes()
    image, tint = (each.get_array() for each in first.get_images())
    np.testing.assert_allclose(image / image.max(), scenes()[0]["image"] / 255, atol=1e-3)
    assert ((tint[..., 3] > 0) == np.eye(20, 30)).all()
    assert [each.get_bbox().bounds for each in first.patches] == [(1, 2, 10, 6)] and not second.patches
    assert [each.get_text() for each in first.texts] == ["up to 2.24 pixels", "$cat_$"]
    assert (set(first.collections[0].U), set(first.collections[0].V)) == ({2}, {-1})


def test_labels_go_by_their_names_also_when_mixed():
    data = fl.from_arrays({"x": np.zeros((2, 4, 4, 3), "f4"), "label": ["cat", "dog"]}).map(
        fl.Lookup(["cat", "dog"]), "label"
    )
    assert [each.get_title("left") for each in data.show().get_axes()] == ["label: cat\nx", "label: dog\nx"]
    mixed = data.batch(2).map(augment.MixUp(2), "x", "label", seed=0).show(1)
    assert re.fullmatch(r"label: (cat|dog) \d+%, (cat|dog) \d+%\nx", mixed.get_axes()[0].get_title("left"))


def test_sound_has_a_waveform_a_spectrogram_and_a_player():
    soundfile.write("<a>.wav", wave := np.sin(np.arange(4000) / 3) / 2, 8000)
    data = fl.from_files("*.wav").map(fl.Audio(8000), "path", into="<wave>")
    figure = data.map(fl.LogMel(8000, 200, 80, 20), "<wave>", into="mel").show()
    line, spectrogram, mel = figure.get_axes()
    assert (
        len(line.lines[0].get_xdata()) == 4000
        and spectrogram.get_ylim() == (0, 4)
        and len(mel.images[0].get_array()) == 20
    )
    page = figure._repr_html_()
    played, rate = soundfile.read(io.BytesIO(base64.b64decode(re.search(r'audio/wav;base64,([^"]+)', page)[1])))
    assert rate == 8000 and np.abs(played - wave).max() < 1e-3 and "<wave>" not in page


def test_any_other_record_is_shown_too():
    table = fl.from_arrays(
        {"n": [1], "word": ["a\x1b[0m"], "series": np.ones((1, 50)), "clip": np.zeros((1, 9, 4, 4, 1))}
    )
    assert len(table.show().get_axes()) == 5
    assert table.select("n", "word").show().get_axes()[0].texts[0].get_text() == "n: 1\nword: a\\x1b[0m"
    assert len(scenes().select("mask", "boxes").show(2).get_axes()) == 4
    with pytest.raises(fl.PlanError, match="no record"):
        table.take(0).show()


@pytest.mark.framework
def test_a_notebook_shows_it_once():
    done = run_python("""
        from ipykernel.inprocess import InProcessKernelManager
        (manager := InProcessKernelManager()).start_kernel()
        (client := manager.client()).start_channels()
        client.execute("import feedline as fl; fl.from_arrays({'x': [[0.0] * 99]}, 'x: float32[?] @ 8000').show()")
        shown = [each["content"].get("data", {}).get("text/html", "") for each in client.iopub_channel.get_msgs()]
        open("shown", "w").write(str(["<audio" in page and "<img" in page for page in shown if page]))
    """)
    assert done.returncode == 0, done.stderr
    with open("shown") as file:
        assert file.read() == "[True]"


@pytest.mark.parametrize("frames", [4, 16])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2), (3, 0, 1, 2)])
def test_a_clip_shows_its_frames_in_any_layout(frames, axes):
    clip = np.random.default_rng(0).integers(0, 256, (frames, 6, 7, 3), "u1")
    shown = fl.from_arrays({"clip": clip[None]}).map(fl.Transpose(*axes), "clip").show().get_axes()
    assert [each.images[0].get_array().tolist() for each in shown[::3]] == clip[[0, -1]].tolist()


def test_transposed_features_still_have_time_across():
    mels = fl.from_arrays({"x": [np.ones(4000, "f4")]}, "x: float32[?] @ 8000").map(fl.LogMel(8000, 200, 100, 9), "x")
    for dataset in (mels, mels.map(fl.Transpose(1, 0), "x")):
        assert dataset.show(1).axes[0].images[0].get_array().shape == (9, 39)
