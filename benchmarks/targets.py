"""What feedline aims for. A ratio is its rate over the fastest peer's."""

from typing import NamedTuple


class Row(NamedTuple):
    """`is_built_in` if it runs nothing but feedline's own steps on a dataset, so that the targets for cores apply."""

    workload: str
    job: str
    target: float
    is_built_in: bool = True
    contestant: str = "feedline"

    @property
    def name(self):
        return self.workload + self.contestant.removeprefix("feedline")


ROWS = [
    Row("records_fixed", "TFRecords of 11 integers", 14),
    Row("records_ragged", "TFRecords of 16 to 511 tokens", 7.5),
    Row("records_wide", "TFRecords of 40 scalars", 6.5),
    Row("records_gzip", "ragged, compressed", 5.5),
    Row("records_text", "a sentence and tags", 1),
    Row("records_jpeg", "100 kB images", 1),
    Row("flow_small", "12 kB binary files", 9),
    Row("flow_large", "3.6 MB binary files", 1.8),
    Row("audio", "WAV to padded log-mel", 6.5),
    Row("audio_fft400", "with an FFT size of 400", 1),
    Row("audio_resampled", "from 1 to 4 s of stereo at 44.1 kHz", 3.5),
    Row("audio_44k", "from 0.5 to 2 s of that", 1),
    Row("speech", "FLAC to Whisper's features", 5.5),
    Row("speech_augmented", "segments, with speed, noise and masks", 1),
    Row("photos", "JPEG to a random box of 224 x 224", 1.05),
    Row("photos", "the same from `cache()`", 5, contestant="feedline, cached pixels"),
    Row("video", "16 frames of H.264", 1),
    Row("tokens", "documents packed from `cache(dir)`", 20),
    Row("series", "shuffled windows of 128 steps", 25),
    Row("tar_small", "2 kB arrays in tar shards", 2),
    Row("huggingface", "padded tokens from Arrow files", 5),
    Row("frames", "xz pickles of DataFrames", 1, False),
    Row("request", "base64 clips, on one thread", 8, False),
    Row("trivial_step", "`lambda v: v + 1`", 10, False),
    Row("slow_step", "plain Python, on two processes", 1.7, False),
    Row("write_dicts", "TFRecords from dicts", 5, False),
    Row("write_arrays", "TFRecords from arrays", 30, False),
]
WORKLOADS = list(dict.fromkeys(row.workload for row in ROWS))

MOST_GIL_SHARE, TWO_OVER_ONE = 0.05, 1.85
TO_TF, MEAN_TO_TF, AS_A_GRAPH = 1, 2.2, 0.75
