"""Puts the figure of some records into a notebook or a window. Importing this imports Matplotlib."""

from __future__ import annotations

import base64
import html
import io
import sys
from typing import Any

import matplotlib
import numpy as np
import soundfile
from matplotlib.figure import Figure

from feedline.core.dtypes import Array
from feedline.core.errors import printable
from feedline.plots.panels import draw_rows, drawing, encoded
from feedline.plots.records import Sheet

_PANEL_INCHES = 3.0, 3.1


class RecordsFigure(Figure):  # type: ignore[misc]
    """In a notebook it shows itself once, with a player for each sound."""

    _sounds: list[tuple[str, Array, int]]
    _is_shown = False

    def _repr_html_(self) -> str:
        players = "".join(_player(*sound) for sound in self._sounds)
        return f'<img src="{_data_uri("image/png", encoded(self, "png"))}" alt="Records">{players}'

    def _ipython_display_(self) -> None:
        """`show` has called this by the time that the cell's result is displayed."""
        if not self._is_shown:
            self._is_shown = True
            sys.modules["IPython.display"].display(
                {"text/html": self._repr_html_(), "text/plain": repr(self)}, raw=True
            )


def show(sheet: Sheet) -> Any:
    from matplotlib import pyplot

    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    is_in_notebook = hasattr(shell, "kernel")
    with drawing():
        figure = RecordsFigure() if is_in_notebook else pyplot.figure(FigureClass=RecordsFigure)
        draw_rows(figure, sheet.rows, _PANEL_INCHES)._sounds = sheet.sounds
    if is_in_notebook:
        figure._ipython_display_()
        return figure
    if figure.canvas.required_interactive_framework:
        pyplot.show()
    if not (figure.canvas.required_interactive_framework and matplotlib.is_interactive()):
        pyplot.close(figure)
    return figure


def _player(title: str, wave: Array, rate: int) -> str:
    wave = np.nan_to_num(wave.astype(np.float64))
    soundfile.write(file := io.BytesIO(), wave / max(np.abs(wave).max(initial=0), 1), rate, "PCM_16", format="WAV")
    source = _data_uri("audio/wav", file.getvalue())
    return f'<div>{html.escape(printable(title))}<br><audio controls src="{source}"></audio></div>'


def _data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
