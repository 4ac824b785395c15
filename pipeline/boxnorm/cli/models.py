"""The commands that put a saved model to use, from `predict` to `publish`."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from boxnorm.cli.flags import (
    Command,
    add_cluster,
    add_flags,
    add_settings,
    add_tracking,
    checked,
    names,
    settings_from,
)
from boxnorm.cli.notes import Notes, status
from boxnorm.cli.output import aligned, describe_fit, show
from boxnorm.errors import InputError
from boxnorm.settings import AUTO, CompletionSettings, Layout
from boxnorm.settings.fields import number, one_of, whole
from boxnorm.settings.recipe import Data, SingleFitSettings
from boxnorm.settings.unused import ignored

log = logging.getLogger("boxnorm")


CELL_LAYOUT = names(Layout) - {"task", "target", "time_column"}


def declare(command: Command) -> None:
    for add_own_flags, run, summary in (
        (
            predict_flags,
            run_predict,
            "predict pairs of ids, or a task's examples, as CSV on stdout",
        ),
        (coefficients_flags, run_coefficients, "list each task's coefficients, as CSV on stdout"),
        (recommend_flags, run_recommend, "list the best columns for each row, as CSV on stdout"),
        (update_flags, run_update, "add cells to a model, and solve again from where it stands"),
        (publish_flags, run_publish, "log a model to MLflow, for its registry and its server"),
    ):
        parser = command(run, summary)
        parser.add_argument("model", metavar="MODEL", help="A folder from `fit --out`.")
        add_own_flags(parser)


def predict_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "pairs",
        metavar="PAIRS",
        help="A row id and a column id on each line; or a table with the task and its features.",
    )
    reading = add_settings(
        parser, Layout, "reading files", only=("row_column", "col_column", "decimal", "encoding")
    )
    reading.add_argument(
        "--task",
        dest="task_column",
        metavar="COLUMN",
        help="The column of task labels, if not the one that the model was fitted with.",
    )
    parser.add_argument(
        "--every-task",
        action="store_true",
        help="The table has features alone: predict each of its lines for every task.",
    )


def run_predict(args: Namespace, notes: Notes) -> None:
    import pyarrow as pa

    from boxnorm.cli.tables import print_tables
    from boxnorm.fitting.persistence import load_fit
    from boxnorm.fitting.registry import predictor_for
    from boxnorm.fitting.serving import Query

    fit = load_fit(args.model)
    if not (predictor := predictor_for(fit.model.problem)):
        raise InputError(
            f"{args.model} is a model of the kind {fit.model.problem!r}; load it in Python"
        )
    layout = settings_from(args, Layout)
    query = Query(args.model, args.pairs, layout, args.task_column, args.every_task)
    columns, unknown = predictor.predict_file(fit.model, query)
    table = pa.table(columns)
    if unknown:
        log.warning(
            f"{unknown:,} of {len(table):,} lines have an id that the model does not know; "
            "they get the mean, plus what is known"
        )
    print_tables(args, notes, [table], {"n_unknown": unknown})


def coefficients_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--clusters",
        nargs="?",
        const=AUTO,
        type=checked(whole(1) | one_of(AUTO)),
        metavar="N",
        help="Add each task's cluster, of N or of as many as fit best.",
    )


def run_coefficients(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.tables import print_tables
    from boxnorm.multitask.serving import coefficient_table

    print_tables(args, notes, [coefficient_table(args.model, args.clusters)], {})


def recommend_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--top", type=checked(whole(1)), default=10, metavar="N", help="Columns for each row. [10]"
    )
    whom = parser.add_argument_group("for whom (default: every row)").add_mutually_exclusive_group()
    whom.add_argument("--row", nargs="+", action="extend", metavar="ID", help="These rows.")
    whom.add_argument("--rows", metavar="FILE", help="The rows that this file lists.")
    whom.add_argument(
        "--new", metavar="FILE", help="New rows, from their ratings. The model is not changed."
    )
    whom.add_argument(
        "--similar",
        nargs="*",
        action="extend",
        metavar="ID",
        help="In place of rows: list the columns most like these, or like each one.",
    )
    whom.add_argument(
        "--test",
        metavar="FILE",
        help="In place of a list: NDCG and recall on these cells, beside the most rated columns'.",
    )
    parser.add_argument(
        "--relevant",
        type=checked(number()),
        metavar="X",
        help="With --test, the least value that counts (default: the test values' mean).",
    )
    among = parser.add_argument_group("among what (default: the columns that a row has not rated)")
    among.add_argument("--include-rated", action="store_true", help="The rated columns too.")
    among.add_argument("--candidates", metavar="FILE", help="Only the columns that this lists.")
    among.add_argument("--exclude", metavar="FILE", help="Never the columns that this lists.")
    among.add_argument(
        "--exclude-pairs", metavar="FILE", help="Never these pairs of a row id and a column id."
    )
    add_settings(parser, CompletionSettings, "running", only=["n_jobs"])
    add_settings(parser, Layout, "reading files", only=CELL_LAYOUT)


def run_recommend(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.tables import print_tables
    from boxnorm.fitting.persistence import load_fit
    from boxnorm.io.model_inputs import read_id_list, read_like, read_pairs_like
    from boxnorm.io.options import check_options
    from boxnorm.recommendation.list_model import list_model_of
    from boxnorm.recommendation.lists import Request, TopLists
    from boxnorm.recommendation.testing import ranking_scores

    fit, layout = load_fit(args.model, lasting=True), settings_from(args, Layout)
    lists = args.rows, args.candidates, args.exclude
    check_options(layout, [args.test, args.new], pairs=[args.exclude_pairs], ids=lists)
    model = list_model_of(fit, settings_from(args, CompletionSettings).n_jobs)
    (row_ids, col_ids), ids = model.ids, args.row
    names = row_ids.name, col_ids.name
    if fit.facts.get("holdout_kept") and not (args.test or args.new) and args.similar is None:
        log.warning("the model has not seen its --holdout, so it may offer those rated columns")

    pairs = read_pairs_like(args.exclude_pairs, layout, names) if args.exclude_pairs else None
    candidates, excluded = (
        read_id_list(path, "col", col_ids, layout) if path else None
        for path in (args.candidates, args.exclude)
    )
    request = Request(
        args.top, not args.include_rated, candidates, excluded, pairs, relevant=args.relevant
    )
    of_cells = replace(layout, implicit=model.implicit)
    if args.test:
        scores = ranking_scores(model, read_like(args.test, of_cells, names), request)
        show(args, scores, describe_ranking(scores))
        return
    if args.similar is not None:
        similar = model.similarity().lists(args.similar or None, request, model.n_jobs)
        print_tables(args, notes, similar.tables(), {})
        return
    new = read_like(args.new, of_cells, names) if args.new else None
    if args.rows:
        ids = read_id_list(args.rows, "row", row_ids, layout)
    top = TopLists(model.ranker(request, new), ids, request, model.n_jobs)
    print_tables(args, notes, top.tables(), {"n_unknown": top.n_unknown})


def describe_ranking(scores: dict[str, Any]) -> str:
    def line(prefix: str) -> str:
        ndcg, recall, n = scores[f"{prefix}ndcg"], scores[f"{prefix}recall"], scores["n"]
        return f"NDCG@{n} {ndcg:.4f}, recall@{n} {recall:.4f}"

    rows = "{n_rows:,} rows with a value of {relevant:.4g} or more".format(**scores)
    return aligned({"test": rows, "model": line(""), "popularity": line("popularity_")})


def update_flags(parser: ArgumentParser) -> None:
    file = parser.add_argument(
        "file", metavar="[FILE]", help="New cells. Each replaces a known one's value."
    )
    file.required = False  # with nargs="?", Python 3.11 would not take it after a flag
    parser.add_argument("--out", metavar="FOLDER", help="Save here, and leave MODEL as it is.")
    add_flags(parser, SingleFitSettings, "overwrite", "test")
    sides = parser.add_argument_group("side features (each adds or replaces those of its ids)")
    add_flags(sides, Data, "row_features", "col_features")
    add_cluster(parser)
    add_tracking(parser, optional=True)
    solving = ("tol", "max_iter", "max_time", "n_jobs")
    add_settings(parser, CompletionSettings, "solving (default: as the model was)", only=solving)
    add_settings(parser, Layout, "reading files", only={*CELL_LAYOUT, "time_column"})


def run_update(args: Namespace, notes: Notes) -> None:
    from boxnorm.fitting.persistence import Outdated

    if not (args.file or args.row_features or args.col_features):
        raise InputError("there is nothing to add; give a FILE, --row-features or --col-features")
    if args.overwrite and not args.out:
        raise InputError("--overwrite goes with --out")
    while True:
        try:
            result = update_once(args, notes)
            break
        except Outdated:
            log.info(f"another writer has replaced {args.model}, so the newer model is updated")
    added = (
        "added {n_added:,} values, which replace {n_replaced:,}, "
        "with {n_new_rows:,} new rows and {n_new_cols:,} new columns"
    )
    show(args, result, f"{added.format(**result)}\n{describe_fit(result)}")


def update_once(args: Namespace, notes: Notes) -> dict[str, Any]:
    from boxnorm.cli.connections import client_for, fit_tracker
    from boxnorm.experiments.single_fit import Saver
    from boxnorm.fitting.persistence import check_updates_held, load_fit, seal_at
    from boxnorm.fitting.update import update_for
    from boxnorm.io.model_inputs import read_like
    from boxnorm.io.options import check_options
    from boxnorm.io.side_features import tables_of
    from boxnorm.storage.archive import check_replaceable
    from boxnorm.storage.filesystem import located

    layout, out = settings_from(args, Layout), args.out or args.model
    sides = args.row_features, args.col_features
    check_options(layout, [args.file, args.test], ids=sides, timed=bool(args.file))
    earlier = load_fit(args.model, lasting=True)
    update = update_for(earlier)
    if layout.time_column and not earlier.cells().has_times:
        raise ignored("--time-column", "the model's cells have no times")
    check_replaceable(out, "model")
    replaces = seal_at(out) if args.overwrite else None
    given = {name: getattr(args, name) for name in names(CompletionSettings) if name in args}
    with status("reading", notes) as progress:
        more = read_like(args.file, layout, earlier.model.id_names) if args.file else None
        untimed = replace(layout, time_column=None)
        test = read_like(args.test, untimed, earlier.model.id_names) if args.test else None
        tables = tables_of(args.row_features, args.col_features, layout.encoding)
        pending = update(earlier, earlier.settings | given, more, tables, test)
        if str(located(out)) not in earlier.seals:
            allowed = replaces, *earlier.seals.values()
            replaces = check_updates_held(out, pending.inputs.data, allowed)
        saver = Saver(out, replaces, earlier)
        tracked = fit_tracker(args, f"update of {PurePath(args.model).name}")
        with client_for(args.workers, args.scheduler, args.worker_memory) as client:
            pending.settings.client = client
            fit = pending.run([progress, saver, *filter(None, [tracked])])
    return fit.summary() | {"run_id": tracked and tracked.id, "model": out}


def publish_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="Register it under this name, as the next version.")
    parser.add_argument("--run", metavar="RUN_ID", help="Add it to this run (default: a new one).")
    parser.add_argument(
        "--out", metavar="FOLDER", help="Write the MLflow model here instead, and log nothing."
    )
    parser.add_argument(
        "--landmarks",
        action="store_true",
        help="Allow a kernel model, which holds the features of some training examples.",
    )
    add_tracking(parser, jobs=False)


def run_publish(args: Namespace, notes: Notes) -> None:
    import shlex

    from boxnorm.fitting.persistence import load_fit
    from boxnorm.tracking.publishing import publish
    from boxnorm.tracking.tracker import Tracking

    if args.landmarks and not load_fit(args.model).settings.get("kernel"):
        raise ignored("--landmarks", f"{args.model} has no kernel")
    where = {"experiment": args.experiment, "run_id": args.run}
    uri = publish(args.model, args.name, args.out, landmarks=args.landmarks, **where)
    store = "" if args.out else f"MLFLOW_TRACKING_URI={shlex.quote(Tracking.of(None).uri)} "
    serve = f"{store}mlflow models serve -m {shlex.quote(uri)} --env-manager local --port 5001"
    show(args, {"uri": uri}, aligned({"published": uri, "serve it": serve}))
