"""Draw the box norm's unit balls, and their duals, for docs/norms.md.

python -m jobs.pages.unit_balls
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from boxnorm import Box

angles = np.linspace(0, 2 * np.pi, 721)
circle = np.column_stack([np.cos(angles), np.sin(angles)])
figure = Figure(figsize=(7.5, 5), layout="constrained")
for column, a in zip(
    figure.subplots(2, 3, sharex=True, sharey=True).T, (0.01, 0.25, 0.5), strict=True
):
    box = Box(k=1, a=a)
    for axes, name, measure in zip(column, ("norm", "dual"), (box.norm, box.dual), strict=True):
        edge = circle / np.array([measure(point) for point in circle])[:, None]
        colour = "C0" if name == "norm" else "C1"
        axes.fill(*edge.T, facecolor=(colour, 0.25), edgecolor=colour)
        axes.set(aspect="equal", xticks=[-1, 0, 1], yticks=[-1, 0, 1], title=f"{name}, a = {a}")
figure.savefig(Path(__file__).parents[2] / "docs" / "unit-balls.png", dpi=100)
