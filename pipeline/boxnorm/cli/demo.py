"""`boxnorm demo`."""

from argparse import Namespace
from typing import Any

from boxnorm.cli.flags import (
    Command,
    add_tracking,
)
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show
from boxnorm.settings import CompletionSettings

STORE = "boxnorm-demo.zarr"
PLAIN = {"pattern": 0, "rank": None, "cv": 0.1}
PATTERN = {"pattern": 32, "row_pattern_strength": 0.2, "col_pattern_strength": 0.2}

# Validation picks each lam from a short list, which keeps the demo short too.
MODELS: dict[str, dict[str, Any]] = {
    "frobenius": {**PLAIN, "norm": "frobenius", "lam": 10},
    "trace": {**PLAIN, "norm": "trace", "lam": [5, 7, 10]},
    "elastic-net": {**PLAIN, "norm": "elastic-net", "gamma": 0.0003, "lam": [5, 7, 10]},
    "k-support": {**PLAIN, "norm": "k-support", "k": 2, "lam": [0.006, 0.012, 0.024]},
    "box": {**PLAIN, "k": 2, "a": 0.002, "lam": [0.006, 0.012, 0.024]},
    "box + pattern": {
        **PLAIN,
        **PATTERN,
        "k": 2,
        "a": 0.002,
        "lam": [0.004, 0.008, 0.016],
        "rank": 8,
    },
}

NEXT = f"""Next:
  boxnorm ui                  compare these runs in the MLflow UI
  boxnorm fit {STORE} --holdout 0.1 --out demo.model
  boxnorm fit ratings.csv     your own file: a row id, a column id and a value on each line
  boxnorm fit ml-1m --holdout 0.1     MovieLens 1M, downloaded"""


def declare(command: Command) -> None:
    demo = command(run_demo, "compare the norms on made-up ratings, through Zarr, Dask and MLflow")
    add_tracking(demo, optional=True)


def run_demo(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.connections import client_for, fit_tracker
    from boxnorm.datasets.simulated import star_ratings
    from boxnorm.experiments.tables import as_columns
    from boxnorm.fitting.driver import fit_model
    from boxnorm.fitting.listeners import Listener
    from boxnorm.fitting.problem import Inputs
    from boxnorm.storage.store import ingest, open_store

    results: dict[str, dict[str, Any]] = {}
    with status("writing the store") as progress:
        facts = ingest(star_ratings(users=1500, items=400, per_user=50, seed=0), STORE, None)
        inputs = Inputs(open_store(STORE), test=0.2)
        progress.say("starting two Dask workers")
        with client_for(workers=2) as client:
            for label, given in MODELS.items():
                progress.prefix = f"{label}: "
                progress.say(
                    "starting (the first run compiles the loops)" if not results else "starting"
                )
                tracked = fit_tracker(args, f"demo: {label}")
                listeners: list[Listener] = [progress, tracked] if tracked else [progress]
                settings = CompletionSettings.parse({**given, "client": client})
                fit = fit_model(settings, inputs, listeners)
                results[label] = fit.summary() | {"run_id": tracked and tracked.id}

    names = {"test_rmse": ".4f", "rank": "d", "lam": ".3g", "k": ".3g", "a": ".2g", "gap": ".0e"}
    rows = [["norm", "test RMSE", *list(names)[1:]]] + [
        [
            label,
            *("-" if result[n] is None else format(result[n], spec) for n, spec in names.items()),
        ]
        for label, result in results.items()
    ]
    intro = (
        "{n_observed:,} made-up ratings by {n_rows:,} users of {n_cols:,} items are in {store}.\n"
        "Two Dask workers fitted each norm to four fifths of them, and the rest tested it."
    ).format(store=STORE, **facts)
    show(args, {"store": STORE, "fits": results}, f"{intro}\n\n{as_columns(rows)}\n\n{NEXT}")
