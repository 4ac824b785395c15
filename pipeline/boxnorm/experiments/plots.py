"""A study's plots, drawn from its tracked runs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boxnorm.experiments.results import ModelResult, Study
from boxnorm.tracking.runs import PORTRAIT
from boxnorm.tracking.tracker import Tracker

History = Callable[[str], dict[int, float]]  # a run's metric, by step
Draw = Callable[[Axes, History, dict[str, Any]], None]

MAX_CURVES = 10
MARKERS = "os^Dv<>pPX"


def against(setting: str) -> Draw:
    def draw(axes: Axes, history: History, style: dict[str, Any]) -> None:
        values, ndcg = history(f"trial/{setting}"), history("trial/ndcg")
        errors, steps = ndcg or history("trial/rmse"), list(values)
        if steps:
            best = (max if ndcg else min)(steps, key=errors.__getitem__)
            axes.set(ylabel=f"validation {'NDCG' if ndcg else 'RMSE'}")
            axes.plot(
                [values[n] for n in steps], [errors[n] for n in steps], ls="", alpha=0.55, **style
            )
            axes.plot(
                values[best], errors[best], "*", ms=13, color=style["color"], mec="black", mew=0.6
            )
        axes.set(xscale="log", xlabel=setting)
        if setting == "k":
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")

    return draw


def by_step(metric: str, xlabel: str, ylabel: str) -> Draw:
    def draw(axes: Axes, history: History, style: dict[str, Any]) -> None:
        values = {step: value for step, value in history(metric).items() if value > 0}
        if values:
            axes.plot(list(values), list(values.values()), lw=1.2, **style)
        axes.set(yscale="log", xlabel=xlabel, ylabel=ylabel)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    return draw


PLOTS = {
    "validation_lam": ("Validation against lam", against("lam")),
    "validation_k": ("Validation against k", against("k")),
    "spectrum": ("Spectrum", by_step("singular_value", "component", "singular value")),
    "convergence": ("Convergence", by_step("gap", "round", "relative gap")),
}
STUDY_PLOTS = {
    "part_worths": ("Part-worths", "in each feature's own units"),
    "importances": ("Importances", "share of the range of utility"),
}


def draw_plots(tracker: Tracker, study: Study) -> dict[str, bytes]:
    """PNG images by heading, which are also logged to the study's run.

    A sweep's plots show each model's first split. Of single fits they show the latest.
    """
    lines = study.lines[: MAX_CURVES if study.is_sweep else 1]
    figures = {name: curves(tracker, lines, *plot) for name, plot in PLOTS.items()}
    best = study.best_of(lines)
    if portrait := tracker.artifact(str(best.run_id), PORTRAIT):
        figures["coefficients"] = heat_map(
            best.model, portrait["features"], portrait["coefficients"]
        )
        for name in (name for name in STUDY_PLOTS if name in portrait):
            figures[name] = spread_plot(best.model, portrait[name], *STUDY_PLOTS[name])
    images = {}
    with TemporaryDirectory() as folder, tracker.errors():
        for name, figure in figures.items():
            if figure:
                figure.savefig(file := Path(folder, f"{name}.png"), dpi=150)
                images[figure.axes[0].get_title("left")] = file.read_bytes()
        tracker.client.log_artifacts(study.run_id or best.run_id, folder, "plots")
    return images


def titled(heading: str) -> tuple[Figure, Axes]:
    """Labels are the user's text, and none is read as a formula."""
    figure = Figure(figsize=(5.4, 3.7), layout="constrained")
    axes = figure.subplots()
    axes.set_title(heading, loc="left", fontsize=11, parse_math=False)
    return figure, axes


def curves(tracker: Tracker, lines: list[ModelResult], heading: str, draw: Draw) -> Figure | None:
    figure, axes = titled(heading)
    for n, line in enumerate(lines):
        style = {"color": f"C{n}", "marker": MARKERS[n], "ms": 4, "label": f" {line.model}"}
        draw(axes, partial(tracker.history, str(line.run_id)), style)
    if not axes.lines:
        return None
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    for text in figure.legend(loc="outside right center", frameon=False, fontsize=8).get_texts():
        text.set_parse_math(False)
    return figure


def heat_map(model: str, features: list[str], coefficients: list[list[float]]) -> Figure:
    figure, axes = titled(f"Coefficients of {model}")
    matrix = np.array(coefficients).T
    reach = np.quantile(np.abs(matrix), 0.9) or np.abs(matrix).max() or 1.0
    image = axes.imshow(
        matrix, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest"
    )
    named = range(0, len(features), -(-len(features) // 30))
    axes.set_yticks(named, [features[n][:24] for n in named], fontsize=6, parse_math=False)
    axes.set(xlabel="tasks, in the order of their first component", xticks=[])
    figure.colorbar(image, extend="both", label="as penalised (standardised by default)")
    return figure


def spread_plot(model: str, quantiles: dict[str, list[float]], heading: str, unit: str) -> Figure:
    """`quantiles` has the tasks' lowest decile, three quartiles and highest decile, by name."""
    figure, axes = titled(f"{heading} of {model}")
    low, first, median, third, high = np.array(list(quantiles.values())).T
    places, crowding = np.arange(len(quantiles)), max(len(quantiles) / 20, 1)
    axes.axvline(0, color="black", lw=0.6)
    axes.hlines(places, low, high, lw=1)
    axes.hlines(places, first, third, lw=5 / crowding)
    axes.plot(median, places, "o", ms=5 / crowding, color="white", mec="black", mew=0.8)
    labels = [name[:24] for name in quantiles]
    axes.set_yticks(places, labels, fontsize=8 / crowding**0.7, parse_math=False)
    axes.set_xlabel(f"{unit}\nthe tasks' median, middle half and middle 80%", fontsize=9)
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
