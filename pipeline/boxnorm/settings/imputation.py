"""The settings of an imputer, and of reading its table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from boxnorm.settings.completion import CompletionSettings
from boxnorm.settings.fields import (
    AUTO,
    FRACTION,
    POSITIVE,
    SWITCH,
    TEXT,
    Settings,
    listing,
    one_of,
    satisfying,
    searchable,
    setting,
    whole,
)
from boxnorm.settings.layout import Layout

SHARE = satisfying("a number above 0 and up to 1", lambda x: x <= 1, POSITIVE.parse)

# Columns in standard units need no offsets, and a table's holes say nothing of its values. The
# covariance has settled long before the gap is small.
FIXED = {
    "loss": "squared",
    "center": "none",
    "weighting": 0,
    "pattern": 0,
    "clip": False,
    "tol": 1e-2,
}


def borrowed(settings: type[Settings], name: str, doc: str | None = None) -> Any:
    (found,) = (f for f in fields(settings) if f.name == name)
    return field(
        default=found.default, metadata={**found.metadata, **({"doc": doc} if doc else {})}
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ImputeSettings(Settings):
    norm: str = borrowed(CompletionSettings, "norm")
    lam: Any = borrowed(
        CompletionSettings, "lam", "The penalty's weight, on columns in standard units."
    )
    k: Any = borrowed(CompletionSettings, "k")
    a: Any = borrowed(CompletionSettings, "a")
    rank: Any = borrowed(CompletionSettings, "rank", "A cap on the rank of the completion.")
    shrinkage: Any = setting(
        AUTO,
        searchable(SHARE),
        "The share of the columns' covariance that comes from the completion, and not from the "
        "rows themselves.",
    )
    clip: bool | str = setting(
        AUTO,
        SWITCH | one_of(AUTO),
        "Keep each column within the range of its known values. auto does so where that helps on "
        "held-out cells, and keeps a column's sign if it never changes.",
    )
    cv: Any = setting(
        AUTO,
        FRACTION | whole(2) | one_of(AUTO),
        "The known cells to hold out: a fraction, or a number of folds. auto holds out a tenth, "
        "or up to five tenths in turn if the cells are few.",
    )
    random_state: int | None = borrowed(CompletionSettings, "random_state")
    n_jobs: int | None = borrowed(CompletionSettings, "n_jobs")
    verbose: bool = borrowed(CompletionSettings, "verbose")

    def completion(self) -> CompletionSettings:
        """The settings of the completion that the imputer starts from."""
        shared = {name: value for name, value in self.values().items() if name != "shrinkage"}
        return CompletionSettings.parse(shared | FIXED)

    def check_together(self) -> None:
        self.completion()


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
