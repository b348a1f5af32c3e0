"""Draw a failing output's errors as a PNG."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kernelgold.checking.deciding.axes import Axes
from kernelgold.checking.diagnosing.error_map import ErrorMap
from kernelgold.numerics.formats import Array

_WIDTH, _HEIGHT, _LEFT, _TOP, _BAR = 480, 320, 64, 44, 14
# By the decimal logarithm of an error over its limit: blue within the limit, yellow to red beyond it.
_STOPS = np.array([-1.5, 0, 1e-9, 1, 2])
_COLOURS = np.array([(247, 250, 253), (49, 110, 180), (255, 205, 60), (225, 70, 30), (120, 0, 30)])


def _colours(ratio: Array) -> Image.Image:
    level = np.log10(np.clip(ratio, 1e-3, 1e3))
    channels = [np.interp(level, _STOPS, channel) for channel in _COLOURS.T]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))


def draw_heat_map(path: Path, error_map: ErrorMap, title: str, axes: Axes) -> None:
    image = Image.new("RGB", (_LEFT + _WIDTH + 110, _TOP + _HEIGHT + 28), "white")
    image.paste(_colours(error_map.heat).resize((_WIDTH, _HEIGHT), Image.Resampling.NEAREST), (_LEFT, _TOP))
    right, bottom = _LEFT + _WIDTH, _TOP + _HEIGHT
    levels = np.linspace(_STOPS[-1], _STOPS[0], _HEIGHT)
    image.paste(_colours(np.tile(10 ** levels[:, None], _BAR)), (right + 12, _TOP))
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(12)
    pen.rectangle((_LEFT - 1, _TOP - 1, right, bottom), outline="grey")

    def label(x: float, y: float, text: object, anchor: str) -> None:
        pen.text((x, y), str(text), "black", font, anchor)

    label(
        _LEFT,
        6,
        f"{title}: the largest error in each cell of {error_map.cell[0]} x {error_map.cell[1]}",
        "la",
    )
    label(_LEFT - 1, _TOP - 6, " x ".join(axes.names), "ms" if axes.is_matrix else "ls")
    label(_LEFT - 6, _TOP, 0, "ra")
    label(_LEFT - 6, bottom, len(error_map.wrong_by_row) - 1, "rd")
    label(_LEFT, bottom + 6, 0, "la")
    label(_LEFT + _WIDTH / 2, bottom + 6, axes.column, "ma")
    label(right, bottom + 6, len(error_map.wrong_by_column) - 1, "ra")
    for level, text in ((2, "100 x limit"), (1, "10 x limit"), (0, "the limit"), (-1, "limit / 10")):
        label(right + 18 + _BAR, _TOP + np.abs(levels - level).argmin(), text, "lm")
    image.save(path, "PNG")
