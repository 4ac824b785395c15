"""A study as rows of text, for the terminal and for the page."""

from math import floor, log10

from boxnorm.experiments.results import Estimate, Study

ERROR_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "nmae": "NMAE",
    "relative_error": "relative error",
    "task_rmse": "RMSE by task",
    "error_rate": "error rate",
}


def table(study: Study) -> list[list[str]]:
    """The header, and a row for each model. Columns with nothing in them are left out."""
    lines = study.lines
    size = max((line.error.mean for line in lines if line.error), default=1.0) or 1.0
    decimals = min(max(3 - floor(log10(size)), 0), 12)  # four digits of the largest error

    def estimate(value: Estimate | None, sign: str = "") -> str:
        if value is None:
            return "-"
        places = decimals + len(sign)  # differences are small, and get one more
        margin = "" if value.standard_error is None else f" ± {value.standard_error:.{places}f}"
        return f"{value.mean:{sign}.{places}f}{margin}"

    def short(value: float | None, spec: str = ".3g") -> str:
        return "-" if value is None else format(value, spec)

    columns = {
        "model": [line.model for line in lines],
        f"test {ERROR_NAMES[study.error]}": [estimate(line.error) for line in lines],
        f"minus {lines[0].model}": [estimate(line.difference, "+") for line in lines],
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
    shown = [
        [name, *cells] for name, cells in columns.items() if name == "model" or set(cells) != {"-"}
    ]
    return [list(row) for row in zip(*shown, strict=True)]


def title(study: Study) -> str:
    return study.name if study.finished else f"{study.name} (not finished)"


def footnotes(study: Study) -> list[str]:
    if any(line.n_test_unknown for line in study.lines):
        return ["unknown ids: test values, over all splits, that have an id with no training data"]
    return []


def as_text(study: Study) -> str:
    return "\n".join([title(study), as_columns(table(study)), *footnotes(study)])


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
