"""The confusion plot."""

import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.report.content import shortened, visible

_MAX_CLASSES = 100
_LABEL_CHARACTERS = 40
_STYLE = {
    # Labels are arbitrary text: $ must not start a formula, and the browser picks the font.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "corpusmill",
}


def draw_confusions(confusions: Counter[tuple[str, str]], path: Path) -> None:
    """`confusions` counts (gold, predicted) pairs. A cell's shade is its fraction of its row."""
    from matplotlib import style
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    totals: Counter[str] = Counter()
    errors = Counter({name: 0 for pair in sorted(confusions) for name in pair})
    for (gold, predicted), count in confusions.items():
        totals[gold] += count
        if gold != predicted:
            errors.update({gold: count, predicted: count})
    names = sorted(name for name, _ in errors.most_common(_MAX_CLASSES))
    counts = np.array([[confusions[gold, predicted] for predicted in names] for gold in names])
    fractions = counts / np.array([[totals[name] or 1] for name in names])
    labels = [shortened(visible(name), _LABEL_CHARACTERS) for name in names]
    cell_inches = float(np.clip(6 / len(names), 0.14, 1.2))
    font_size = float(np.clip(40 * cell_inches, 7, 11))
    digits = max(2, len(str(counts.max())))
    title = "Test inputs by true and predicted class"
    if len(names) < len(errors):
        title += f": the {len(names)} most confused of {len(errors):,} classes"

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(cell_inches * len(names),) * 2)
        axes = figure.add_axes((0, 0, 1, 1))
        # The square-root scale keeps rare mistakes visible.
        axes.imshow(fractions, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none")
        for row, column in zip(*np.nonzero(counts), strict=True):
            axes.text(
                column,
                row,
                str(counts[row, column]),
                color="white" if fractions[row, column] > 0.35 else "black",
                fontsize=min(font_size, 95 * cell_inches / digits),
                ha="center",
                va="center_baseline",
            )
        ticks, edges = np.arange(len(names)), np.arange(1, len(names)) - 0.5
        fits = max(map(len, labels)) * font_size < 100 * cell_inches
        upright: Any = {"rotation": 90, "ha": "right", "va": "center", "rotation_mode": "anchor"}
        axes.set_xticks(ticks, labels, fontsize=font_size, **({} if fits else upright))
        axes.set_yticks(ticks, labels, fontsize=font_size)
        for lines in (axes.hlines, axes.vlines):
            lines(edges, -0.5, len(names) - 0.5, color="#d3d8e2", linewidth=0.4)
        axes.set(xlabel="Predicted", ylabel="True", title=title)
        figure.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})
