"""A default fit of MovieLens 1M on two running one-thread workers, beside two threads.

    python -m jobs.speed.small_on_cluster

Each is timed from a store to a saved model. A submitted job counts from `submit` until its state
says that it has finished. The three take turns, and their medians count.
"""

import io
import json
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

import numpy as np

from boxnorm import ingest
from boxnorm.cli import main as boxnorm
from jobs.harness import data_path, describe_machine, judge, timed
from jobs.large_stores import warm_cluster

TURNS = 3
RECIPE = '[data]\nsource = "cells.zarr"\n[fit]\nout = "model"\n'


def command(*arguments: str) -> dict:
    with redirect_stdout(io.StringIO()) as printed:
        assert boxnorm([*arguments, "--json"]) == 0
    return json.loads(printed.getvalue())


def main() -> bool:
    describe_machine()
    source = data_path("ml-1m/ratings.csv.gz").resolve()
    with TemporaryDirectory() as folder, chdir(folder), warm_cluster(2) as client:
        ingest(source, "cells.zarr")
        Path("fit.toml").write_text(RECIPE)
        cluster = "--scheduler", client.scheduler.address

        def fit(*where: str) -> None:
            command("fit", "cells.zarr", "--out", "model", "--no-tracking", *where)

        def submit() -> None:
            job = command("submit", "fit.toml", "--no-tracking", "--jobs", "jobs", *cluster)["job"]
            while (status := command("logs", job, "--jobs", "jobs")["status"]) != "finished":
                assert status in ("queued", "running"), status
                sleep(0.1)

        turns = [
            (timed(fit, "--n-jobs", "2")[0], timed(fit, *cluster)[0], timed(submit)[0])
            for _ in range(1 + TURNS)
        ]
    threads, driven, submitted = np.median(turns[1:], axis=0)
    verdicts = []
    for how, seconds in (("`fit --scheduler`", driven), ("`submit`", submitted)):
        cost = f"{seconds:.1f} s, {seconds / threads:.2f} times as long as on two threads"
        verdicts.append(
            judge(f"{how} takes {cost}.", seconds <= 1.3 * threads, "at most 1.3 times")
        )
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
