"""The tables of a recipe, apart from a model's settings. docs/sweeps.md shows a whole one."""

from dataclasses import dataclass
from typing import Any

from boxnorm.errors import InputError
from boxnorm.settings.fields import (
    FRACTION,
    NONE,
    POSITIVE,
    SWITCH,
    TEXT,
    Settings,
    listing,
    number,
    one_of,
    setting,
    whole,
)
from boxnorm.settings.layout import Layout, implicit_setting
from boxnorm.settings.splits import HELD_OUT

ERRORS = ("rmse", "mae", "nmae", "relative_error", "task_rmse", "error_rate", "log_loss")
RANKING = ("ndcg", "recall", "hit_rate", "coverage")  # for these, higher is better


@dataclass(eq=False, repr=False)
class SweepSettings(Settings):
    name: str | None = setting(None, TEXT | NONE, "What the runs and the report call it.")
    repeats: int = setting(1, whole(1), "How many times to draw the split, and fit every model.")
    seed: int = setting(0, whole(0), "The first repeat's seed. Each further one adds 1.")
    error: str | None = setting(
        None,
        one_of(*ERRORS, *RANKING) | NONE,
        "The test figure that the report compares. Left out, it is ndcg for clicks, log_loss for "
        "classes and choices, and else rmse.",
    )


def side_features(side: str) -> str | None:
    doc = f"Side features: a {side} id, then numbers, categories or tags|like|these."
    return setting(None, TEXT | NONE, doc, "FILE")


@dataclass(eq=False, repr=False)
class Data(Layout):
    source: Any = setting(
        None,
        TEXT | NONE | listing(TEXT),
        "A file or several, a Zarr array, a store, or a data set's name.",
    )
    implicit: bool | None = implicit_setting(flag="X")
    row_features: str | None = side_features("row")
    col_features: str | None = side_features("column")


@dataclass(eq=False, repr=False)
class SingleFitSettings(Settings):
    """In place of a sweep: one model, fitted by all the workers together, and kept."""

    test: str | None = setting(None, TEXT | NONE, "Test on the cells of this file.", "FILE")
    holdout: float | None = setting(
        None, FRACTION | NONE, "Test on this share of the data.", "FRACTION"
    )
    out: str | None = setting(None, TEXT | NONE, "Save the model in this folder.", "MODEL")
    keep_holdout: bool = setting(
        False, SWITCH, "Save the model as it was tested, and do not solve it again on all the data."
    )
    overwrite: bool = setting(
        False, SWITCH, "Replace a model even if it holds updates that these data lack."
    )

    def check_together(self) -> None:
        if self.test and self.holdout:
            raise InputError("a fit is tested on a file or on a holdout, and not on both")
        if self.keep_holdout and not self.holdout:
            raise InputError("--keep-holdout (`keep_holdout`) goes with a holdout")


@dataclass(eq=False, repr=False)
class Simulation(Settings):
    """A matrix plus standard normal noise times `noise`, drawn afresh in each repeat."""

    kind: str = setting(
        "low-rank",
        one_of("low-rank", "clusters"),
        "low-rank: A B', both standard normal; clusters: diagonal blocks, with the rows as tasks.",
    )
    rows: int = setting(100, whole(1), "The number of rows.")
    cols: int = setting(100, whole(1), "The number of columns.")
    rank: int = setting(5, whole(1), "The number of columns of A and B, or of blocks.")
    noise: float = setting(1.0, number(0), "The noise's standard deviation.")

    def check_together(self) -> None:
        if self.rows * self.cols ** (1 + (self.kind == "clusters")) > 10**8:
            raise InputError(
                "a simulation holds all of its numbers in memory, and at most 100 million"
            )


@dataclass(eq=False, repr=False)
class Split(Settings):
    by: str = setting(
        "cell",
        one_of(*HELD_OUT, "folds"),
        "cell: a share of all cells; row: of each row's; folds: each in turn; time: the earliest; "
        "position: the first of each row or task; latest: each row's earliest; "
        "new-rows, new-cols: a share of the ids.",
    )
    train: float = setting(0.9, POSITIVE, "The share that trains or, by row, a count for each row.")
    folds: int = setting(5, whole(2), "The number of folds.")

    @property
    def validation(self) -> str:
        """How a search splits the training cells. Any random split of cells is like one by cell."""
        return "cell" if self.by in ("row", "folds") else self.by

    def check_together(self) -> None:
        if self.by in ("row", "position", "latest") and self.train >= 1:
            whole(1).check("a count per row", self.train)
        else:
            FRACTION.check("train", self.train)
        unused = "train" if self.by == "folds" else "folds"
        if getattr(self, unused) != getattr(Split, unused):
            raise InputError(f"a split by {self.by} has no setting {unused}; leave it out")
