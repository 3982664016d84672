"""Line plots as SVG, which needs no library to write and none to show."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from mirage_sdk.arrays import Array

_COLOURS = "#0072b2", "#d55e00", "#777777", "#009e73", "#cc79a7", "#e69f00"
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 420, 14, 250


def line_plot(lines: Mapping[str, Sequence[tuple[float, float]]], x_name: str, y_name: str) -> str:
    """One named line for each list of (x, y) points. The y axis starts at zero."""
    points = np.array([point for line in lines.values() for point in line])
    x_ticks = _ticks(points[:, 0].min(), points[:, 0].max())
    y_ticks = _ticks(0, points[:, 1].max())

    def across(x: float) -> float:
        return round(float(np.interp(x, x_ticks[[0, -1]], (_LEFT, _RIGHT))), 1)

    def down(y: float) -> float:
        return round(float(np.interp(y, y_ticks[[0, -1]], (_BOTTOM, _TOP))), 1)

    parts = ['<rect width="620" height="300" fill="white"/>']
    for y in y_ticks:
        parts.append(f'<path d="M{_LEFT} {down(y)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(f"{y:g}", f'x="{_LEFT - 6}" y="{down(y) + 4}" text-anchor="end"'))
    parts += [_text(f"{x:g}", f'x="{across(x)}" y="268" text-anchor="middle"') for x in x_ticks]
    parts.append(_text(x_name, 'x="238" y="290" text-anchor="middle"'))
    parts.append(_text(y_name, 'transform="translate(14 132) rotate(-90)" text-anchor="middle"'))
    for index, (name, line) in enumerate(lines.items()):
        colour = _COLOURS[index % len(_COLOURS)]
        path = " ".join(f"{across(x)},{down(y)}" for x, y in sorted(line))
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(_text(name, f'x="{_RIGHT + 12}" y="{_TOP + 12 + 20 * index}" fill="{colour}"'))
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" width="620" height="300" viewBox="0 0 620 300" '
        'font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _text(words: str, attributes: str) -> str:
    return f"<text {attributes}>{escape(words)}</text>"


def _ticks(low: float, high: float) -> Array:
    """Round values that enclose a range."""
    rough = max(high - low, 1e-3) / 6
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
    step = steps[steps >= rough][0]
    ticks: Array = np.arange(np.floor(low / step), np.floor(high / step) + 2) * step
    return ticks
