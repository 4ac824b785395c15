"""The command `recommend`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from boxnorm.cli.flags import Command, add_cluster, add_flags, add_settings, settings_from
from boxnorm.cli.models import model_command
from boxnorm.cli.notes import Notes
from boxnorm.cli.output import aligned, ranking_figures, show
from boxnorm.cli.predict import answer
from boxnorm.plurals import counted
from boxnorm.settings.recipe import RANKING
from boxnorm.settings.steps import RecommendSettings
from boxnorm.settings.unused import ignored


def declare(command: Command) -> None:
    summary = "list the best columns for each row, as CSV on stdout or in a file"
    recommend_flags(model_command(command, run_recommend, summary))


def recommend_flags(parser: ArgumentParser) -> None:
    add_flags(parser, RecommendSettings, "top", "out")
    whom = parser.add_argument_group("for whom (default: every row)").add_mutually_exclusive_group()
    add_flags(whom, RecommendSettings, "row", nargs="+", action="extend")
    add_flags(whom, RecommendSettings, "rows", "new")
    add_flags(whom, RecommendSettings, "similar", nargs="*", action="extend")
    add_flags(whom, RecommendSettings, "test")
    among = "among what (default: the columns that a row has no cell in)"
    for title, only in {
        "for a model of ratings": ("order", "relevant"),
        "more in the answer": ("explain", "labels"),
        among: ("include_rated", "candidates", "exclude", "exclude_pairs"),
        "reading files": RecommendSettings.reading,
    }.items():
        add_settings(parser, RecommendSettings, title, only)
    where = add_cluster(parser)
    where.description = "Workers need --out, and write that file themselves."
    add_flags(where, RecommendSettings, "n_jobs")


def run_recommend(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.tables import also_write
    from boxnorm.experiments.steps.scoring import Lists

    settings = settings_from(args, RecommendSettings)
    if args.workers or args.scheduler:
        settings.refuse(["n_jobs"], "the lists are made on the cluster's threads")
        if here := settings.given("new", "test"):
            cluster = "--workers" if args.workers else "--scheduler"
            raise ignored(cluster, f"the cells of --{here[0]} are read and served here")
    if not settings.test:
        answer(args, notes, lambda: Lists(settings))
        return
    scores = Lists(settings).ranking_scores()
    figures = [name + end for name in RANKING for end in ("", "_se") if name + end in scores]
    lines = [
        {"lists": label} | {name: scores[prefix + name] for name in figures}
        for label, prefix in (("model", ""), ("most popular", "popularity_"))
    ]
    also_write(args, ["lists", *figures], lines)
    show(args, scores, describe_ranking(scores))


def describe_ranking(scores: dict[str, Any]) -> str:
    test = f"{counted(scores['n_cells'], 'cell')} of {counted(scores['n_rows'], 'row')}"
    if "relevant" in scores:
        test += f", with a value of {scores['relevant']:.4g} or more"
    model, popular = (ranking_figures(scores, own, scores["n"]) for own in ("", "popularity_"))
    return aligned({"test": test, "model": model, "most popular": popular})
