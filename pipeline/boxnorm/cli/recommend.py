"""`boxnorm recommend`."""

import logging
from argparse import Namespace
from typing import Any

from boxnorm.cli.common import aligned, show
from boxnorm.cli.grammar.flags import settings_from
from boxnorm.cli.notes import Notes
from boxnorm.cli.tables import print_tables
from boxnorm.completion.loading import load_completion
from boxnorm.completion.model.fold_in import with_new_rows
from boxnorm.completion.model.ranking_metrics import ranking_scores
from boxnorm.completion.model.recommending import Recommender, Request, similar
from boxnorm.io.model_inputs import read_id_list, read_like, read_pairs_like
from boxnorm.io.options import check_options
from boxnorm.settings import CompletionSettings, Layout

log = logging.getLogger("boxnorm")


def run(args: Namespace, notes: Notes) -> None:
    fit, layout = load_completion(args.model), settings_from(args, Layout)
    lists = args.rows, args.candidates, args.exclude
    check_options(layout, [args.test, args.new], pairs=[args.exclude_pairs], ids=lists)
    model, n_jobs = fit.model, settings_from(args, CompletionSettings).n_jobs
    names, ids = model.id_names, args.row
    if fit.facts.get("holdout_kept") and not (args.test or args.new) and args.similar is None:
        log.warning("the model has not seen its --holdout, so it may offer those rated columns")

    def columns(path: str | None) -> Any:
        return read_id_list(path, "col", model.cols.ids, layout) if path else None

    pairs = read_pairs_like(args.exclude_pairs, layout, names) if args.exclude_pairs else None
    request = Request(
        args.top, not args.include_rated, columns(args.candidates), columns(args.exclude), pairs
    )
    if args.test:
        test = read_like(args.test, layout, names)
        scores = ranking_scores(model, test, request, args.relevant, n_jobs)
        show(args, scores, describe(scores))
        return
    if args.similar is not None:
        finder = similar(model, args.similar or None, request, n_jobs)
        print_tables(args, notes, finder.tables(("col", "similar")), {})
        return
    if args.new:
        model = with_new_rows(model, read_like(args.new, layout, names))
    elif args.rows:
        ids = read_id_list(args.rows, "row", model.rows.ids, layout)
    recommender = Recommender(model, ids, request, n_jobs)
    print_tables(args, notes, recommender.tables(), {"n_unknown": recommender.n_unknown})


def describe(scores: dict[str, Any]) -> str:
    def line(prefix: str) -> str:
        ndcg, recall, n = scores[f"{prefix}ndcg"], scores[f"{prefix}recall"], scores["n"]
        return f"NDCG@{n} {ndcg:.4f}, recall@{n} {recall:.4f}"

    rows = "{n_rows:,} rows with a value of {relevant:.4g} or more".format(**scores)
    return aligned({"test": rows, "model": line(""), "popularity": line("popularity_")})
