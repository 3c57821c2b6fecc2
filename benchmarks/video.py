"""H.264 files, to batches of 4 clips: the middle 16 frames at a stride of 4, as RGB."""

import numpy as np

from benchmarks.contestants import Loader, contestant, feedline_loader, files, groups, in_threads

FRAMES, STRIDE, BATCH = 16, 4, 4


@contestant("feedline", "video")
def _(folder):
    import feedline as fl
    import feedline.augment  # A release without it has no Video either, and is left out.

    batches = fl.from_files(folder / "*.mp4").map(fl.Video(FRAMES, STRIDE), "path", into="clip").select("clip")
    return feedline_loader(batches.batch(BATCH), lambda batch: len(batch["clip"]))


@contestant("threads + PyAV", "video")
def _(folder):
    import av

    def load(path):
        """It seeks, converts only the frames that it keeps, and keeps its converter."""
        with av.open(path) as container:
            track, converter, clip = container.streams.video[0], av.video.reformatter.VideoReformatter(), []
            track.codec_context.thread_count = 1
            step = int(1 / (track.average_rate * track.time_base))
            first = track.start_time + (track.frames - (FRAMES - 1) * STRIDE - 1) // 2 * step
            container.seek(first, stream=track)
            for frame in container.decode(track):
                if frame.pts == first + len(clip) * STRIDE * step:
                    clip.append(converter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                    if len(clip) == FRAMES:
                        return clip

    return Loader(in_threads(lambda some: np.array(list(map(load, some))), groups(files(folder), BATCH)))
