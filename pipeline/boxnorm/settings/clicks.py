"""The settings of a fit to clicks, purchases or other events."""

from dataclasses import dataclass
from datetime import timedelta

from boxnorm.errors import InputError
from boxnorm.settings.completion import UP_TO_ONE, strength
from boxnorm.settings.fields import (
    AUTO,
    NONE,
    POSITIVE,
    Given,
    Kind,
    Searchable,
    number,
    one_of,
    satisfying,
    searchable,
    setting,
    whole,
)
from boxnorm.settings.shared import FitSettings

EXPONENT = satisfying("a number from -1 to 1", lambda x: abs(x) <= 1, number().parse)
SECONDS = {"s": 1, "h": 3600, "d": 86_400, "w": 604_800}


def in_seconds(value: Given) -> float:
    if isinstance(value, str) and value[-1:] in SECONDS:
        value = float(value[:-1]) * SECONDS[value[-1]]
    return float(POSITIVE.parse(value.total_seconds() if isinstance(value, timedelta) else value))


DURATION = Kind("a number above 0, with s, h, d or w after it for dates", in_seconds)


def weighting(side: str) -> Searchable[float]:
    return setting(AUTO, searchable(UP_TO_ONE), f"Divide each {side} by its count to this power.")


@dataclass(eq=False, repr=False, kw_only=True)
class ClickSettings(FitSettings):
    problem = "recommendation"

    rank: Searchable[int | None] = setting(
        AUTO,
        searchable(whole(1) | NONE),
        "How many singular vectors to find. With none, it is all, and the optimum is certified.",
    )
    neighbors: int | str | None = setting(
        AUTO,
        whole(0) | NONE | one_of(AUTO),
        "How many weights each column keeps beyond the low-rank part. none keeps all, by way of "
        "the training cells. auto is none up to 5 million cells, and 200 above.",
    )
    row_weighting: Searchable[float] = weighting("row")
    col_weighting: Searchable[float] = weighting("column")
    popularity: Searchable[float] = setting(
        AUTO,
        searchable(EXPONENT),
        "Multiply each column's score by its count to this power. Below 0 favours rare columns.",
    )
    count_power: Searchable[float] = setting(
        AUTO,
        searchable(UP_TO_ONE),
        "A cell weighs its count to this power. With 0, all cells that have events weigh alike.",
    )
    half_life: Given = setting(  # as text, timedeltas or numbers, which the check makes seconds
        AUTO,
        searchable(DURATION | NONE),
        "A cell's weight halves with each such age, in the times' units or, for dates, as in 30d.",
    )
    col_feature_strength: Searchable[float] = strength("the columns' side features")
    top: int = setting(20, whole(1), "The length of the lists that validation and tests judge.")

    def check_together(self) -> None:
        super().check_together()
        if self.threshold is not None:
            raise InputError("a fit to clicks has no threshold; `rank` limits its components")
