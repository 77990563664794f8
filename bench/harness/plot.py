"""Lines on logarithmic axes, as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from .report import size_name

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"]  # Told apart with any kind of colour vision.
WIDTH, HEIGHT = 480, 340
LEFT, RIGHT, TOP, BOTTOM = 64, 460, 56, 296


@dataclass(frozen=True)
class Panel:
    title: str
    sizes: Sequence[int]
    lines: Mapping[str, Sequence[float]]
    limit: str  # The line that is drawn grey and dashed.


def text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {style}>{escape(words)}</text>'


def draw_panel(panel: Panel) -> list[str]:
    values = [value for line in panel.lines.values() for value in line]
    low = math.floor(math.log10(min(values)))
    high = max(low + 1, math.ceil(math.log10(max(values))))

    def x_of(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log2(size / panel.sizes[0]) / max(1, len(panel.sizes) - 1)

    def y_of(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low)

    parts = [
        text(LEFT, 22, panel.title, "start", 'font-weight="bold" font-size="14"'),
        text((LEFT + RIGHT) / 2, BOTTOM + 36, "size in bytes"),
    ]
    for value in (10.0**power for power in range(low, high + 1)):
        parts += [
            f'<path d="M{LEFT} {y_of(value):.1f}H{RIGHT}" stroke="#ddd"/>',
            text(LEFT - 6, y_of(value) + 4, f"{value:g}", "end"),
        ]
    for size in panel.sizes[:: 2 if len(panel.sizes) > 12 else 1]:
        parts += [
            f'<path d="M{x_of(size):.1f} {TOP}V{BOTTOM}" stroke="#eee"/>',
            text(x_of(size), BOTTOM + 16, size_name(size), style='font-size="10"'),
        ]
    for index, (name, line) in enumerate(panel.lines.items()):
        pen = (
            'stroke="#666" stroke-dasharray="5 3"'
            if name == panel.limit
            else f'stroke="{COLOURS[index % len(COLOURS)]}"'
        )
        points = " ".join(f"{x_of(size):.1f},{y_of(value):.1f}" for size, value in zip(panel.sizes, line))
        key = LEFT + index * 100
        parts += [
            f'<polyline points="{points}" fill="none" stroke-width="2" {pen}/>',
            f'<path d="M{key} 40h18" stroke-width="2" {pen}/>',
            text(key + 22, 44, name, "start"),
        ]
    return parts


def draw(rows: Sequence[Sequence[Panel]]) -> str:
    width, height = WIDTH * max(map(len, rows)), HEIGHT * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for row, panels in enumerate(rows):
        for column, panel in enumerate(panels):
            parts += [f'<g transform="translate({column * WIDTH} {row * HEIGHT})">', *draw_panel(panel), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
