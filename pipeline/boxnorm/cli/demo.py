"""`boxnorm demo`."""

from argparse import Namespace
from threading import Event
from typing import Any

from boxnorm.cli.flags import (
    Command,
    add_out,
    add_tracking,
)
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import show
from boxnorm.settings import ClickSettings, CompletionSettings, FitSettings

Results = dict[str, dict[str, Any]]  # settings or figures, by the model's label

STORE, CLICKS = "boxnorm-demo.zarr", "boxnorm-demo-clicks.zarr"
PLAIN = {"pattern": 0, "rank": None, "cv": 0.1}
PATTERN = {"pattern": 32, "row_pattern_strength": 0.2, "col_pattern_strength": 0.2}

# Validation picks each lam from a short list, which keeps the demo short too.
MODELS: Results = {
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

EXPONENTS = {"row_weighting": 0.3, "col_weighting": 0.25, "popularity": 0, "count_power": 0}
CLICK_MODELS: Results = {
    "box, rank 16": {**EXPONENTS, "rank": 16, "k": 2, "a": 0.3, "lam": [1, 3]},
    "ridge alone, rank 16": {**EXPONENTS, "rank": 16, "norm": "frobenius", "lam": [3, 10]},
    "a = 0, rank 16": {**EXPONENTS, "rank": 16, "k": 2, "a": 0, "lam": [0.1, 0.3]},
    "a = 0, rank 256": {**EXPONENTS, "rank": 256, "k": 2, "a": 0, "lam": [0.01, 0.03]},
}

NEXT = f"""Next:
  boxnorm ui                  compare these runs in the MLflow UI
  boxnorm fit {STORE} --holdout 0.1 --out demo.model
  boxnorm fit {CLICKS} --out clicks.model && boxnorm recommend clicks.model --row 1
  boxnorm fit ratings.csv     your own file: a row id, a column id and any value on each line
  boxnorm fit ml-1m --holdout 0.1     MovieLens 1M, downloaded"""


def declare(command: Command) -> None:
    demo = command(
        run_demo, "compare the norms on made-up ratings and clicks, through Zarr, Dask and MLflow"
    )
    add_out(demo)
    add_tracking(demo, optional=True)


def run_demo(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.connections import client_for, fit_tracker
    from boxnorm.cli.progress import Status
    from boxnorm.cli.tables import also_write, check_out
    from boxnorm.datasets.simulated import niche_clicks, star_ratings
    from boxnorm.execution.stopping import check
    from boxnorm.execution.threads import Threads
    from boxnorm.fitting.driver import fit_model
    from boxnorm.fitting.listeners import Listener
    from boxnorm.fitting.problem import Inputs
    from boxnorm.storage.store import ingest, open_store

    def fit_each(kind: type[FitSettings], models: Results, store: str, title: str) -> Results:
        results: Results = {}
        line = Status(has_begun.set, progress.display)
        for label, given in models.items():
            line.prefix = f"{title}, {label}: "
            line.say("starting" if results else "starting (the first run compiles the loops)")
            tracked = fit_tracker(args, f"demo: {title}, {label}")
            listeners: list[Listener] = [line, tracked] if tracked else [line]
            settings = kind.parse({**given, "client": client})
            fit = fit_model(settings, Inputs(open_store(store), test=0.2), listeners)
            results[label] = fit.summary() | {"run_id": tracked and tracked.id}
        return results

    def compare(title: str) -> tuple[str, Results]:
        """A small fit takes one worker, so the clicks get the other once the ratings have one."""
        if title == "ratings":
            return title, fit_each(CompletionSettings, MODELS, STORE, title)
        while not has_begun.wait(0.2):
            check()
        return title, fit_each(ClickSettings, CLICK_MODELS, CLICKS, title)

    check_out(args)
    has_begun = Event()
    with status("writing the stores") as progress:
        rated = ingest(star_ratings(users=1500, items=400, per_user=50, seed=0), STORE, None)
        log = niche_clicks(users=3000, items=2000, per_user=24, seed=0)
        clicked = ingest(log, CLICKS, None, implicit=True)
        progress.say("starting two Dask workers")
        with client_for(workers=2) as client, Threads(2) as threads:
            compared = dict(threads.each(compare, ["ratings", "clicks"]))
    fits, lists = compared["ratings"], compared["clicks"]

    sizes = "{n_observed:,} made-up {what} by {n_rows:,} users of {n_cols:,} items are in {store}."
    shape = {"rank": "d", "lam": ".3g", "k": ".3g", "a": ".2g"}
    popular = next(iter(lists.values()))["test_popularity_ndcg"]
    text = [
        sizes.format(what="ratings", store=STORE, **rated),
        "Two Dask workers fitted each norm to four fifths of them, and the rest tested it.\n",
        table(fits, "test RMSE", {"test_rmse": ".4f", **shape, "gap": ".0e"}),
        "\n" + sizes.format(what="clicks", store=CLICKS, **clicked),
        "Here the box norm's a gives, at a low rank, what otherwise takes a high one.\n",
        table(
            lists | {"most popular": {"test_ndcg": popular}},
            "test NDCG@20",
            {"test_ndcg": ".4f", **shape},
        ),
        "\n" + NEXT,
    ]
    lines = [
        own | {"data": data, "model": label}
        for data, results in (("ratings", fits), ("clicks", lists))
        for label, own in results.items()
    ]
    also_write(args, ["data", "model", "test_rmse", "test_ndcg", *shape, "gap"], lines)
    show(args, {"store": STORE, "fits": fits, "clicks": CLICKS, "lists": lists}, "\n".join(text))


def table(results: Results, heading: str, formats: dict[str, str]) -> str:
    """A line for each model. `heading` stands in for the name of the first figure."""
    from boxnorm.experiments.tables import as_columns

    rows = [
        [
            label,
            *("-" if own.get(n) is None else format(own[n], spec) for n, spec in formats.items()),
        ]
        for label, own in results.items()
    ]
    return as_columns([["norm", heading, *list(formats)[1:]], *rows])
