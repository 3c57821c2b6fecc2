"""Video, against decoding every frame with PyAV."""

import fractions
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import until_error

import feedline as fl
from feedline import augment
from feedline.formats import video

B_FRAMES = {"x264-params": "keyint=12:bframes=3:b-adapt=0:scenecut=0"}
FILES = {
    "plain.mp4": ("libx264", B_FRAMES),
    "open_gop.mp4": ("libx264", {"x264-params": B_FRAMES["x264-params"] + ":open-gop=1"}),
    "uneven.mp4": ("libx264", B_FRAMES),
    "uneven.mkv": ("libx264", B_FRAMES),
    "stream.ts": ("libx264", B_FRAMES),
    "reordered.avi": ("libx264", B_FRAMES),
    "old.avi": ("mpeg4", {"g": "12"}),
    "uneven.avi": ("mpeg4", {"g": "12"}),
    "flash.flv": ("flv", {"g": "12"}),
    "web.webm": ("libvpx-vp9", {"g": "12", "deadline": "realtime"}),
    "dvd.mpg": ("mpeg2video", {"g": "12", "bf": "2"}),
}


def written(name, count=50, rotation=0, **container_options):
    codec, options = FILES.get(name, FILES["plain.mp4"])
    texture, time = np.kron(np.random.default_rng(0).integers(0, 256, (4, 400, 3), "u1"), np.ones((8, 8, 1), "u1")), 0
    with av.open(name, "w", options=container_options) as file:
        track = file.add_stream(codec, 25, options, width=48, height=32, pix_fmt="yuv420p")
        if rotation:
            track.set_display_rotation(rotation)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(texture[:, 3 * number :][:, :48].copy())
            frame.pts, frame.time_base = time, fractions.Fraction(1, 25)
            time += 1 + number % 3 * name.startswith("uneven")
            file.mux(track.encode(frame))
        file.mux(track.encode())
    with av.open(name) as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


@pytest.mark.parametrize("name", FILES)
def test_a_clip_is_those_frames_of_the_whole(name):
    whole, files = written(name), fl.from_files(name)
    for count, stride in [(50, 1), (4, 3), (1, 1), (2, 49)]:
        start = (50 - (count - 1) * stride - 1) // 2
        for given in (name, Path(name).read_bytes()):
            np.testing.assert_array_equal(fl.Video(count, stride)(given), whole[start::stride][:count])
    train, starts = files.map(fl.Video(4, 5), "path", seed=0), set()
    for row in train.repeat(200):
        starts.add(start := np.abs(np.int16(whole) - row["path"][0]).sum(axis=(1, 2, 3)).argmin())
        np.testing.assert_array_equal(row["path"], whole[start::5][:4])
    assert starts == set(range(35))
    np.testing.assert_array_equal(train.eval()[0]["path"], whole[17::5][:4])


@pytest.mark.parametrize("name", ["plain.mp4", "uneven.mkv", "old.avi", "web.webm"])
def test_it_seeks(name, monkeypatch):
    packets, decoded = [], video._decoded
    monkeypatch.setattr(video, "_decoded", lambda packet: packets.append(packet) or decoded(packet))
    written(name, 600)
    assert fl.Video(4, 2)(name).shape == (4, 32, 48, 3) and 7 <= len(packets) < 30


def test_frames_are_turned_upright_and_augmented_alike():
    whole = written("phone.mp4", rotation=-90)
    clips = fl.from_files("phone.mp4").map(fl.Video(50), "path")
    np.testing.assert_array_equal(clips[0]["path"], np.rot90(whole, -1, (1, 2)))
    batch = clips.map(augment.RandomResizedCrop(16), "path", seed=0).map(fl.Normalize([1, 2, 3], 4), "path").batch(1)[0]
    assert batch["path"].shape == (1, 50, 16, 16, 3)


def error_for(name, step):
    error = until_error(fl.from_files(name).map(step, "path"))[1]
    assert name in str(error) and "skip_errors" in error.remedy
    return error


def test_a_short_video_is_an_error():
    written("plain.mp4")
    assert "at least 51 frames for 11 at a stride of 5, found 50" in error_for("plain.mp4", fl.Video(11, 5)).fact


@pytest.mark.parametrize("name", ["plain.mp4", "start.mp4", "uneven.mkv", "old.avi", "web.webm", "flash.flv"])
def test_a_file_that_is_cut_short_is_an_error(name):
    written(name, 200, **{"movflags": "faststart"} if name == "start.mp4" else {})
    Path(name).write_bytes((content := Path(name).read_bytes())[: len(content) * 2 // 5])
    assert "cut short or damaged" in error_for(name, fl.Video(4)).fact


def test_damage_in_the_clip_and_other_files_are_errors():
    written("plain.mp4")
    content = bytearray(Path("plain.mp4").read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    Path("hole.mp4").write_bytes(content)
    Path("list.mp4").write_text("ffconcat version 1.0\nfile plain.mp4\n")
    Path("empty.mp4").touch()
    for name in ("hole.mp4", "list.mp4", "empty.mp4"):
        assert "no video, or is cut short or damaged" in error_for(name, fl.Video(50)).fact
