"""What the benchmarks share. They read the data sets from the folder in BOXNORM_DATA."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from llvmlite.binding import get_host_cpu_features

PEERS = Path(__file__).parent / "peers"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Run = tuple[float, float]  # seconds, and an error


class Split(NamedTuple):
    """Pairs of whole-number ids and their values, to train and to test on."""

    pairs: np.ndarray
    values: np.ndarray
    test_pairs: np.ndarray
    test_values: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, values: np.ndarray) -> "Split":
        """Testing on lines 0, 10, 20, ..."""
        (pairs, test_pairs), (values, test_values) = every_tenth(pairs), every_tenth(values)
        return cls(pairs, values, test_pairs, test_values)

    def validation(self) -> "Split":
        """A split of the training cells alone, on which to choose settings."""
        return Split.of(self.pairs, self.values)


def data_path(name: str) -> Path:
    if "BOXNORM_DATA" not in os.environ:
        sys.exit("Set BOXNORM_DATA to the folder with the data sets; see docs/benchmarks.md.")
    return Path(os.environ["BOXNORM_DATA"], name)


def ratings(name: str, **options: Any) -> np.ndarray:
    """A table of user, item and rating."""
    return pd.read_csv(data_path(name), **options).to_numpy()[:, :3]


def ml_1m() -> Split:
    table = ratings("ml-1m/ratings.csv.gz")
    return Split.of(table[:, :2], table[:, 2].astype(float))


def power_law_cells(height: int, width: int, count: int, seed: int = 0) -> Any:
    """About `count` distinct cells as a CSR pattern. A few rows and columns have most of them."""
    rng = np.random.default_rng(seed)
    per_row = rng.pareto(2.5, height) + 0.1
    per_row = np.minimum(rng.poisson(per_row * (count / per_row.sum())), width // 2)
    odds = rng.permutation(np.arange(width) + width / 100) ** -1.0
    urn = np.repeat(np.arange(width, dtype=np.int32), np.rint(20 * odds / odds.min()).astype(int))
    cols = urn[rng.integers(len(urn), size=per_row.sum(), dtype=np.int32)]
    indptr = np.append(0, per_row.cumsum()).astype(np.int32)
    pattern = scipy.sparse.csr_array((np.ones(len(cols), bool), cols, indptr), (height, width))
    pattern.sum_duplicates()
    return pattern


def school() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each student's 27 features, score and school."""
    table = pd.read_csv(data_path("school/school.csv"))
    features = table.drop(columns=["task", "bias", "target"]).to_numpy(float)
    return features, table.target.to_numpy(float), table.task.to_numpy()


def every_tenth(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(training, test), testing on lines 0, 10, 20, ..."""
    tested = np.arange(len(table)) % 10 == 0
    return table[~tested], table[tested]


def timed(work: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    began = perf_counter()
    result = work(*args)
    return perf_counter() - began, result


def keep(**facts: Any) -> None:
    """Hand a result to `python -m jobs.speed`, if it is running this script."""
    if "BOXNORM_RESULTS" in os.environ:
        with Path(os.environ["BOXNORM_RESULTS"]).open("a") as file:
            print(json.dumps(facts), file=file)


def keep_failure(*failure: Any) -> None:
    """An exit status cannot tell a script that broke off from one that missed a target."""
    keep(incomplete=failure[0].__name__)
    sys.__excepthook__(*failure)


if "BOXNORM_RESULTS" in os.environ:
    sys.excepthook = keep_failure


def keep_curve(work: str, error: str, solver: str, runs: Sequence[Run]) -> None:
    """A solver's runs, for the plot of error against time."""
    for seconds, value in runs:
        print(f"{work}: {solver:12}{seconds:8.3f} s   {error} {value:.5g}")
    keep(
        work=work,
        error=error,
        solver=solver,
        runs=[[float(f"{x:.5g}") for x in run] for run in runs],
    )


def peer(variable: str) -> str | None:
    """The program that an environment variable names, if it does. Nothing is ever installed."""
    if not os.environ.get(variable):
        skip(f"the peers that need {variable}", "it is not set")
    return os.environ.get(variable) or None


def peer_runs(command: Sequence[Any], threads: int) -> list[Run]:
    """A peer's script prints a line with the seconds and the error of each run."""
    limits = dict.fromkeys(ONE_THREAD, str(threads))
    lines = subprocess.check_output(list(map(str, command)), env=os.environ | limits, text=True)
    return [(float(seconds), float(error)) for seconds, error in map(str.split, lines.splitlines())]


def chosen_settings(model: Any) -> dict[str, Any]:
    """What a completion's search chose, as the settings of a fit without a search."""
    names = "lam k a bias_ridge pattern row_pattern_strength col_pattern_strength".split()  # noqa: SIM905
    return {name: getattr(model, f"{name}_") for name in names} | {"rank": model.rank_cap_}


def judge(claim: str, met: bool, target: str = "") -> bool:
    """Say whether a result meets its target.

    `claim` is a sentence that a user can read by itself, with the data and the figures. It is all
    that docs/speed.md shows. `target`, such as "at least 5 times", is only for the terminal.
    """
    keep(claim=claim)
    print(f"{'met    ' if met else 'MISSED '} {claim}{f' (target: {target})' if target else ''}")
    return bool(met)


def report(claim: str) -> None:
    """A result that has no target."""
    keep(claim=claim)
    print(f"        {claim}")


def skip(what: str, why: str) -> None:
    """Say that a part was not measured. docs/speed.md then keeps the script's earlier results."""
    keep(incomplete=what)
    print(f"skipped {what}: {why}")


def machine() -> str:
    """Most of our ratios grow with the width of the processor's vectors."""
    features, names = get_host_cpu_features(), {"avx512f": "AVX-512", "avx2": "AVX2"}
    kind = next((name for flag, name in names.items() if features.get(flag)), platform.machine())
    return f"{kind}, {os.cpu_count()} cores"


def describe_machine() -> None:
    print(f"{machine()}, Python {platform.python_version()}")
