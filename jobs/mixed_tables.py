"""Six real tables with numbers and categories, their masks, and the errors of a fill."""

import subprocess
from collections.abc import Sequence
from os import environ
from pathlib import Path

import numpy as np
import pandas as pd

from jobs.harness import ONE_THREAD, data_path

NAMES = ("penguins", "boys", "titanic", "heart", "german", "credit")
LEFT_OUT = ["name", "ticket", "cabin", "id"]


def mixed_table(name: str) -> pd.DataFrame:
    """Numbers are floats. All else is text, as are true and false."""
    path = data_path(f"tables/{'credit_data' if name == 'credit' else name}.csv")
    table = (
        pd.read_csv(path, header=None).add_prefix("v") if name == "german" else pd.read_csv(path)
    )
    table = table.drop(columns=LEFT_OUT, errors="ignore").replace({True: "yes", False: "no"})
    return table.astype(dict.fromkeys(table.select_dtypes("number"), float))


def holed(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Without a fifth of its known cells."""
    return table.mask(np.random.default_rng(seed).random(table.shape) < 0.2)


def errors(table: pd.DataFrame, holes: pd.DataFrame, filled: pd.DataFrame) -> tuple[float, float]:
    """The mean over the columns of numbers of the RMSE in standard deviations, and over the others
    of the share of wrong categories."""
    numbers, categories = [], []
    for name, truth in table.items():
        hidden = truth.notna() & holes[name].isna()
        fills, values = filled[name][hidden].to_numpy(), truth[hidden].to_numpy()
        if truth.dtype.kind == "f":
            numbers.append(np.sqrt(np.mean((fills - values) ** 2)) / truth.std())
        else:
            categories.append(np.mean(fills != values))
    return float(np.mean(numbers)), float(np.mean(categories))


def peer_fill(
    command: Sequence[object], holes: pd.DataFrame, kept: Path
) -> tuple[float, pd.DataFrame]:
    """A peer's CPU seconds and its table. Files that begin with `kept` save it a second run."""
    given, filled, seconds = (Path(f"{kept}-{end}") for end in ("in.csv", "out.csv", "seconds"))
    if not seconds.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        holes.to_csv(given, index=False)
        arguments = list(map(str, [*command, given, filled]))
        seconds.write_bytes(subprocess.check_output(arguments, env=environ | ONE_THREAD))
    return float(seconds.read_text()), pd.read_csv(filled)
