"""Draw a failing output's errors as a PNG.

A private chunk of the file holds each cell's place and error, which the page shows under the pointer.
"""

import json
import math
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from kernelgold.checking.deciding.axes import Axes
from kernelgold.checking.diagnosing.error_map import ErrorMap
from kernelgold.numerics.formats import Array

CELLS_CHUNK = b"ceLs"
_WIDTH, _HEIGHT, _LEFT, _TOP, _BAR = 480, 320, 84, 44, 14
_MOST_TICKS = 9
# By the decimal logarithm of an error over its limit: blue within the limit, yellow to red beyond it.
_STOPS = np.array([-1.5, 0, 1e-9, 1, 2])
_COLOURS = np.array([(247, 250, 253), (49, 110, 180), (255, 205, 60), (225, 70, 30), (120, 0, 30)])


def _colours(ratio: Array) -> Image.Image:
    """In few shades, since noise in many makes a large file."""
    level = np.log10(np.clip(ratio, 1e-3, 1e3))
    channels = [np.interp(np.ceil(8 * level) / 8, _STOPS, channel) for channel in _COLOURS.T]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))


def ticks(lengths: Sequence[int], count: int) -> dict[int, str]:
    """Round places among the first `count` of these merged axes, each with its index along every axis."""
    steps = (
        size * math.prod(lengths[axis + 1 :])
        for axis, length in enumerate(lengths)
        for size in (factor * 10**power for power in range(12) for factor in (1, 2, 5))
        if axis == 0 or length % size == 0
    )
    step = min(step for step in steps if step * _MOST_TICKS >= count)
    return {at: ", ".join(map(str, np.unravel_index(at, lengths))) for at in range(0, count, step)}


def _cells(error_map: ErrorMap, axes: Axes) -> bytes:
    """An error that has no figure, such as a NaN, is null."""

    def names(name: Callable[[int, int], str], count: int, size: int) -> list[str]:
        return [name(first, min(first + size, count) - 1) for first in range(0, count, size)]

    def figure(ratio: float) -> float | None:
        if ratio <= 1:
            return round(ratio, 1)
        return max(1.01, float(f"{ratio:.3g}")) if ratio < 1e300 else None

    cells = {
        "format": 1,
        "box": (_LEFT, _TOP, _WIDTH, _HEIGHT),
        "rows": names(axes.rows, len(error_map.wrong_by_row), error_map.cell[0]),
        "columns": names(axes.columns, len(error_map.wrong_by_column), error_map.cell[1]),
        "errors": list(map(figure, error_map.heat.ravel().tolist())),
    }
    return zlib.compress(json.dumps(cells, separators=(",", ":")).encode())


def draw_heat_map(path: Path, error_map: ErrorMap, title: str, axes: Axes) -> None:
    image = Image.new("RGB", (_LEFT + _WIDTH + 110, _TOP + _HEIGHT + 40), "white")
    image.paste(_colours(error_map.heat).resize((_WIDTH, _HEIGHT), Image.Resampling.NEAREST), (_LEFT, _TOP))
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    levels = np.linspace(_STOPS[-1], _STOPS[0], _HEIGHT)
    image.paste(_colours(np.tile(10 ** levels[:, None], _BAR)), (right + 12, _TOP))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    pen.rectangle((_LEFT - 1, _TOP - 1, right, bottom), outline="grey")

    def label(x: float, y: float, text: object, anchor: str) -> None:
        pen.text((x, y), str(text), "black", font, anchor)

    (height, width), rows, columns = (
        error_map.cell,
        len(error_map.wrong_by_row),
        len(error_map.wrong_by_column),
    )
    label(_LEFT, 6, f"{title}: the largest error in each cell of {height} x {width}", "la")
    label(8, _TOP - 8, ", ".join(axes.names), "ls")
    label(_LEFT + _WIDTH / 2, bottom + 22, axes.column, "ma")
    for row, text in ticks([rows] if axes.is_matrix else axes.lengths, rows).items():
        y = _TOP + _HEIGHT * (row + 0.5) / (height * error_map.heat.shape[0])
        pen.line((_LEFT - 5, y, _LEFT - 1, y), "black")
        label(_LEFT - 8, y, text, "rm")
    for column, text in ticks([columns], columns).items():
        x = _LEFT + _WIDTH * (column + 0.5) / (width * error_map.heat.shape[1])
        pen.line((x, bottom, x, bottom + 4), "black")
        label(x, bottom + 6, text, "ma")
    for level, text in ((2, "100 x limit"), (1, "10 x limit"), (0, "the limit"), (-1, "limit / 10")):
        label(right + 18 + _BAR, _TOP + np.abs(levels - level).argmin(), text, "lm")
    chunks = PngImagePlugin.PngInfo()
    chunks.add(CELLS_CHUNK, _cells(error_map, axes))
    image.save(path, "PNG", pnginfo=chunks)
