"""Writes a .tflite file of built-in ops that has the steps in it, and is held to the training path."""

from __future__ import annotations

from collections.abc import Mapping

from feedline.exporting.plan import ServingPlan
from feedline.exporting.saved_model import Served


def write_lite(served: Served, plans: Mapping[str, ServingPlan], path: str) -> None:
    raise NotImplementedError
