"""The command `explain`."""

from argparse import Namespace
from typing import Any

from boxnorm.cli.flags import Command, add_out, add_settings, checked, settings_from
from boxnorm.cli.models import add_labels, model_command
from boxnorm.cli.notes import Notes
from boxnorm.cli.output import show
from boxnorm.settings import Layout
from boxnorm.settings.fields import whole


def declare(command: Command) -> None:
    parser = model_command(command, run_explain, "say why a row is offered a column")
    parser.add_argument("row", metavar="ROW", help="A row id.")
    parser.add_argument("col", metavar="COL", help="A column id.")
    parser.add_argument(
        "--top", type=checked(whole(1)), default=5, metavar="N", help="The most reasons. [5]"
    )
    add_labels(parser)
    add_out(parser)
    add_settings(parser, Layout, "reading files", only=["encoding"])


def run_explain(args: Namespace, notes: Notes) -> None:
    from boxnorm.cli.tables import also_write, check_out
    from boxnorm.fitting.persistence import load_fit
    from boxnorm.io.options import check_options
    from boxnorm.recommendation.labels import LabelFile, labelled
    from boxnorm.recommendation.list_model import list_model_of
    from boxnorm.recommendation.lists import Request, explanation

    layout = settings_from(args, Layout)
    check_options(layout, ids=[args.labels])
    check_out(args, args.model, args.labels)
    model = list_model_of(load_fit(args.model, lasting=True), None)
    terms = explanation(model.ranker(Request()), args.row, args.col)
    request = Request(1, exclude_rated=False, candidates=[args.col])
    tables = [*model.top_lists([args.row], request).tables(), terms]
    labels = args.labels and LabelFile(args.labels, layout.encoding)
    listed, terms = labelled(tables, labels, model.ids[1])
    (cell,), lines = listed.to_pylist(), terms.to_pylist()
    others = [line for line in lines if line["because"] != cell["col"]]
    result = cell | {
        "in_history": len(others) < len(lines),
        "n_history": len(lines),
        "total": sum(line["contribution"] for line in lines),
        "reasons": [line for line in others if line["contribution"] > 0][: args.top],
    }
    also_write(args, terms.column_names, result["reasons"])
    show(args, result, describe_explanation(result))


def describe_explanation(result: dict[str, Any]) -> str:
    row, col = one_line(result["row"]), named(result["col"], result.get("label"))
    reasons, score = result["reasons"], f"The score is {result['score']:.3g}"
    if reasons:
        lines = [f"For row {row}: {col}, because you had"]
    elif result["n_history"]:
        lines = [f"For row {row}: nothing else that you had speaks for {col}."]
    else:
        lines = [f"For row {row}: you have had nothing yet, so {col} is scored by its popularity."]
    names = [named(reason["because"], reason.get("because_label")) for reason in reasons]
    for name, reason in zip(names, reasons, strict=True):
        lines.append(f"  {name:{max(map(len, names))}}  {reason['contribution']:+.3g}")
    if result["n_history"]:
        rest = result["total"] - sum(reason["contribution"] for reason in reasons)
        if n_rest := result["n_history"] - len(reasons):
            lines.append(f"The rest of the history ({n_rest:,}) adds {rest:+.3g}.")
        if "prediction" in result:
            score += f": the sum, {result['total']:.3g}, times the chance of liking it"
    if "prediction" in result:
        score += f". The predicted value is {result['prediction']:.3g}"
    lines.append(f"{score}.")
    if result["in_history"]:
        lines.append("You have had it already, so lists leave it out unless --include-rated.")
    return "\n".join(lines)


def named(col: object, label: str | None) -> str:
    return one_line(f"{label} [{col}]" if label else f"column {col}")


def one_line(text: object) -> str:
    """Without line breaks, or anything else that a terminal would act on."""
    return "".join(char if char.isprintable() else " " for char in str(text))
