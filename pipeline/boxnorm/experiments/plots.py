"""A study's plots, drawn from its tracked runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boxnorm.experiments.axes import ROUNDING, Scale, are_outlying
from boxnorm.experiments.results import ModelResult, Study
from boxnorm.experiments.tables import error_name
from boxnorm.plurals import counted
from boxnorm.settings.recipe import RANKING
from boxnorm.tracking.runs import PORTRAIT
from boxnorm.tracking.tracker import Tracker

History = Callable[[str], dict[int, float]]  # a run's metric, by step

MAX_CURVES = 10
MARKERS = "osDP<>pXh8"
LONGEST_LABEL = 26
STUDY_PLOTS = {
    "part_worths": ("Part-worths", "in each feature's own units"),
    "importances": ("Importances", "share of the range of utility"),
}


@dataclass(frozen=True)
class Curve:
    """One model's run, and its number among those in the plots."""

    line: ModelResult
    history: History
    number: int

    @property
    def style(self) -> dict[str, Any]:
        return {"color": f"C{self.number}", "marker": MARKERS[self.number], "ms": 4}

    @property
    def label(self) -> str:
        return f" {shortened(self.line.model)}"  # a legend drops one that starts with "_"


@dataclass(frozen=True)
class Plot:
    figure: Figure
    caption: str

    @property
    def heading(self) -> str:
        return self.figure.get_suptitle()


def draw_plots(tracker: Tracker, study: Study) -> list[tuple[Plot, bytes]]:
    """Each plot with its PNG image, which is also logged to the study's run.

    A sweep's plots show each model's first split. Of single fits they show the latest.
    """
    lines = study.lines[: MAX_CURVES if study.is_sweep else 1]
    curves = [
        Curve(line, cache(partial(tracker.history, str(line.run_id))), number)
        for number, line in enumerate(lines)
    ]
    best = study.best_of(lines)
    plots = {
        "test": comparison(study),
        **{f"validation_{name}": validation(curves, name) for name in ("lam", "k", "a")},
        "spectrum": spectrum(curves),
        "convergence": convergence(curves),
        "evidence": evidence(curves),
        **dict(portraits(best.model, tracker.artifact(str(best.run_id), PORTRAIT) or {})),
    }
    drawn = []
    with TemporaryDirectory() as folder, tracker.errors():
        for name, plot in plots.items():
            if plot:
                plot.figure.savefig(file := Path(folder, f"{name}.png"), dpi=150)
                drawn.append((plot, file.read_bytes()))
        tracker.client.log_artifacts(study.run_id or best.run_id, folder, "plots")
    return drawn


def shortened(label: str) -> str:
    """Both ends are kept, since names often differ only in their last word."""
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"


def titled(heading: str) -> tuple[Figure, Axes]:
    """Labels are the user's text, and none is read as a formula."""
    figure = Figure(figsize=(5.4, 3.7), layout="constrained")
    axes = figure.subplots()
    figure.suptitle(heading, x=0.02, ha="left", fontsize=11, parse_math=False)
    axes.tick_params(labelsize=9)
    return figure, axes


def add_legend(figure: Figure, axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    longest = max(map(len, axes.get_legend_handles_labels()[1]))
    legend = figure.legend(
        loc="outside lower center", ncols=min(65 // (longest + 5), 5), frameon=False, fontsize=8
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def comparison(study: Study) -> Plot | None:
    """A sweep's test figures, above those of its baselines."""
    lines = study.lines[:MAX_CURVES]
    colors = [f"C{number}" for number in range(len(lines))] + ["0.45"] * len(study.baselines)
    shown = [
        (line.model, line.error.mean, line.error.standard_error or 0.0, color)
        for line, color in zip([*lines, *study.baselines], colors, strict=True)
        if line.error and np.isfinite(line.error.mean)
    ]
    if not study.is_sweep or len(shown) < 2:
        return None
    figure, axes = titled(f"Test {error_name(study)}")
    scale = Scale.of([max(mean + sign * se, 0) for _, mean, se, _ in shown for sign in (-1, 1)])
    for place, (_, mean, se, color) in enumerate(shown):
        axes.plot(scale.places([max(mean - se, 0), mean + se]), [place, place], color=color)
        axes.plot(scale.places([mean]), [place], "o", ms=5, color=color)
    labels = [shortened(name) for name, *_ in shown]
    axes.set_yticks(range(len(shown)), labels, parse_math=False)
    scale.apply(axes.xaxis)
    better = "higher" if study.error in RANKING else "lower"
    axes.set(xlabel=f"{better} is better", ylim=(len(shown) - 0.5, -0.5))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    bars = " A bar is one standard error each way." if any(row[2] for row in shown) else ""
    grey = " Baselines are grey." if study.baselines else ""
    return Plot(figure, f"The figures of the table.{bars}{grey}")


def validation(curves: list[Curve], setting: str) -> Plot | None:
    """None if no trial has the setting."""
    if not (curves := [curve for curve in curves if curve.history(f"trial/{setting}")]):
        return None
    settings = [curve.history(f"trial/{setting}") for curve in curves]
    if curves[0].history("trial/ndcg"):
        metric, name, sign = "trial/ndcg", "NDCG", -1
    else:
        name = "RMSE" if curves[0].line.error_rate is None else "root Brier score"
        metric, sign = "trial/rmse", 1
    xs = [np.array(list(own.values())) for own in settings]
    ys = [
        np.array([c.history(metric)[n] for n in own])
        for c, own in zip(curves, settings, strict=True)
    ]
    outlying = are_outlying([sign * y for y in ys])
    all_x, all_y, is_out = map(np.concatenate, (xs, ys, outlying))
    if is_out.all():
        return None
    usual = all_x[~is_out]
    low, high = usual[usual > 0].min(initial=np.inf) / 100, 100 * (usual.max() or np.inf)
    is_near = (all_x <= high) & ((all_x >= low) | (all_x == 0) | (low == np.inf))
    across, up = Scale.of(all_x[is_near]), Scale.linear(all_y[~is_out])

    figure, axes = titled(f"Validation against {setting}")
    edge, arrow = (up.limits[1], "^") if sign > 0 else (up.limits[0], "v")
    for curve, x, y, out in zip(curves, xs, ys, outlying, strict=True):
        places, color = across.places(x), curve.style["color"]
        axes.plot(places[~out], y[~out], ls="", alpha=0.55, label=curve.label, **curve.style)
        beyond = np.clip(places[out], *across.limits)
        (marks,) = axes.plot(beyond, [edge] * len(beyond), arrow, ms=5, mfc="none", mec=color)
        marks.set(clip_on=False, in_layout=False)
        if not out.all():
            best = np.where(out, np.inf, sign * y).argmin()
            axes.plot(places[best], y[best], "*", ms=13, color=color, mec="black", mew=0.6)
    across.apply(axes.xaxis)
    up.apply(axes.yaxis)
    axes.set(xlabel=setting, ylabel=f"validation {name}")
    add_legend(figure, axes)
    caption = (
        "A point is a trial of the search, in which other settings vary too. A star is the best."
    )
    if np.ptp(all_x) <= ROUNDING * all_x.max():
        caption += f" Every trial has {setting} = {all_x[0]:.3g}."
    if is_out.any():
        worst = sign * np.max(sign * all_y[is_out])
        caption += (
            f" Open triangles mark {counted(int(is_out.sum()), 'trial')} beyond the axis, "
            f"as far as {worst:.3g}."
        )
    return Plot(figure, caption)


def by_step(curves: list[Curve], metric: str, heading: str, step: str, unit: str) -> Figure | None:
    """The positive values of a metric. None unless a run has two or more."""
    points = [{n: x for n, x in c.history(metric).items() if 0 < x < np.inf} for c in curves]
    if max(map(len, points), default=0) < 2:
        return None
    figure, axes = titled(heading)
    scale = Scale.of([value for own in points for value in own.values()])
    for curve, own in zip(curves, points, strict=True):
        if own:
            style: Any = curve.style | {"markevery": -(-len(own) // 40), "label": curve.label}
            axes.plot(list(own), scale.places(list(own.values())), lw=1.2, **style)
    scale.apply(axes.yaxis)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    axes.set(xlabel=step, ylabel=unit)
    add_legend(figure, axes)
    return figure


def spectrum(curves: list[Curve]) -> Plot | None:
    figure = by_step(curves, "singular_value", "Spectrum", "component", "singular value")
    return Plot(figure, "The singular values of the fitted matrix.") if figure else None


def convergence(curves: list[Curve]) -> Plot | None:
    curves = [curve for curve in curves if curve.line.has_gap]
    caption = "The duality gap over the objective, which is an estimate before the last round."
    if capped := [
        c.line.model for c in curves if [*c.history("round/capped").values()][-1:] == [1]
    ]:
        caption += f" Under a rank cap that binds it is no certificate: {', '.join(capped)}."
    figure = by_step(curves, "gap", "Convergence", "round", "relative gap")
    return Plot(figure, caption) if figure else None


def evidence(curves: list[Curve]) -> Plot | None:
    curves = [curve for curve in curves if not curve.line.has_gap]
    figure = by_step(curves, "objective", "Learning the covariance", "round", "objective")
    caption = "A bound on minus the log evidence. This fit is not convex, so nothing is certified."
    caption += " If a holdout later joins the training data, the bound jumps up."
    return Plot(figure, caption) if figure else None


def portraits(model: str, portrait: dict[str, Any]) -> Iterator[tuple[str, Plot]]:
    """Of a multitask model's coefficients, from what its run has kept of them."""
    model = shortened(model)
    if portrait:
        figure = heat_map(model, portrait["features"], portrait["coefficients"])
        yield "coefficients", Plot(figure, "A column is a task, with like tasks side by side.")
    for name, words in STUDY_PLOTS.items():
        if name in portrait:
            caption = "The tasks' median, their middle half (thick) and their middle 80% (thin)."
            yield name, Plot(spread_plot(model, portrait[name], *words), caption)


def heat_map(model: str, features: list[str], coefficients: list[list[float]]) -> Figure:
    figure, axes = titled(f"Coefficients of {model}")
    matrix = np.array(coefficients).T
    reach = np.quantile(np.abs(matrix), 0.9) or np.abs(matrix).max() or 1.0
    image = axes.imshow(
        matrix, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest"
    )
    named = range(0, len(features), -(-len(features) // 30))
    axes.set_yticks(named, [shortened(features[n]) for n in named], fontsize=6, parse_math=False)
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
    labels = [shortened(name) for name in quantiles]
    axes.set_yticks(places, labels, fontsize=8 / crowding**0.7, parse_math=False)
    axes.set_xlabel(unit)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
