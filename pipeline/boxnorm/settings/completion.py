"""The settings of a completion fit."""

from dataclasses import dataclass

from boxnorm.errors import InputError
from boxnorm.settings.fields import (
    AUTO,
    NONE,
    POSITIVE,
    SWITCH,
    Kind,
    Searchable,
    number,
    one_of,
    satisfying,
    searchable,
    setting,
    whole,
)
from boxnorm.settings.robust import RobustSettings

UP_TO_ONE = satisfying("a number from 0 to 1", lambda x: x <= 1, number(0).parse)
LEFT_OUT: Kind[None] = satisfying("left out", lambda x: x is None)


def strength(of: str) -> Searchable[float]:
    return setting(AUTO, searchable(number(0)), f"The weight of {of} in their kernel.")


@dataclass(eq=False, repr=False, kw_only=True)
class CompletionSettings(RobustSettings):
    problem = "completion"

    rank: Searchable[int | None] = setting(
        AUTO,
        searchable(whole(0) | NONE),
        "A cap on the rank while solving. With none, the optimum is certified.",
    )
    center: str = setting(
        "biases",
        one_of("none", "mean", "biases"),
        "none; mean, subtracted first; or biases, a fitted mean with row and column offsets.",
    )
    bias_ridge: Searchable[float] | None = setting(
        None,
        searchable(POSITIVE) | NONE,
        "The ridge on the offsets. None follows lam: auto if lam is, else 5 times the mean weight.",
    )
    precenter: str | None = setting(
        None,
        one_of(AUTO, "none", "rows", "cols", "both") | LEFT_OUT,
        "Whose offsets to estimate and subtract before solving: none, rows, cols or both. "
        "auto takes those that dwarf the rest. Left out, it is auto if lam is, else none.",
    )
    scale: str | None = setting(
        None,
        one_of(AUTO, "none", "rows", "cols") | LEFT_OUT,
        "Whose values to divide by their own spread before solving: none, rows or cols. auto "
        "tries a side whose spreads differ widely. Left out, it is auto if lam is, else none.",
    )
    weighting: Searchable[float] = setting(
        0.5, searchable(UP_TO_ONE), "Penalise each row and column by its count to this power."
    )
    pattern: Searchable[int] = setting(
        AUTO,
        searchable(whole(0)),
        "How many features per side to draw from which cells were observed. 0 turns them off.",
    )
    row_pattern_strength: Searchable[float] = strength("the rows' pattern features")
    col_pattern_strength: Searchable[float] = strength("the columns' pattern features")
    row_feature_strength: Searchable[float] = strength("the rows' side features")
    col_feature_strength: Searchable[float] = strength("the columns' side features")
    clip: bool | str = setting(
        AUTO,
        SWITCH | one_of(AUTO),
        "Keep predictions within the range seen in training. If lam is auto too, auto keeps to an "
        "end that several values share, as on a scale of ratings, and to the values' sign.",
    )
    top: int | None = setting(
        None,
        whole(1) | NONE,
        "Test the top lists too, at this length, beside the most rated columns.",
    )
    intervals: bool = setting(
        False,
        SWITCH,
        "Calibrate prediction intervals now, and save them with the model. Otherwise that is done "
        "when they are first needed. It takes one more solve.",
    )

    @property
    def searches_scale(self) -> bool:
        """Whether any setting depends on the size of the noise beside the offsets."""
        return self.lam == AUTO or not {self.precenter, self.scale} <= {None, "none"}

    def check_together(self) -> None:
        super().check_together()
        for name in ("precenter", "scale"):
            if self.center != "biases" and getattr(self, name) not in (None, "none"):
                raise InputError(f"{name} needs center='biases'")
