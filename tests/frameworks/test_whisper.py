"""openai/whisper-tiny, on segments of long recordings."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import CORPUS, ROOT, needs_corpus

import feedline as fl

pytestmark = pytest.mark.framework

MODEL = "openai/whisper-tiny"
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def write_recordings(speakers, segments, clip_of):
    """A long file for each speaker. A segment is four digits, with pauses between them."""
    rng, rows = np.random.default_rng(0), ["path,start,end,text"]
    for speaker, ending in zip(speakers, ["wav", "flac", "mp3"], strict=False):
        parts = []
        for digits in rng.integers(0, 10, (segments, 4)):
            start = sum(map(len, parts)) / 8000
            parts += [part for digit in digits for part in (clip_of(speaker, digit), np.zeros(1500))]
            text = " ".join(WORDS[digit] for digit in digits)
            rows.append(f"{speaker}.{ending},{start:.2f},{sum(map(len, parts)) / 8000:.2f},{text}")
        soundfile.write(f"{speaker}.{ending}", np.concatenate(parts), 8000)
    Path("segments.csv").write_text("\n".join(rows) + "\n")


@needs_corpus
def test_our_batches_give_the_transcripts_of_its_own_processor():
    import scipy.signal
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    def spoken(speaker, digit):
        return soundfile.read(CORPUS / f"fsdd/recordings/{digit}_{speaker}_0.wav")[0]

    write_recordings(["jackson", "theo", "george"], 8, spoken)
    table = fl.from_csv("segments.csv").shuffle(0).take(12)
    ours = (
        table.map(fl.Audio(16_000), "path", "start", "end", into="x")
        .map(fl.FixLength(480_000), "x")
        .map(fl.LogMel(16_000, 400, 160, 80, convention="whisper"), "x")
        .map(fl.Transpose(1, 0), "x")
    )
    waves = [
        scipy.signal.resample_poly(soundfile.read(row["path"])[0], 2, 1)[
            round(row["start"] * 16_000) : round(row["end"] * 16_000)
        ]
        for row in table.iterate(epoch=0)
    ]
    processor, model = WhisperProcessor.from_pretrained(MODEL), WhisperForConditionalGeneration.from_pretrained(MODEL)

    def transcripts(features):
        with torch.no_grad():
            tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=16)
        return processor.batch_decode(tokens, skip_special_tokens=True)

    found = transcripts(next(iter(ours.batch(12).to_torch("x"))))
    assert found == transcripts(processor(waves, sampling_rate=16_000, return_tensors="pt").input_features)
    assert sum(digits_in(text) == digits_in(row["text"]) for text, row in zip(found, table, strict=True)) >= 6


def digits_in(text):
    return re.findall(r"\d", re.sub("|".join(WORDS), lambda word: str(WORDS.index(word[0])), text.lower()))


def losses(out, until=None):
    """With `until`, the process is killed once it has reported that step."""
    command = [sys.executable, ROOT / "examples/fine_tune_whisper.py", "segments.csv", out]
    found = {}
    with subprocess.Popen(
        [*command, "--steps=7", "--batch=2", "--save-every=4"], stdout=subprocess.PIPE, text=True
    ) as run:
        for line in run.stdout:
            found |= {int(step): float(loss) for step, loss in re.findall(r"Step (\d+): loss (\S+)", line)}
            if until in found:
                run.kill()
                break
    assert until or run.returncode == 0
    return found


def test_the_example_resumes_in_its_second_epoch_with_the_same_losses():
    write_recordings(["a", "b", "c"], 2, lambda _, digit: np.sin(np.arange(2000) * (digit + 2) / 9) / 3)
    whole = losses("whole")
    assert list(whole) == list(range(1, 8)) and whole[7] < whole[1]
    assert losses("interrupted", until=5) == {step: whole[step] for step in range(1, 6)}
    assert losses("interrupted") == {step: whole[step] for step in range(5, 8)}
