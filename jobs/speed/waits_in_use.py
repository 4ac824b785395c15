"""How long people wait for a fitted model, and for the demo, beside release 0.2.0.

    python -m jobs.speed.waits_in_use [shell] [large] [demo]

shell  Each release fits MovieLens 100k with its defaults. Then `predict` and `recommend` answer for
       one row, in turns. As after an installation, the bytecode is written and the loops compiled.
large  Each release fits five million planted cells of a 1M x 1M matrix, at settings that do well
       there, and lists for a new row with one rating. Today's model then takes one more cell,
       beside a cold fit to the same cells. A twentieth of the cells tests both.
demo   With an empty cache of compiled loops, in an empty folder.
"""

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import boxnorm
from jobs.harness import data_path, describe_machine, judge, report, timed
from jobs.released import environments, result_under

RUNS = 5
LARGE = {"rows": 10**6, "cols": 10**6, "cells": 5 * 10**6, "rank": 5}
FIXED = {"norm": "trace", "lam": 2, "rank": 6, "pattern": 0}


def command(arguments: Sequence[object], environment: dict[str, str], folder: str) -> float:
    """Its seconds."""
    line = [sys.executable, "-m", "boxnorm", *map(str, arguments)]
    options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
    return timed(lambda: subprocess.run(line, **options))[0]


def shell(folder: str) -> list[bool]:
    releases, verdicts = environments(), []
    Path(folder, "pair.csv").write_text("196,242\n")
    ratings = data_path("ml-100k/u.data").resolve()
    for model, environment in releases.items():
        command(["fit", ratings, "--out", model, "--no-tracking"], environment, folder)
    for name, *rest in (("predict", "pair.csv"), ("recommend", "--row", "196")):
        turns = [
            [command([name, model, *rest], own, folder) for model, own in releases.items()]
            for _ in range(1 + RUNS)
        ]
        then, now = map(median, zip(*turns[1:], strict=True))
        claim = f"`boxnorm {name}` for one row takes {now:.2f} s, {now / then:.2f} of 0.2.0's time."
        verdicts.append(judge(claim, now <= then / 2, "at most half"))
    return verdicts


def large(folder: str) -> list[bool]:
    from boxnorm.storage.store import open_store

    boxnorm.simulate(store := Path(folder, "planted.zarr"), **LARGE)
    cells, file = open_store(store).cells(), str(Path(folder, "cells.npz"))
    pairs = np.column_stack([cells.row_ids.labels[cells.rows], cells.col_ids.labels[cells.cols]])
    order = np.random.default_rng(0).permutation(len(pairs))
    np.savez(file, pairs=pairs[order], values=cells.values[order])
    then, now = (
        result_under(environment, __spec__.name, "measure", release, file)
        for release, environment in environments().items()
    )
    share, excess = now["update"] / now["cold"], now["rmse"] / now["cold_rmse"] - 1
    report(
        f"The first list of a 1M x 1M model that was never saved takes {now['first']:.1f} s, "
        "since it fits a model of clicks."
    )
    return [
        judge(
            f"`recommend_new` of one rating on a 1M x 1M model takes {now['list']:.3f} s, "
            f"{now['list'] / then['list']:.2f} of 0.2.0's time.",
            now["list"] <= then["list"] / 3,
            "at most a third",
        ),
        judge(
            f"`partial_fit` of one cell on that model, whose rank cap binds, takes "
            f"{now['update']:.1f} s, {share:.2f} of a cold fit, at a test RMSE {excess:+.2%} off.",
            share <= 1 / 5 and excess <= 0.003,
            "at most a fifth, and 0.3% higher",
        ),
    ]


def measure(release: str, file: str) -> dict[str, float]:
    """In a process of that release. The last cell is the one that is added."""
    with np.load(file) as cells:
        (test_pairs, pairs), (test_values, values) = (
            np.split(cells[name], [LARGE["cells"] // 20]) for name in ("pairs", "values")
        )

    def fitted(count: int | None) -> boxnorm.MatrixCompletion:
        return boxnorm.MatrixCompletion(**FIXED).fit(pairs[:count], values[:count])

    def list_once(model: boxnorm.MatrixCompletion) -> float:
        return timed(model.recommend_new, np.array([[-1, pairs[0, 1]]]), values[:1])[0]

    def rmse(model: boxnorm.MatrixCompletion) -> float:
        return float(np.sqrt(np.mean((model.predict(test_pairs) - test_values) ** 2)))

    list_once(fitted(20_000).partial_fit(pairs[-1:], values[-1:]))  # compiles the loops
    model = fitted(-1)
    first, *later = (list_once(model) for _ in range(1 + RUNS))
    figures = {"first": first, "list": median(later)}
    if release == "today":
        figures["update"] = timed(model.partial_fit, pairs[-1:], values[-1:])[0]
        figures["cold"], cold = timed(fitted, None)
        figures |= {"rmse": rmse(model), "cold_rmse": rmse(cold)}
    return figures


def demo(folder: str) -> list[bool]:
    def seconds(release: str, environment: dict[str, str]) -> float:
        (own := Path(folder, release)).mkdir()
        return command(["demo"], environment | {"NUMBA_CACHE_DIR": str(own / "loops")}, str(own))

    then, now = (seconds(*release) for release in environments().items())
    claim = f"A first `boxnorm demo` takes {now:.0f} s, {now / then:.2f} of 0.2.0's time."
    return [judge(claim, now <= then / 2, "at most half")]


def main(names: Sequence[str]) -> bool:
    describe_machine()
    for environment in environments().values():
        compileall.compile_dir(environment["PYTHONPATH"].split(os.pathsep)[0], quiet=1)
    parts, verdicts = {"shell": shell, "large": large, "demo": demo}, []
    for name in names or parts:
        with TemporaryDirectory() as folder:
            verdicts += parts[name](folder)
    return all(verdicts)


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        sys.exit(not main(sys.argv[1:]))
