"""A run's metrics as line charts, laid out in SVG coordinates."""

import math
from dataclasses import dataclass

import numpy as np

from ..training.checkpoints import Metrics

WIDTH, HEIGHT = 320, 170
LEFT, RIGHT, TOP, BOTTOM = 46, 302, 8, 148
_MOST_POINTS = 200

# Each chart's title and format, then its lines as metric and legend.
_MEASURED = (
    ("Validation accuracy", "%", {"accuracy": "classifier", "knn": "kNN", "untrained_knn": "untrained kNN"}),
    ("Effective rank of the features", "g", {"rank": "trained", "untrained_rank": "untrained"}),
    ("Corner error, in pixels", "g", {"corner_error": "decoded", "corner_error_of_guessing": "guessing"}),
)


@dataclass(frozen=True)
class Line:
    name: str
    points: list[tuple[float, float]]
    last: str
    is_baseline: bool


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def charts(rows: list[Metrics], gauges: dict[str, str]) -> list[Chart]:
    measured = [*_MEASURED, *((title, "%", {term: "share"}) for term, title in gauges.items())]
    known = {"step", "rate", "validation_images"}.union(*(lines for _, _, lines in measured))
    losses = {key: key.replace("_", " ") for row in rows[:1] for key in row if key not in known}
    wanted = [*measured, ("Loss", "g", losses), ("Learning rate", "g", {"rate": "rate"})]
    return [chart for title, kind, lines in wanted if (chart := _chart(title, kind, lines, rows))]


def ticks(low: float, high: float, count: int = 4) -> list[float]:
    """Round values that span `low` to `high` in about `count` intervals."""
    if high - low <= 1e-9 * abs(high):
        margin = abs(high) / 10 or 1.0
        low, high = low - margin, high + margin
    rough = (high - low) / count
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough * 0.75)
    return [index * step for index in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _chart(title: str, kind: str, names: dict[str, str], rows: list[Metrics]) -> Chart | None:
    series = {key: _thin([(row["step"], row[key]) for row in rows if key in row]) for key in names}
    series = {key: values for key, values in series.items() if len(values)}
    if not series:
        return None
    values = np.concatenate([points[:, 1] for points in series.values()])
    levels, steps = ticks(values.min(), values.max()), rows[-1]["step"]

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / steps, 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    def text(value: float) -> str:
        return f"{100 * value:.3g}%" if kind == "%" else f"{value:.3g}"

    lines = [
        Line(
            names[key],
            [(x(s), y(v)) for s, v in points],
            text(points[-1, 1]),
            key.startswith("untrained") or key.endswith("guessing"),
        )
        for key, points in series.items()
    ]
    marks = [step for step in ticks(0, steps) if step <= steps and step == int(step)]
    return Chart(title, lines, [(x(s), f"{s:,.0f}") for s in marks], [(y(v), text(v)) for v in levels])


def _thin(points: list[tuple[float, float]]) -> np.ndarray:
    """Averages neighbours, so that the page stays small however long the run was."""
    array = np.array(points, dtype=np.float64)
    if len(array) <= _MOST_POINTS:
        return array
    return np.stack([part.mean(0) for part in np.array_split(array, _MOST_POINTS)])
