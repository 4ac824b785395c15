"""A study as rows of text, for the terminal and for the page."""

from math import floor, log10

from boxnorm.experiments.results import Estimate, Study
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
POPULAR = "most popular"

Rows = list[list[str]]  # the header first


def tables(study: Study) -> list[Rows]:
    """The models' table and, if their top lists were tested, that of the lists."""
    has_lists = any(line.ranking for line in study.lines)
    return [table(study), ranking_table(study)] if has_lists else [table(study)]


def table(study: Study) -> Rows:
    """A row for each model."""
    lines = study.lines
    size = max((line.error.mean for line in lines if line.error), default=1.0) or 1.0
    decimals = min(max(3 - floor(log10(size)), 0), 12)  # four digits of the largest error

    name = ERROR_NAMES[study.error]
    if study.is_sweep and study.error in RANKING:
        name += f"@{lines[0].top}"

    def short(value: float | None, spec: str = ".3g") -> str:
        return "-" if value is None else format(value, spec)

    columns = {
        "model": [line.model for line in lines],
        f"test {name}": [written(line.error, decimals) for line in lines],
        f"minus {lines[0].model}": [written(line.difference, decimals, "+") for line in lines],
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


def footnotes(study: Study) -> list[str]:
    notes = []
    if any(line.ranking for line in study.lines):
        over = "splits" if max(line.splits for line in study.lines) > 1 else "test rows"
        notes.append(f"top lists: higher is better; ± is the standard error over the {over}")
    if any(line.n_test_unknown for line in study.lines):
        notes.append(
            "unknown ids: test values, over all splits, that have an id with no training data"
        )
    return notes


def as_text(study: Study) -> str:
    body = "\n\n".join(map(as_columns, tables(study)))
    return "\n".join([title(study), body, *footnotes(study)])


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
