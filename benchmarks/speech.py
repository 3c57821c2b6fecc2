"""Whisper's features, 80 bands by 3,000 frames, in batches of 16: of whole FLAC files, and of augmented segments."""

import csv
import random

from benchmarks.audio import manifest
from benchmarks.contestants import Loader, contestant, feedline_loader, files, groups, in_threads, torch_batches

BATCH, SPEEDS, SNR = 16, [0.9, 1.0, 1.1], (5, 20)


def feedline_for_speech():
    import feedline

    if not hasattr(feedline, "Duration"):  # An earlier release runs beside this one.
        raise ModuleNotFoundError(name="a feedline with Whisper's features")
    return feedline


def whisper_batches(waves, masks=None):
    fl = feedline_for_speech()
    mels = waves.map(fl.FixLength(480_000), "wave").map(fl.LogMel(16_000, 400, 160, 80, convention="whisper"), "wave")
    mels = mels.map(masks, "wave", seed=0) if masks else mels
    return mels.map(fl.Transpose(1, 0), "wave").select("wave").batch(BATCH)


@contestant("feedline", "speech")
def _(folder):
    import feedline as fl

    batches = whisper_batches(fl.from_csv(folder / "manifest.csv").map(fl.Audio(16_000), "path", into="wave"))
    return feedline_loader(batches, lambda batch: len(batch["wave"]))


@contestant("torch DataLoader + transformers", "speech")
def _(folder):
    import soundfile
    from transformers import WhisperFeatureExtractor

    extract = WhisperFeatureExtractor()

    def load(row):
        return extract(soundfile.read(row[0], dtype="float32")[0], sampling_rate=16_000).input_features[0]

    return Loader(torch_batches(load, manifest(folder), BATCH))


@contestant("floor: libsndfile alone", "speech")
def _(folder):
    import soundfile

    def read(rows):
        return [soundfile.read(path, dtype="float32") for path, _ in rows]

    return Loader(in_threads(read, groups(manifest(folder), BATCH)), total=None)


# A shuffled segment, another speed, a stretch of noise, padding, features, SpecAugment. The draws differ, so the
# values are not compared.


@contestant("feedline", "speech_augmented")
def _(folder):
    fl = feedline_for_speech()
    noises = fl.from_files(files(folder, "noise*")).map(fl.Audio(16_000), "path")
    waves = (
        fl.from_csv(folder / "segments.csv")
        .shuffle(0)
        .map(fl.Audio(16_000), "path", "start", "end", into="wave")
        .map(fl.augment.RandomSpeed(SPEEDS), "wave", seed=0)
        .map(fl.augment.AddNoise(noises, snr=SNR), "wave", seed=0)
    )
    batches = whisper_batches(waves, fl.augment.SpecAugment())
    return feedline_loader(batches, lambda batch: len(batch["wave"]), None)


def lhotse_loader(folder, pads):
    """Lhotse's own tools. Without `pads`, it is spared the frames after the longest of each batch."""
    import lhotse
    from lhotse.dataset import OnTheFlyFeatures, SpecAugment

    recordings = {path.name: lhotse.Recording.from_file(path) for path in folder.glob("*.flac")}
    noises = [lhotse.Recording.from_file(path).to_cut() for path in files(folder, "noise*")]
    with open(folder / "segments.csv") as file:
        cuts = [
            recordings[row["path"]].to_cut().truncate(offset=start, duration=float(row["end"]) - start)
            for row in csv.DictReader(file)
            for start in [float(row["start"])]
        ]
    random.Random(0).shuffle(cuts)
    features = OnTheFlyFeatures(lhotse.WhisperFbank())
    masks = SpecAugment(time_warp_factor=None, num_frame_masks=2, max_frames_mask_fraction=0.2, p=1)

    def augmented(cut):
        cut = cut if (speed := random.choice(SPEEDS)) == 1 else cut.perturb_speed(speed)
        noise = random.choice(noises)
        noise = noise.truncate(offset=random.randint(0, int(noise.duration - cut.duration)), duration=cut.duration)
        cut = cut.mix(noise, snr=random.uniform(*SNR))
        return cut.pad(duration=30) if pads else cut

    def collate(some):
        return masks(features(lhotse.CutSet.from_cuts(some))[0]).transpose(1, 2).contiguous()

    return Loader(torch_batches(augmented, cuts, BATCH, collate), total=None)


contestant("torch DataLoader + Lhotse", "speech_augmented")(lambda folder: lhotse_loader(folder, True))
contestant("floor: Lhotse without padding to 30 s", "speech_augmented")(lambda folder: lhotse_loader(folder, False))
