"""Draws latency against load as SVG, in colours that show on light and dark pages."""

import math
from dataclasses import dataclass

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 120, 560, 48, 280
GREY, BLUE, ORANGE = "#7a828c", "#2f81f7", "#d1620f"


@dataclass(frozen=True)
class Point:
    clients: int
    per_second: float
    median_ms: float
    p99_ms: float


def label(x: float, y: float, text: object, anchor: str = "middle", colour: str = GREY) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def plot(title: str, points: list[Point]) -> str:
    """Points are evenly spaced, and time is on a log scale."""
    low = math.floor(math.log10(min(it.median_ms for it in points)))
    high = math.floor(math.log10(max(it.p99_ms for it in points))) + 1
    xs = [LEFT + (RIGHT - LEFT) * at / (len(points) - 1) for at in range(len(points))]

    def height(milliseconds: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(milliseconds) - low) / (high - low)

    parts = [f"<title>{title}</title>", f'<g font-size="15">{label(WIDTH / 2, 22, title)}</g>']
    for tick in (step * 10.0**power for power in range(low, high + 1) for step in (1, 3)):
        if tick <= 10.0**high:
            y = height(tick)
            parts.append(f'<path d="M{LEFT - 12} {y:.0f}H{RIGHT}" stroke="{GREY}" opacity=".3"/>')
            parts.append(label(LEFT - 24, y + 4, f"{tick:,g} ms", "end"))
    for y, name, values in (
        (BOTTOM + 26, "clients", [it.clients for it in points]),
        (BOTTOM + 46, "results/s", [round(it.per_second) for it in points]),
    ):
        parts.append(label(LEFT - 24, y, name, "end"))
        parts += [label(x, y, f"{value:,}") for x, value in zip(xs, values, strict=True)]
    # The names are nudged apart, as the lines may end close together.
    for name, colour, nudge, times in (
        ("p99", ORANGE, -2, [it.p99_ms for it in points]),
        ("median", BLUE, 11, [it.median_ms for it in points]),
    ):
        places = list(zip(xs, map(height, times), strict=True))
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in places]
        parts.append(label(RIGHT + 10, places[-1][1] + nudge, name, "start", colour))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" role="img" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
