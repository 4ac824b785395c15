"""The settings of `simulate`: the sizes of a store, and the low-rank signal planted in it."""

from dataclasses import dataclass

from boxnorm.errors import InputError
from boxnorm.settings.fields import Kind, Settings, number, setting, to_float, whole

MAX_SIDE = 2**31 - 1
MAX_RANK = 1024
COUNT = Kind(whole(1).described, lambda x: whole(1).parse(to_float(x)))  # 1e9 as well


@dataclass(eq=False, repr=False)
class PlantedSettings(Settings):
    rows: int = setting(100_000, COUNT, "The number of rows.")
    cols: int = setting(5000, COUNT, "The number of columns.")
    cells: int = setting(10_000_000, COUNT, "The number of observed cells; 1e9 is understood.")
    rank: int = setting(16, whole(1), "The rank of the signal.")
    noise: float = setting(0.5, number(0), "The noise's standard deviation; the signal's is 1.")
    seed: int = setting(0, whole(0), "The same seed and sizes give the same store.")

    def check_together(self) -> None:
        size = f"a {self.rows:,} x {self.cols:,} matrix"
        if max(self.rows, self.cols) > MAX_SIDE or self.noise > 1e30:
            raise InputError(f"a side may have up to {MAX_SIDE:,} ids, and noise be up to 1e30")
        if self.cells > self.rows * self.cols:
            raise InputError(f"{size} has fewer than {self.cells:,} cells; lower `cells`")
        if self.rank > (most := min(self.rows, self.cols, MAX_RANK)):
            raise InputError(f"rank may be at most {most:,} for {size}")
