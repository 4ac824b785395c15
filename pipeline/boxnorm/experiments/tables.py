"""A study as rows of text, for the terminal and for the page."""

from math import floor, inf, log10

from boxnorm.experiments.results import POPULAR, Estimate, Study
from boxnorm.settings.recipe import RANKING

ERROR_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "nmae": "NMAE",
    "relative_error": "relative error",
    "task_rmse": "RMSE by task",
    "error_rate": "error rate",
    "log_loss": "log loss",
    "ndcg": "NDCG",
    "recall": "recall",
    "hit_rate": "hit rate",
    "coverage": "coverage",
}
BASELINES = {
    "training mean": "the mean of the training values",
    "class shares": "each class's share of the training examples",
    "chance": "an equal chance for each alternative",
    POPULAR: "the columns with the most training cells, but for the row's own",
    "offsets alone": "the mean, with a shrunk offset for each row and column",
    "one pooled model": "one linear model for all the tasks, with a validated ridge",
}

Rows = list[list[str]]  # the header first


def tables(study: Study) -> list[Rows]:
    """The models' table and, if their top lists were tested, that of the lists."""
    has_lists = any(line.ranking for line in study.lines)
    return [table(study), ranking_table(study)] if has_lists else [table(study)]


def data_table(study: Study) -> Rows:
    """What each of the single fits was fitted to and tested on."""
    rows = [[line.model, line.data or "-", line.tested_on or "-"] for line in study.lines]
    return [["model", "data", "tested on"], *rows]


def error_name(study: Study) -> str:
    name = ERROR_NAMES[study.error]
    return f"{name}@{study.lines[0].top}" if study.is_sweep and study.error in RANKING else name


def table(study: Study) -> Rows:
    """A row for each model, and then for each of a sweep's baselines."""
    lines = [*study.lines, *study.baselines]
    size = max((line.error.mean for line in study.lines if line.error), default=1.0) or 1.0
    decimals = min(max(3 - floor(log10(size)), 0), 12)  # four digits of the largest error

    has_baseline_column = not study.is_sweep and study.error not in RANKING
    rates = [
        None if line.error_rate is None else Estimate(line.error_rate, line.error_rate_se)
        for line in lines
    ]

    def short(value: float | None, spec: str = ".3g") -> str:
        return "-" if value is None else format(value, spec)

    columns = {
        "model": [line.model for line in lines],
        f"test {error_name(study)}": [written(line.error, decimals) for line in lines],
        str(study.baseline): [
            short(line.baseline if has_baseline_column else None, f".{decimals}f") for line in lines
        ],
        f"minus {lines[0].model}": [written(line.difference, decimals, "+") for line in lines],
        "error rate": ["-" if study.error == "error_rate" else written(x, 4) for x in rates],
        "published": [short(line.published, f".{decimals}f") for line in lines],
        "r": [short(line.rank, "g") for line in lines],
        "lam": [short(line.lam) for line in lines],
        "k": [short(line.k) for line in lines],
        "a": [short(line.a, ".2g") for line in lines],
        "splits": [str(line.splits) if study.is_sweep else "-" for line in lines],
        "unknown ids": [
            f"{line.n_test_unknown:,} of {line.n_test:,}" if line.n_test_unknown else "-"
            for line in lines
        ],
        "seconds": [short(line.seconds, ".1f") for line in lines],
        "unconverged": [str(line.unconverged or "-") for line in lines],
    }
    return as_rows(columns)


def ranking_table(study: Study) -> Rows:
    """A sweep's models share their data, and so the most popular columns get one row."""
    lines = [line for line in study.lines if line.ranking]
    rows = [(line.model, line.top, line.ranking) for line in lines]
    if study.is_sweep:
        rows.append((POPULAR, lines[0].top, lines[0].popular))
    columns = {"model": [row[0] for row in rows], "top": [str(row[1]) for row in rows]}
    for name in RANKING:
        columns[ERROR_NAMES[name]] = [written(figures.get(name), 4) for *_, figures in rows]
    if not study.is_sweep:
        columns[f"NDCG of the {POPULAR}"] = [written(x.popular.get("ndcg"), 4) for x in lines]
    return as_rows(columns)


def written(value: Estimate | None, decimals: int, sign: str = "") -> str:
    if value is None:
        return "-"
    places = decimals + len(sign)  # differences are small, and get one more
    if 0 < abs(value.mean) < inf:  # a baseline's error may be far above the models'
        places = min(places, max(4 - floor(log10(abs(value.mean))), 0))
    margin = "" if value.standard_error is None else f" ± {value.standard_error:.{places}f}"
    return f"{value.mean:{sign}.{places}f}{margin}"


def as_rows(columns: dict[str, list[str]]) -> Rows:
    """Columns with nothing in them are left out."""
    shown = [
        [name, *cells] for name, cells in columns.items() if name == "model" or set(cells) != {"-"}
    ]
    return [list(row) for row in zip(*shown, strict=True)]


def title(study: Study) -> str:
    return study.name if study.finished else f"{study.name} (not finished)"


def described(study: Study) -> dict[str, str]:
    """A sweep's data and split."""
    return {name: text for name, text in (("data", study.data), ("split", study.split)) if text}


def footnotes(study: Study) -> list[str]:
    shown = [line.model for line in study.baselines]
    if not study.is_sweep and any(line.baseline is not None for line in study.lines):
        shown = [str(study.baseline)]
    notes = [f"{name} (baseline): {BASELINES[name]}" for name in shown]
    if study.is_sweep and not shown:
        notes.append("these runs hold no baseline; `boxnorm sweep --fresh` runs the sweep with one")
    if any(line.ranking for line in study.lines):
        over = "splits" if max(line.splits for line in study.lines) > 1 else "test rows"
        notes.append(f"top lists: higher is better; ± is the standard error over the {over}")
    if any(line.n_test_unknown for line in study.lines):
        notes.append(
            "unknown ids: test values, over all splits, that have an id with no training data"
        )
    return notes


def as_text(study: Study) -> str:
    body = [*map(as_columns, tables(study))]
    if not study.is_sweep:
        body.append(as_columns(data_table(study), left=3))
    about = [f"{name}: {text}" for name, text in described(study).items()]
    return "\n".join([title(study), *about, "\n\n".join(body), *footnotes(study)])


def as_columns(rows: list[list[str]], left: int = 1) -> str:
    """The first `left` columns are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    lines = (
        "  ".join(
            [*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])]
        ).rstrip()
        for row in rows
    )
    return "\n".join(lines)
