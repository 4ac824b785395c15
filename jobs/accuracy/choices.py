"""`ChoiceModel` with defaults beside bayesm's hierarchical Bayes, on two choice studies.

    RSCRIPT=Rscript python -m jobs.accuracy.choices [NAME...] [--keep FOLDER] [--validation]

Each person's last questions test. With `--validation` those are set aside, and the ones before them
test. bayesm takes about a minute on each study, and `--keep` stores its results for a later run.
Times are CPU seconds, after a small fit has loaded our compiled code.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd

import boxnorm
from jobs.harness import ONE_THREAD, PEERS, data_path, describe_machine, judge, peer

# The columns of the person, the question and the choice, and how many questions test
STUDIES = {
    "camera": ("respondent", "question", "chosen", 4),
    "electricity": ("id", "obsID", "choice", 3),
}
KEYS = ["task", "set", "chosen"]


def study(name: str, validation: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(training, test), each with the `KEYS` and then the attributes."""
    *keys, n_tested = STUDIES[name]
    table = pd.read_csv(data_path(f"choice/{name}.csv.gz")).drop(columns="alt")
    table = table.rename(columns=dict(zip(keys, KEYS, strict=True)))
    table["task"] = pd.factorize(table.task, sort=True)[0] + 1
    from_end = table.groupby("task")["set"].rank(method="dense", ascending=False)
    from_end -= n_tested * validation
    return table[from_end > n_tested], table[from_end.between(1, n_tested)]


def bayesm(train: pd.DataFrame, test: pd.DataFrame, path: Path) -> tuple[float, np.ndarray] | None:
    """Its seconds, and its probability of each test line."""
    if not path.exists():
        if not (rscript := peer("RSCRIPT")):
            return None
        with TemporaryDirectory() as folder:
            files = [f"{folder}/{name}.csv" for name in ("train", "test", "out")]
            train.to_csv(files[0], index=False)
            test.to_csv(files[1], index=False)
            command = [rscript, str(PEERS / "bayesm.R"), *files]
            seconds = float(subprocess.check_output(command, env=os.environ | ONE_THREAD))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps([seconds, np.loadtxt(files[2]).tolist()]))
    seconds, probabilities = json.loads(path.read_text())
    return seconds, np.array(probabilities)


def ours(train: pd.DataFrame, test: pd.DataFrame) -> tuple[float, np.ndarray]:
    def fitted(lines: pd.DataFrame) -> "boxnorm.ChoiceModel":
        model = boxnorm.ChoiceModel(n_jobs=1)
        return model.fit(lines.drop(columns="chosen"), lines.chosen, task="task", choice_set="set")

    fitted(train[train.task <= 20])
    began = process_time()
    model = fitted(train)
    return process_time() - began, model.predict_proba(test.drop(columns="chosen"))


def scores(label: str, test: pd.DataFrame, seconds: float, p: np.ndarray) -> tuple[float, ...]:
    """The hit rate, the log loss and the seconds."""
    likeliest = test.assign(p=p).groupby(["task", "set"]).p.idxmax()
    hits, loss = test.chosen[likeliest].mean(), -np.log(p[test.chosen == 1]).mean()
    print(f"{label:10}hit rate {hits:.4f}, log loss {loss:.4f}, {seconds:.2f} s")
    return hits, loss, seconds


def race(name: str, validation: bool, folder: Path) -> bool:
    print(f"\n{name}", flush=True)
    train, test = study(name, validation)
    result = bayesm(train, test, folder / f"{name}{'-validation' if validation else ''}.json")
    own = scores("boxnorm", test, *ours(train, test))
    if result is None:
        return True
    theirs = scores("bayesm", test, *result)
    hits, loss, time = own[0] - theirs[0], own[1] / theirs[1] - 1, own[2] / theirs[2]
    met = judge(f"{name}: hit rate {hits:+.4f} (at least -0.005)", hits >= -0.005)
    met &= judge(f"{name}: log loss {loss:+.1%} (at most +2%)", loss <= 0.02)
    return met & judge(f"{name}: {time:.3f} of bayesm's time (at most 0.04)", time <= 0.04)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(STUDIES), metavar="NAME")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--validation", action="store_true")
    args = parser.parse_args()
    describe_machine()
    with TemporaryDirectory() as scratch:
        results = [race(name, args.validation, args.keep or Path(scratch)) for name in args.names]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
