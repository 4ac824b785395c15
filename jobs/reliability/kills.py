"""SIGKILL at random moments of ingest, of a fit, and of a fit that does little but checkpoint.

    python -m jobs.reliability.kills [--trials 50] [--seed 0]

After each kill, whatever opens must be whole and right, and a resumed job must end where an
undisturbed one does. Every other trial writes over an earlier store or model.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

from boxnorm import StorageError, load
from boxnorm.cli import main as boxnorm
from boxnorm.datasets.simulated import star_ratings
from boxnorm.storage.store import open_store
from jobs.harness import judge

TOL = 1e-4
SETTINGS = f"--norm trace --lam 30,8 --rank none --pattern 0 --cv 0.1 --tol {TOL} --n-jobs 1"
FIT = f"fit ../new.zarr --out out --no-tracking {SETTINGS}"
COMMANDS = {
    "ingest": "ingest ../new.csv out --block-cells 5000",
    "fit": f"{FIT} --checkpoint-every 0.1",
    "checkpoints": f"{FIT} --checkpoint-every 0",
}

# A child starts with all this imported, so that the kills fall in the work and not in the imports.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["boxnorm.cli.foreground", "boxnorm.io.ingest", "zarr"])


def child(folder: Path, command: str, started) -> None:
    os.chdir(folder)
    sys.stdout = sys.stderr = Path("said.txt").open("w", buffering=1)  # noqa: SIM115
    started.set()
    sys.exit(boxnorm([*command.split(), "--json"]))


def run(command: str, kill_after: float | None = None) -> tuple[int, float]:
    """The exit status, and the seconds taken."""
    started = processes.Event()
    process = processes.Process(target=child, args=(Path.cwd(), command, started))
    process.start()
    started.wait()
    began = perf_counter()
    process.join(kill_after)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), Path("said.txt").read_text()
    return process.exitcode, perf_counter() - began


def content(path: str, is_store: bool) -> float | None:
    """A number that depends on all of a store or model, or None if there is none at the path."""
    if not Path(path).exists():
        return None
    if is_store:
        cells = open_store(path).cells()
        return float(np.sin(cells.rows * 7.0 + cells.cols) @ cells.values)
    model = load(path)
    assert np.isfinite(model.predict([[1, 1]])).all()
    return model.objective_


def trial(phase: str, replacing: bool, moment: float, known: dict) -> str:
    """What the kill left. Anything wrong is an exception."""
    is_store = phase == "ingest"
    old, new = known[is_store]
    if replacing:
        shutil.copytree("../old.zarr" if is_store else "../old.model", "out")
    run(COMMANDS[phase], kill_after=moment)
    found = content("out", is_store)
    if found is None and replacing:  # killed between the two renames
        (kept,) = Path().glob(".out.*.old")
        found = content(str(kept), is_store)
    assert found in (new, old if replacing else None), f"{found} is neither {old} nor {new}"
    if found == new:
        return "the new one"
    jobs = [file.parent.name for file in Path().glob("boxnorm-jobs/*/job.json")]
    run(f"resume {jobs[0]}" if jobs else COMMANDS[phase])
    assert abs(content("out", is_store) / new - 1) <= TOL
    return f"{'the old one' if replacing else 'nothing'}, then {'resumed' if jobs else 'run again'}"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, left, wrong = np.random.default_rng(args.seed), Counter(), 0
    with TemporaryDirectory() as root, chdir(root):
        for seed, name in enumerate(("old", "new")):
            cells = star_ratings(users=1200, items=300, per_user=40, seed=seed)
            table = {"user": cells.rows + 1, "item": cells.cols + 1, "rating": cells.values}
            pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
            run(f"ingest {name}.csv {name}.zarr --block-cells 5000")
            run(f"fit {name}.zarr --out {name}.model --no-tracking {SETTINGS}")
        known = {
            is_store: [content(f"{name}.{kind}", is_store) for name in ("old", "new")]
            for is_store, kind in ((True, "zarr"), (False, "model"))
        }
        lasts = {}
        for phase, command in COMMANDS.items():
            with TemporaryDirectory(dir=root) as folder, chdir(folder):
                lasts[phase] = run(command)[1]
        for number in range(args.trials):
            phase = list(COMMANDS)[number % len(COMMANDS)]
            moment = rng.uniform(0, 1.05 * lasts[phase])
            with TemporaryDirectory(dir=root) as folder, chdir(folder):
                try:
                    left[f"{phase}: {trial(phase, number % 2 == 1, moment, known)}"] += 1
                except (AssertionError, StorageError, ValueError) as error:
                    wrong += 1
                    print(f"trial {number}, {phase} killed after {moment:.3f} s: {error!r}")
    print(json.dumps(dict(sorted(left.items())), indent=2))
    return judge(f"{wrong} of {args.trials} kills left something wrong (none may)", not wrong)


if __name__ == "__main__":
    sys.exit(not main())
