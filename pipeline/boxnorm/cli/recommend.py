"""The command `recommend`."""

import logging
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from boxnorm.cli.flags import Command, add_settings, checked, flag, settings_from
from boxnorm.cli.models import CELL_LAYOUT, add_labels, model_command
from boxnorm.cli.notes import Notes
from boxnorm.cli.output import aligned, ranking_figures, show
from boxnorm.settings import CompletionSettings, Layout
from boxnorm.settings.fields import number, whole
from boxnorm.settings.unused import ignored

log = logging.getLogger("boxnorm")


def declare(command: Command) -> None:
    summary = "list the best columns for each row, as CSV on stdout"
    recommend_flags(model_command(command, run_recommend, summary))


def recommend_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--top", type=checked(whole(1)), default=10, metavar="N", help="Columns for each row. [10]"
    )
    whom = parser.add_argument_group("for whom (default: every row)").add_mutually_exclusive_group()
    whom.add_argument("--row", nargs="+", action="extend", metavar="ID", help="These rows.")
    whom.add_argument("--rows", metavar="FILE", help="The rows that this file lists.")
    whom.add_argument(
        "--new", metavar="FILE", help="New rows, from their own cells. The model is not changed."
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
        help="In place of lists: how well they find these cells, beside the most popular columns.",
    )
    ratings = parser.add_argument_group("for a model of ratings")
    ratings.add_argument(
        "--order",
        choices=("chance", "prediction"),
        help="By the chance that a row will choose and like a column, or by prediction. [chance]",
    )
    ratings.add_argument(
        "--relevant",
        type=checked(number()),
        metavar="X",
        help="The least value that counts as liked (default: the training values' mean; "
        "among those of --test, their own).",
    )
    answer = parser.add_argument_group("more in the answer")
    answer.add_argument(
        "--explain",
        action="store_true",
        help="Add `because`: the column in the row's history that adds most to each score.",
    )
    add_labels(answer)
    among = parser.add_argument_group("among what (default: the columns that a row has no cell in)")
    among.add_argument("--include-rated", action="store_true", help="The row's own columns too.")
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
    from boxnorm.recommendation.labels import LabelFile, labelled
    from boxnorm.recommendation.list_model import list_model_of
    from boxnorm.recommendation.lists import Request
    from boxnorm.recommendation.testing import ranking_scores

    fit, layout = load_fit(args.model, lasting=True), settings_from(args, Layout)
    lists = args.rows, args.candidates, args.exclude, args.labels
    check_options(layout, [args.test, args.new], pairs=[args.exclude_pairs], ids=lists)
    model = list_model_of(fit, settings_from(args, CompletionSettings).n_jobs)
    refuse_idle_flags(args, model.implicit)
    (row_ids, col_ids), ids = model.ids, args.row
    names = row_ids.name, col_ids.name
    if fit.facts.get("holdout_kept") and not (args.test or args.new) and args.similar is None:
        log.warning("the model has not seen its --holdout, so it may offer rows those columns")

    pairs = read_pairs_like(args.exclude_pairs, layout, names) if args.exclude_pairs else None
    candidates, excluded = (
        read_id_list(path, "col", col_ids, layout) if path else None
        for path in (args.candidates, args.exclude)
    )
    request = Request(
        n=args.top,
        exclude_rated=not args.include_rated,
        candidates=candidates,
        exclude=excluded,
        exclude_pairs=pairs,
        explain=args.explain,
        order=args.order,
        relevant=args.relevant,
    )
    of_cells = replace(layout, implicit=model.implicit)
    if args.test:
        scores = ranking_scores(model, read_like(args.test, of_cells, names), request)
        show(args, scores, describe_ranking(scores))
        return
    if args.similar is not None:
        top, facts = model.similarity().lists(args.similar or None, request, model.n_jobs), {}
    else:
        new = read_like(args.new, of_cells, names) if args.new else None
        if args.rows:
            ids = read_id_list(args.rows, "row", row_ids, layout)
        top = model.top_lists(ids, request, new)
        facts = {"n_unknown": top.n_unknown}
    labels = args.labels and LabelFile(args.labels, layout.encoding)
    print_tables(args, notes, labelled(top.tables(), labels, col_ids), facts)


def refuse_idle_flags(args: Namespace, implicit: bool) -> None:
    """Those that cannot change the answer, given the others and the kind of model."""
    of_ratings, by_prediction = ("order", "relevant"), args.order == "prediction"
    of_rows = ("include_rated", "exclude_pairs", "explain", *of_ratings)
    for holds, idle, reason in (
        (args.similar is not None, of_rows, "--similar lists columns for no row"),
        (args.test, ("explain", "labels"), "--test prints no lists"),
        (implicit, of_ratings, f"{args.model} is a model of clicks"),
        (by_prediction, ("explain",), "a prediction is no sum over a row's history"),
        (by_prediction and not args.test, ("relevant",), "the order is by prediction"),
    ):
        for name in idle if holds else ():
            if (value := getattr(args, name)) is not None and value is not False:
                raise ignored(flag(name), reason)


def describe_ranking(scores: dict[str, Any]) -> str:
    test = "{n_cells:,} cells of {n_rows:,} rows".format(**scores)
    if "relevant" in scores:
        test += f", with a value of {scores['relevant']:.4g} or more"
    model, popular = (ranking_figures(scores, own, scores["n"]) for own in ("", "popularity_"))
    return aligned({"test": test, "model": model, "most popular": popular})
