"""Run the speed benchmarks, and write docs/speed.md with a plot of error against time.

    python -m jobs.speed [--libmf PATH] [--rscript PATH] [--peer-python PATH] [NAME ...]

A NAME stands for jobs/speed/NAME.py, and the default is all of them, which takes about an hour.
Each runs in a process of its own, and says on the terminal whether it meets its targets. The page
has the latest results of each script. Nothing is installed: a peer that is not given is skipped,
and a script that skips a part or breaks off keeps its earlier results.
"""

import argparse
import ast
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
COLOURS = {"boxnorm": "C0", "LIBMF": "C1", "cmfrec": "C2", "softImpute": "C4"}
COLOURS |= {"Spark on centred ratings": "C3", "Spark on raw ratings": "C5"}
SUBJECTS = {  # a script that is not named here comes last
    "Beside other solvers": ("libmf", "als", "als_large", "softimpute"),
    "How long you wait": ("waits", "waits_in_use", "startup", "compile"),
    "Top lists from clicks": ("clicks",),
    "Using a model": ("predict", "recommend", "update"),
    "Multitask learning": ("multitask", "wide_tasks"),
    "Filling tables": ("imputing",),
    "Large data": ("scale", "ingest", "pass"),
    "On a cluster": ("small_on_cluster", "cluster_ingest", "scoring", "traffic"),
}

Records = list[dict[str, Any]]  # what a script gave to `harness.keep`
Results = dict[str, Records]  # by script


def run(name: str, peers: dict[str, str]) -> tuple[Records, bool]:
    """Its records, and whether it succeeded."""
    print(f"\n{name}", flush=True)
    with TemporaryDirectory() as folder:
        (file := Path(folder, "results")).touch()
        env = os.environ | peers | {"BOXNORM_RESULTS": str(file)}
        status = subprocess.call([sys.executable, "-m", f"jobs.speed.{name}"], env=env)
        return [json.loads(line) for line in file.read_text().splitlines()], not status


def to_keep(earlier: Records, records: Records) -> Records:
    """The new results, unless some are missing and there are earlier ones."""
    if earlier and (not records or any("incomplete" in record for record in records)):
        print("Its earlier results stay on the page.")
        return earlier
    return [record for record in records if "incomplete" not in record]


def section(name: str, records: Records) -> list[str]:
    """The first line of the script's docstring, and its claims."""
    subject = (ast.get_docstring(ast.parse((HERE / f"{name}.py").read_text())) or "").split("\n")[0]
    claims = [f"- {record['claim']}" for record in records if "claim" in record]
    return ["", f"{subject} ([{name}](../jobs/speed/{name}.py))", "", *claims]


def page(results: Results, processor: str) -> str:
    lines = [
        "# Speed",
        "",
        f"Every figure here is from one kind of machine: {processor}. Each ratio is from one",
        "run of the linked script, whose first lines give the method. `python -m jobs.speed`",
        "writes this page. [Benchmarks](benchmarks.md) says how the other tools are set up. It",
        "also has accuracy, the largest fits, and the times beside myFM, missForest and bayesm.",
        "",
        "![Error against time, for boxnorm and its peers](speed.png)",
    ]
    named = {name for names in SUBJECTS.values() for name in names}
    for title, names in (SUBJECTS | {"Other": sorted(set(SCRIPTS) - named)}).items():
        if measured := [name for name in names if results.get(name)]:
            lines += ["", f"## {title}"]
            lines += [line for name in measured for line in section(name, results[name])]
    return "\n".join([*lines, ""])


def plot(results: Results) -> Figure:
    """A panel for each piece of work. A line joins the solver's runs that no quicker one beats."""
    panels: dict[tuple[str, str], dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for record in (record for kept in results.values() for record in kept if "runs" in record):
        panels[record["work"], record["error"]][record["solver"]] += record["runs"]
    figure = Figure(figsize=(4.2 * max(len(panels), 1), 3.6), layout="constrained")
    for n, ((work, error), solvers) in enumerate(sorted(panels.items()), 1):
        axes = figure.add_subplot(1, len(panels), n, xlabel="seconds", ylabel=error)
        axes.set_title(work, fontsize="medium")
        for solver, runs in sorted(solvers.items(), key=lambda item: item[0].lower()):
            runs.sort()
            front = [run for i, run in enumerate(runs) if all(run[1] < y for _, y in runs[:i])]
            axes.plot(*zip(*front, strict=True), "o-", label=solver, color=COLOURS.get(solver))
        axes.set(xscale="log", yscale="linear" if "RMSE" in error else "log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if high > 30 * low else (1, 2, 5)))
        axes.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
        axes.grid(alpha=0.3)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=6, frameon=False)
    return figure


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCRIPTS))
    parser.add_argument("--libmf", help="LIBMF's shared library, built with AVX and OpenMP.")
    parser.add_argument("--rscript", help="An Rscript that has softImpute.")
    parser.add_argument("--peer-python", help="A Python that has cmfrec and pyspark.")
    parser.add_argument("--out", type=Path, default=HERE.parents[1] / "docs", metavar="FOLDER")
    args = parser.parse_args()
    if unknown := set(args.names) - set(SCRIPTS):
        parser.error(f"there is no benchmark {unknown.pop()!r}; there are {', '.join(SCRIPTS)}")
    given = {"LIBMF": args.libmf, "RSCRIPT": args.rscript, "PEER_PYTHON": args.peer_python}
    peers = {variable: path for variable, path in given.items() if path}

    args.out.mkdir(parents=True, exist_ok=True)
    file, failed = args.out / "speed.json", []
    stored = (
        json.loads(file.read_text()) if file.exists() else {"machine": machine(), "results": {}}
    )
    if stored["machine"] != machine():
        parser.error(f"{file} is from {stored['machine']}, not {machine()}; give another --out")
    results: Results = stored["results"]
    for name in args.names or SCRIPTS:
        records, succeeded = run(name, peers)
        results[name] = to_keep(results.get(name, []), records)
        failed += [] if succeeded else [name]
        file.write_text(json.dumps(stored, indent=1) + "\n")
        (args.out / "speed.md").write_text(page(results, stored["machine"]))
        plot(results).savefig(args.out / "speed.png", dpi=100)
    if failed:
        print(f"\nA target was missed, or the script broke off: {', '.join(failed)}")
    return not failed


if __name__ == "__main__":
    sys.exit(not main())
