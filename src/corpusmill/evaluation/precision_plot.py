"""The layout of the evaluation page's plot of precision against coverage."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

WIDTH, HEIGHT = 480, 220
"""The size of the area inside the axes."""
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2)
_MAX_STEPS = 6
# Among the first few answers one mistake moves the curve far, which should not set the scale.
_LEAST_COVERAGE_FOR_SCALE = 0.1


class Curve(NamedTuple):
    name: str
    rows: int
    points: str
    """As an SVG polyline takes them."""
    chosen: tuple[float, float] | None
    """The coverage and the precision at the model's threshold."""


class PrecisionPlot:
    """`found` is what `Objective.precision_curves` returned."""

    width, height = WIDTH, HEIGHT
    x_ticks = (0, 0.2, 0.4, 0.6, 0.8, 1)

    def __init__(self, found: Mapping[str, Any]) -> None:
        self.abstention = found["abstention"]
        shown = [self.abstention["precision"]] if self.abstention else []
        for curve in found["curves"]:
            shown += [y for x, y in curve["points"] if x >= _LEAST_COVERAGE_FOR_SCALE]
            shown += curve["chosen"][1:] if curve["chosen"] else []
        span = 1 - min(shown)
        step = next(step for step in _STEPS if span <= step * _MAX_STEPS)
        steps = min(math.floor(span / step) + 1, round(1 / step))
        self.y_ticks = [1 - step * number for number in range(steps + 1)]
        self.curves = [
            Curve(
                curve["name"],
                curve["rows"],
                " ".join(f"{self.x(x)},{self.y(y)}" for x, y in curve["points"]),
                curve["chosen"] and tuple(curve["chosen"]),
            )
            for curve in found["curves"]
        ]

    def x(self, coverage: float) -> float:
        return round(WIDTH * coverage, 1)

    def y(self, precision: float) -> float:
        lowest = self.y_ticks[-1]
        return round(HEIGHT * (1 - max(precision, lowest)) / (1 - lowest), 1)
