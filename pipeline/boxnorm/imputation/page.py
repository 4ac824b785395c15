"""A page on a filled table: the report, the pattern of holes, and known against filled values."""

import warnings
from base64 import b64encode
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import numpy as np
from jinja2 import Environment
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxnorm.data.cells import Floats
from boxnorm.errors import InputError, StorageError
from boxnorm.imputation.columns import Mask
from boxnorm.imputation.filling import Filling
from boxnorm.imputation.report import HEADINGS, LEGEND, report_lines, report_of
from boxnorm.imputation.tables import Fills
from boxnorm.io.writers import write_text
from boxnorm.version import __version__

SIGNATURE = b'<meta name="generator" content="boxnorm'
KNOWN, FILLED, EXTRAPOLATED = "#4878a8", "#e08a1e", "#b5283a"
MAX_PLOTS, MAX_BANDS, MAX_NAMES, MAX_BARS, MAX_STEPS = 24, 1000, 80, 12, 600


def check_page(path: Path) -> None:
    """Only an earlier page is ever replaced."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the page {path} must end in .html")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise StorageError(f"cannot write {path}: {cause}")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if SIGNATURE not in file.read(500):
                raise StorageError(f"{path} exists and is not a boxnorm page; choose another name")


def write_page(filling: Filling, fills: Fills, title: str, path: Path) -> None:
    lines, own = report_lines(report_of(filling.model)), filling.model.table.scales.modelled
    names, counts = [line[0] for line in lines], filling.holes[:, own].sum(axis=0)
    shown = sorted(np.argsort(-counts)[: min(MAX_PLOTS, np.count_nonzero(counts))], key=own.item)
    given, far, plots = fills.given(), filling.extrapolated(), []
    # A name is drawn as it is, and not as a formula, even where the font lacks its letters.
    with rc_context({"text.parse_math": False, "font.size": 9}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        pattern = image_of(pattern_of_holes(filling, names))
        for j in shown:
            n, figure = int(own[j]), Figure((4.4, 3.0), layout="constrained")
            values = filled_values(filling, fills, n)
            draw = draw_histogram if filling.timeline is None else draw_series
            if filling.model.table.columns[n].levels:
                draw = draw_levels
            axes = figure.subplots()
            draw(axes, filling, j, np.where(given[:, n], values, np.nan), far[:, n])
            axes.set_title(names[n], loc="left", weight="bold")
            axes.legend(frameon=False)
            axes.spines[["top", "right"]].set_visible(False)
            plots.append((names[n], image_of(figure)))
    source = files("boxnorm.imputation").joinpath("page.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        source
    )
    text = template.render(
        title=title,
        version=__version__,
        headings=HEADINGS,
        legend=LEGEND,
        lines=lines,
        pattern=pattern,
        plots=plots,
        n_more=np.count_nonzero(counts) - len(shown),
        is_timed=filling.timeline is not None,
    )
    write_text([text], path)


def filled_values(filling: Filling, fills: Fills, n: int) -> Floats:
    """As the model's cells are: numbers, or places among the levels."""
    if n in fills.labels:
        return fills.labels[n].codes.astype(float)
    if not (levels := filling.model.table.columns[n].levels):
        return fills.numbers[:, n]
    return np.argmax(fills.numbers[:, [n]] == np.array(levels, float), axis=1).astype(float)


def image_of(figure: Figure) -> str:
    figure.savefig(image := BytesIO(), format="png", dpi=130)
    return b64encode(image.getvalue()).decode()


def pattern_of_holes(filling: Filling, names: list[str]) -> Figure:
    """A band for each column. Neighbouring rows of a long table are averaged."""
    used = np.flatnonzero(filling.model.table.where(lambda column: column.is_used))
    holes = filling.holes[filling.timeline.order if filling.timeline else slice(None)][:, used]
    starts = np.unique(np.linspace(0, len(holes), MAX_BANDS, endpoint=False).astype(int))
    shares = np.add.reduceat(holes, starts, dtype=float) / np.diff([*starts, len(holes)])[:, None]
    figure = Figure((10, 1 + min(0.22 * len(used), 9)), layout="constrained")
    axes, extent = figure.subplots(), (0.5, len(holes) + 0.5, len(used) - 0.5, -0.5)
    axes.imshow(
        shares.T, "Oranges", aspect="auto", vmin=0, vmax=1.4, extent=extent, interpolation="none"
    )
    ticks = range(0, len(used), 1 + (len(used) - 1) // (MAX_NAMES // 2))
    axes.set_yticks(ticks, [names[used[tick]] for tick in ticks])
    axes.set_xlabel("row, by series and time" if filling.timeline else "row")
    return figure


def groups(filling: Filling, j: int, filled: Floats, far: Mask) -> list[tuple[str, str, Floats]]:
    """The known, filled and extrapolated values, with NaN elsewhere, and their words and colour."""
    parts = filling.cells[:, j], np.where(far, np.nan, filled), np.where(far, filled, np.nan)
    named = zip(
        ("known", "filled", "extrapolated"), (KNOWN, FILLED, EXTRAPOLATED), parts, strict=True
    )
    return [
        (f"{name} ({count:,})", colour, part)
        for name, colour, part in named
        if (count := np.count_nonzero(~np.isnan(part)))
    ]


def draw_histogram(axes: Axes, filling: Filling, j: int, filled: Floats, far: Mask) -> None:
    parts = groups(filling, j, filled, far)
    every = np.concatenate([part[~np.isnan(part)] for *_, part in parts])
    edges = np.linspace(every.min(), every.max(), 31)
    if filling.model.table.modelled[j].is_whole and np.ptp(every) < 100:
        step = np.ptp(every) // 30 + 1
        edges = np.arange(every.min() - 0.5, every.max() + step, step)
        axes.locator_params("x", integer=True)
    for label, colour, part in parts:
        counts = np.histogram(part[~np.isnan(part)], edges)[0]
        axes.stairs(counts / counts.sum(), edges, color=colour, fill=True, alpha=0.55, label=label)
    axes.set_ylabel("share")


def draw_levels(axes: Axes, filling: Filling, j: int, filled: Floats, far: Mask) -> None:
    parts, levels = groups(filling, j, filled, far), filling.model.table.modelled[j].levels
    counts = [np.sum(part[:, None] == np.arange(len(levels)), axis=0) for *_, part in parts]
    shown, height = np.sort(np.argsort(-counts[0])[:MAX_BARS]), 0.8 / len(parts)
    for n, ((label, colour, _), own) in enumerate(zip(parts, counts, strict=True)):
        places = np.arange(len(shown)) - 0.4 + (n + 0.5) * height
        axes.barh(places, own[shown] / own.sum(), height, color=colour, label=label)
    axes.set_yticks(range(len(shown)), [" ".join(levels[n].split())[:20] for n in shown])
    axes.set(xlabel="share", ylim=(len(shown) - 0.5, -0.5), xlim=(0, 1))


def draw_series(axes: Axes, filling: Filling, j: int, filled: Floats, far: Mask) -> None:
    """A stretch of the first series that has a fill, from a little before that."""
    timeline = filling.timeline
    assert timeline
    first = timeline.order[np.argmax(~np.isnan(filled[timeline.order]))]
    rows = timeline.order[timeline.series[timeline.order] == timeline.series[first]]
    rows = rows[max(int(np.argmax(rows == first)) - MAX_STEPS // 6, 0) :][:MAX_STEPS]
    for label, colour, part in groups(filling, j, filled, far):
        axes.plot(timeline.steps[rows], part[rows], ".", ms=3, color=colour, label=label)
    axes.set_xlabel("steps from the first time")
