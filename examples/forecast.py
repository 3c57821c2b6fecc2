"""Trains a weather forecast, and serves it in degrees: python examples/forecast.py [CSV]

CSV is a file or a glob, with the columns date, temp_max, temp_min, precipitation and wind. Without it, the example
takes NOAA's four years of Seattle from the package vega_datasets.
"""

import argparse
import tempfile

import keras
import numpy as np

import feedline as fl

FEATURES = ["temp_max", "temp_min", "precipitation", "wind"]
DAYS, AHEAD = 28, 7


def windows(days):
    return days.group(order="date").window(size=DAYS, ahead=AHEAD)


def train_and_export(path, epochs, folder):
    """Returns the days of the last year, which the model has not seen."""
    days = fl.from_csv(path).map(fl.Stack(), *FEATURES, into="x")
    parts = days.split([("train", 0.75), ("valid", 0.25)], order="date")
    scale = fl.Normalize.fit(parts["train"], "x")
    train = parts["train"].map(scale, "x").pipe(windows).shuffle(seed=0).batch(32)

    model = small_network()
    model.fit(train.to_keras("x", "x_ahead"), epochs=epochs, verbose=0)
    fl.export(model, folder, train, x="x", inputs={"x": "x"}, outputs={"forecast": scale.inverse()})
    return parts["valid"]


def small_network():
    keras.utils.set_random_seed(0)
    layers, width = keras.layers, len(FEATURES)
    steps = [layers.Flatten(), layers.Dropout(0.2), layers.Dense(AHEAD * width, kernel_initializer="zeros")]
    model = keras.Sequential([layers.Input([DAYS, width]), *steps, layers.Reshape([AHEAD, width])])
    model.compile("adam", "mae")
    return model


def try_served(folder, days):
    """A request carries the days as the CSV has them, and the answer is in the same units."""
    raw = windows(days).select("x", "x_ahead", "date_ahead").batch(10_000)[0]
    answer = fl.Predictor(folder).predict(fl.encode_request({"x": raw["x"]}))
    forecast, actual = np.array(answer["predictions"])[..., 0], raw["x_ahead"][..., 0]
    error, unchanged = np.abs(forecast - actual).mean(), np.abs(raw["x"][:, -1:, 0] - actual).mean()
    print(
        f"Over {len(actual)} weeks, the daily high is off by {error:.2f} degrees; {unchanged:.2f} if it stays as it is."
    )
    for day, ours, theirs in zip(raw["date_ahead"][-1], forecast[-1], actual[-1], strict=True):
        print(f"{day.astype('datetime64[D]')}  forecast {ours:5.1f}  measured {theirs:5.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--export", help="a folder for the model, which `feedline serve` then takes")
    options = parser.parse_args()
    if options.csv is None:
        from vega_datasets import local_data

        options.csv = local_data.seattle_weather.filepath
    with tempfile.TemporaryDirectory() as scratch:
        served = options.export or scratch
        try_served(served, train_and_export(options.csv, options.epochs, served))
