"""How much of each batch is padding. Give it a folder of WAV files, such as the Free Spoken Digit Dataset."""

import sys

import feedline as fl


def main(folder):
    clips = fl.from_files(f"{folder}/**/*.wav").map(fl.Audio(), "path", into="wave").select("wave").cache().shuffle(0)
    ways = {
        "batch(32, pad=0)": clips.batch(32, pad=0),
        "bucket('wave', 32)": clips.bucket("wave", 32),
        "bucket('wave', budget=128_000)": clips.bucket("wave", budget=128_000),
    }
    print(f"{len(clips):,} clips")
    for name, batches in ways.items():
        real, padded = map(sum, zip(*((b["wave_length"].sum(), b["wave"].size) for b in batches), strict=True))
        print(f"  {name:34}{len(batches):4} batches, {1 - real / padded:.1%} padding")


if __name__ == "__main__":
    main(*sys.argv[1:])
