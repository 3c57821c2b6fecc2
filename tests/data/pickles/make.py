"""Writes the pickles in this folder. Run it once under each pandas release to be covered, on Python 3.6 or later."""

import datetime
import lzma
import pickle
import warnings

import numpy as np
import pandas as pd


def frames():
    """What the installed pandas can make of them; the tests compare with today's result of this function."""
    days = pd.date_range("2020-01-01", periods=3)
    makers = {
        "plain": lambda: pd.DataFrame(
            [[0.5, 1, True, "x", 2.0], [1.5, 2, False, "é", np.nan], [2.5, 3, True, "z", 4.0]], columns=list("fibtg")
        ),
        "series": lambda: pd.Series(np.arange(3, dtype="float32"), index=[7, 8, 9], name="s"),
        "matrix": lambda: pd.DataFrame(np.arange(6).reshape(3, 2).astype(">i2").astype("int16"), index=days),
        "categories": lambda: pd.DataFrame({"c": pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True)}),
        "times": lambda: pd.DataFrame({"t": days, "u": days - days[0]}, index=days - days[0]),
        "zones": lambda: pd.DataFrame({"t": days.tz_localize("Europe/Paris")}, index=days.tz_localize("UTC")),
        "levels": lambda: pd.DataFrame(
            np.ones((2, 2)), pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["x", "y"]), ["p", "q"]
        ),
        "cells": lambda: pd.DataFrame({"o": [[1, 2], datetime.date(2020, 1, 2), np.float32(3), days[0], pd.NaT]}),
        "nullable": lambda: pd.DataFrame({"i": pd.array([1, None], "Int32"), "s": pd.array(["a", None], "string")}),
        "periods": lambda: pd.DataFrame({"v": [1, 2]}, pd.period_range("2020-01", periods=2, freq="M")),
        "intervals": lambda: pd.DataFrame({"v": pd.cut([1, 5], [0, 2, 6])}),
    }
    made = {}
    for name, make in makers.items():
        try:
            made[name] = make()
        except (AttributeError, TypeError) as error:
            warnings.warn(f"This pandas cannot make {name}: {error}", stacklevel=1)
    return made


if __name__ == "__main__":
    protocols = (2, pickle.HIGHEST_PROTOCOL)
    pickles = {
        f"{name}-{number}": pickle.dumps(frame, number) for name, frame in frames().items() for number in protocols
    }
    with lzma.open(f"pandas-{pd.__version__}.xz", "wb") as file:
        pickle.dump(pickles, file, 3)
