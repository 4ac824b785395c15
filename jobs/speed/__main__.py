"""Run the speed benchmarks, and write their table and a plot of error against time.

    python -m jobs.speed [--rscript PATH] [--peer-python PATH] [NAME ...]

A NAME stands for jobs/speed/NAME.py, and the default is all of them, which takes most of an hour.
Each runs in a process of its own. The page keeps the last results of those that are not run, and
has a table for each kind of machine. Nothing is installed: a peer whose program is not given is
left out.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from jobs.harness import machine

HERE = Path(__file__).parent
SCRIPTS = [path.stem for path in sorted(HERE.glob("[a-z]*.py"))]
COLOURS = {"boxnorm": "C0", "softImpute": "C4", "LIBMF": "C1", "cmfrec": "C2", "Spark ALS": "C3"}
VERDICTS = {True: "met", False: "**missed**", None: ""}

Results = dict[str, list[dict[str, Any]]]  # by script, what it gave to `harness.keep`


def run(name: str, peers: dict[str, str]) -> list[dict[str, Any]]:
    print(f"\n{name}", flush=True)
    with TemporaryDirectory() as folder:
        (file := Path(folder, "results")).touch()
        env = os.environ | peers | {"BOXNORM_RESULTS": str(file)}
        status = subprocess.call([sys.executable, "-m", f"jobs.speed.{name}"], env=env)
        records = [json.loads(line) for line in file.read_text().splitlines()]
    if status and not any(record.get("met") is False for record in records):
        records.append({"claim": f"the script failed with status {status}", "met": False})
    return records


def page(machines: dict[str, Results]) -> str:
    lines = [
        "# Speed",
        "",
        "Written by `python -m jobs.speed`. Each ratio is from one run of its script, whose",
        f"first lines give the method. The plot is from {next(iter(machines))}.",
        "",
        "![Error against time, for boxnorm and its peers](speed.png)",
    ]
    for title, results in machines.items():
        lines += ["", f"## {title}", "", "| script | result | target |", "|---|---|---|"]
        lines += [
            f"| [{name}](../jobs/speed/{name}.py) | {record['claim']} | {VERDICTS[record['met']]} |"
            for name, kept in sorted(results.items())
            for record in kept
            if "claim" in record
        ]
    return "\n".join([*lines, ""])


def plot(results: Results) -> Figure:
    """A panel for each piece of work. A line joins the solver's runs that no quicker one beats."""
    panels: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for record in (record for kept in results.values() for record in kept if "runs" in record):
        panels[record["work"], record["error"]][record["solver"]] = sorted(record["runs"])
    height = max(-(-len(panels) // 2), 1)
    figure = Figure(figsize=(10, 3.4 * height), layout="constrained")
    for n, ((work, error), solvers) in enumerate(sorted(panels.items()), 1):
        axes = figure.add_subplot(height, 2, n, title=work, xlabel="seconds", ylabel=error)
        for solver, runs in solvers.items():
            front = [run for i, run in enumerate(runs) if all(run[1] < y for _, y in runs[:i])]
            axes.plot(*zip(*front, strict=True), "o-", label=solver, color=COLOURS.get(solver))
        axes.set(xscale="log", yscale="linear" if "RMSE" in error else "log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCRIPTS))
    parser.add_argument("--rscript", help="An Rscript that has softImpute and recosystem.")
    parser.add_argument("--peer-python", help="A Python that has pyspark, pyarrow and cmfrec.")
    parser.add_argument("--out", type=Path, default=HERE.parents[1] / "docs", metavar="FOLDER")
    args = parser.parse_args()
    if unknown := set(args.names) - set(SCRIPTS):
        parser.error(f"there is no benchmark {unknown.pop()!r}; there are {', '.join(SCRIPTS)}")
    given = {"RSCRIPT": args.rscript, "PEER_PYTHON": args.peer_python}
    peers = {variable: path for variable, path in given.items() if path}

    args.out.mkdir(parents=True, exist_ok=True)
    store, names = args.out / "speed.json", args.names or SCRIPTS
    machines: dict[str, Results] = json.loads(store.read_text()) if store.exists() else {}
    results = machines.setdefault(machine(), {})
    for name in names:
        results[name] = run(name, peers)
        store.write_text(json.dumps(machines, indent=1) + "\n")
        (args.out / "speed.md").write_text(page(machines))
        plot(next(iter(machines.values()))).savefig(args.out / "speed.png", dpi=100)
    return not any(record.get("met") is False for name in names for record in results[name])


if __name__ == "__main__":
    sys.exit(not main())
