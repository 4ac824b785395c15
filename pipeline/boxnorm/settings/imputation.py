"""The settings of an imputer, and of reading its table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from boxnorm.settings.completion import CompletionSettings
from boxnorm.settings.fields import (
    AUTO,
    FRACTION,
    NONE,
    POSITIVE,
    SWITCH,
    TEXT,
    Kind,
    Searchable,
    Settings,
    listing,
    one_of,
    satisfying,
    searchable,
    setting,
    whole,
)
from boxnorm.settings.layout import Layout
from boxnorm.settings.shared import FitSettings

SHARE = satisfying("a number above 0 and up to 1", lambda x: x <= 1, POSITIVE.parse)

COLUMN = Kind("a column's name or number", (TEXT | whole(0)).parse)
SWITCH_OR_AUTO = SWITCH | one_of(AUTO)
INDEX = "index"  # the `time` of rows that are in order, at even steps


def borrowed(settings: type[Settings], name: str, doc: str | None = None) -> Any:
    (found,) = (f for f in fields(settings) if f.name == name)
    return field(
        default=found.default, metadata={**found.metadata, **({"doc": doc} if doc else {})}
    )


@dataclass(eq=False, repr=False, kw_only=True)
class CovarianceSettings(FitSettings):
    """What the driver searches and solves by. `ImputeSettings` has those that users give."""

    problem = "imputer"

    rank: Searchable[int | None] = borrowed(
        CompletionSettings, "rank", "A cap on the rank of the completion."
    )
    shrinkage: Searchable[float] = setting(
        AUTO,
        searchable(SHARE),
        "The share of the columns' covariance that comes from the completion, and not from the "
        "rows themselves.",
    )
    nonlinear: bool | str = setting(
        AUTO,
        SWITCH_OR_AUTO,
        "Learn curved relations and interactions between columns. auto does so where that helps on "
        "held-out cells.",
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ImputeSettings(Settings):
    time: str | int | None = setting(
        None,
        NONE | COLUMN,
        f"The column of times, as numbers or dates, or {INDEX} for rows in order at even steps.",
        flag="NAME",
    )
    series: Iterable[str | int] | None = setting(
        AUTO,
        one_of(AUTO) | NONE | listing(COLUMN),
        "With times, the columns that tell several series apart in one long table.",
        flag="NAMES",
    )
    period: int | str | None = setting(
        AUTO,
        one_of(AUTO) | NONE | whole(2),
        "With times, the number of steps after which the values repeat, such as 24 for hours.",
    )
    categories: Iterable[str | int] | None = setting(
        None,
        NONE | listing(COLUMN),
        "Columns to take as categories, though they hold numbers or look like ids or text.",
        flag="NAMES",
    )
    round_counts: bool = setting(
        True, SWITCH, "Fill a column that holds only whole numbers with whole numbers."
    )
    clip: bool | str = setting(
        AUTO,
        SWITCH_OR_AUTO,
        "Keep each column within the range of its known values. auto does so where that helps on "
        "held-out cells, and keeps a column's sign if it never changes.",
    )
    norm: str = borrowed(CovarianceSettings, "norm")
    lam: Searchable[float] = borrowed(
        CovarianceSettings, "lam", "The penalty's weight, on columns in standard units."
    )
    k: Searchable[float] = borrowed(CovarianceSettings, "k")
    a: Searchable[float] = borrowed(CovarianceSettings, "a")
    rank: Searchable[int | None] = borrowed(CovarianceSettings, "rank")
    shrinkage: Searchable[float] = borrowed(CovarianceSettings, "shrinkage")
    nonlinear: bool | str = borrowed(CovarianceSettings, "nonlinear")
    cv: float | str = setting(
        AUTO,
        FRACTION | whole(2) | one_of(AUTO),
        "The known cells to hold out: a fraction, or a number of folds. auto takes five or ten "
        "folds, and uses as many of them as it needs.",
    )
    random_state: int | None = borrowed(
        CovarianceSettings, "random_state", "The seed of the folds and of the draws."
    )
    n_jobs: int | None = borrowed(CovarianceSettings, "n_jobs")
    verbose: bool = borrowed(CovarianceSettings, "verbose")

    def covariance(self) -> CovarianceSettings:
        shared = {field.name for field in fields(CovarianceSettings)}
        return CovarianceSettings.parse({n: x for n, x in self.values().items() if n in shared})

    def check_together(self) -> None:
        self.covariance()


@dataclass(eq=False, repr=False)
class TableLayout(Settings):
    """How to read a table with holes."""

    missing: Sequence[str] = setting(
        (), listing(TEXT, 0), "A number or text that marks a hole, besides an empty field and NA."
    )
    drop_column: Sequence[str] = borrowed(Layout, "drop_column", "A column to leave as it is.")
    absent: str | None = borrowed(Layout, "absent")
    decimal: str | None = borrowed(Layout, "decimal")
    encoding: str | None = borrowed(Layout, "encoding")
    header: str = setting(
        AUTO, one_of(AUTO, "yes", "no"), "Whether the first line names the columns: yes or no."
    )
