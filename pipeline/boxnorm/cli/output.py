"""What the commands print as their result."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

from boxnorm.plurals import counted
from boxnorm.settings.recipe import RANKING
from boxnorm.settings.splits import HELD_OUT

HOUR = 3600  # seconds


def show(args: Namespace, result: Mapping[str, Any], text: str) -> None:
    import json  # which `--help` does without

    print(json.dumps(result, allow_nan=False) if args.json else text, flush=True)


def sizes(facts: Mapping[str, Any], n_features: int | None) -> str:
    count, rows, cols = facts["n_observed"], facts["n_rows"], facts["n_cols"]
    if n_features:
        tasks, features = counted(rows, "task"), counted(n_features, "feature")
        lines = "alternative" if facts.get("loss") == "choice" else "example"
        return f"{counted(count, lines)} of {tasks}, with {features}"
    if facts.get("implicit"):
        return f"{counted(count, 'event')} of {counted(rows, 'row')} and {counted(cols, 'column')}"
    return f"{counted(count, 'value')} of a {rows:,} x {cols:,} matrix"


def describe_written(result: Mapping[str, Any]) -> str:
    return f"{result['out']}: {counted(result['n_lines'], 'line')}"


def aligned(lines: Mapping[str, str | None]) -> str:
    shown = {name: text for name, text in lines.items() if text}
    width = max(map(len, shown)) + 2
    return "\n".join(f"{name:{width}}{text}" for name, text in shown.items())


def summary(result: dict[str, Any]) -> str:
    from boxnorm.experiments.results import Study
    from boxnorm.experiments.tables import as_text

    if "steps" in result:
        return describe_steps(result)
    if "lines" not in result:
        return describe_fit(result)
    advice = "\n\nNext: `boxnorm report` or `boxnorm ui`" if result["run_id"] else ""
    return as_text(Study.restored(result)) + advice


def describe_steps(result: dict[str, Any]) -> str:
    describers: dict[str, Callable[[dict[str, Any]], str]] = {
        "ingest": lambda own: f"{own['store']}: {sizes(own, own['n_features'])}",
        "fit": describe_fit,
        "update": describe_update,
        "test": describe_test,
        "publish": lambda own: own["uri"],
    }
    blocks = [
        f"[{name}]\n" + describers.get(name, describe_written)(own)
        for name, own in result["steps"].items()
        if "skipped" not in own
    ]
    return "\n\n".join(blocks)


def describe_update(result: dict[str, Any]) -> str:
    def new_ids(prefix: str) -> str:
        rows, cols = (result.get(f"{prefix}_{side}", 0) for side in ("rows", "cols"))
        return f"{counted(rows, 'new row')} and {counted(cols, 'new column')}"

    if not result["n_added"]:
        added = f"side features alone, which bring {new_ids('n_described')}"
    elif result.get("implicit"):
        added = f"{counted(result['n_added'], 'event')}, with {new_ids('n_new')}"
    else:
        values = counted(result["n_added"], "value")
        added = f"{values}, replacing {result['n_replaced']:,}, with {new_ids('n_new')}"
    if result["n_added"] and (result.get("n_described_rows") or result.get("n_described_cols")):
        added += f"; the side features bring another {new_ids('n_described')}"
    return f"added {added}\n{describe_fit(result)}"


def describe_test(result: dict[str, Any]) -> str:
    lines: dict[str, str | None] = {"test": counted(result["figures"]["n_test"], "cell")}
    for name, own in (("model", result["figures"]), ("baseline", result["baseline"] or {})):
        lists = ranking_figures(own, "test_") if "top" in own else ""
        errors = listing(own, "RMSE", "MAE", "NMAE", "relative_error", prefix="test_")
        lines[name] = "; ".join(filter(None, [errors, lists]))
    if "top" in result["figures"]:
        lines["most popular"] = ranking_figures(result["figures"], "test_popularity_")
    return aligned(lines)


def ranking_figures(scores: Mapping[str, Any], prefix: str = "", top: int | None = None) -> str:
    """As in "NDCG@20 0.1234 ± 0.0012, recall ...", from the keys that start with `prefix`.

    The length of the lists is `top`, or else the entry "top".
    """
    words = {"ndcg": f"NDCG@{top or scores['top']}", "hit_rate": "hit rate"}
    figures = []
    for name in RANKING:
        error = scores.get(f"{prefix}{name}_se")
        margin = "" if error is None else f" ± {error:.4f}"
        figures.append(f"{words.get(name, name)} {scores[prefix + name]:.4f}{margin}")
    return ", ".join(figures)


def listing(result: Mapping[str, Any], *names: str, prefix: str = "") -> str:
    """Each of these names with its number, if it has one."""
    values = ((name, result.get(prefix + name.lower())) for name in names)
    return ", ".join(
        f"{name.replace('_', ' ')} {value:.4g}" for name, value in values if value is not None
    )


def describe_fit(result: dict[str, Any]) -> str:
    lines = click_lines(result) if result.get("implicit") else value_lines(result)
    if "test_ndcg" in result:
        lines["lists"] = ranking_figures(result, "test_")
        lines["most popular"] = ranking_figures(result, "test_popularity_")
    saved_note = ", after solving on the holdout too" if result.get("holdout_kept") is False else ""
    lines["time"] = f"{result['seconds']:.1f} s"
    lines["saved"] = result["model"] and result["model"] + saved_note
    lines["run"] = result["run_id"] and f"{result['run_id']} (see it with `boxnorm ui`)"
    return aligned(lines)


def click_lines(result: dict[str, Any]) -> dict[str, str | None]:
    counts = {"n_repeats": "repeat", "n_returns": "return"}
    events = [counted(result[key], name) for key, name in counts.items() if result.get(key)]
    data = sizes(result, None)
    if events:
        data += f"; {counted(result['n_cells'], 'cell')}, after {' and '.join(events)}"
    shape = listing(result, "lam", "k", "a", "gamma", "rank", "neighbors")
    weights = listing(result, "row_weighting", "col_weighting", "popularity", "count_power")
    if result["col_feature_strength"]:
        weights += f", {listing(result, 'col_feature_strength')}"
    if half_life := result["half_life"]:
        weights += f", half-life {half_life:.4g}"
        if half_life >= HOUR:
            weights += f" ({half_life / (24 * HOUR):.3g} days, if times are dates)"
    tested = result.get("n_test") and (
        f"{counted(result['n_test'], 'cell')} of {counted(result['n_test_rows'], 'row')}"
    )
    return {
        "data": data,
        "model": f"{result['norm']} norm, {shape}",
        "weights": weights,
        "objective": describe_objective(result),
        "validation": describe_validation(result, "NDCG"),
        "holdout": describe_holdout(result),
        "test": tested and tested + unknown_note(result),
    }


def describe_objective(result: dict[str, Any]) -> str:
    if not result["converged"]:
        outcome = f"not converged ({result['stop_reason']})"
    elif result["stop_reason"] == "stationary":
        outcome = "a bound on minus the log evidence, with the tasks' covariance learnt"
    elif result["gap"] is None:
        outcome = f"stationary at the rank cap of {result['rank_cap']}"
        if not result.get("implicit"):  # where it would take a dense matrix
            outcome += " (--rank none is certified)"
    else:
        outcome = f"certified within {result['gap']:.1e} of the optimum"
    return f"{result['objective']:.8g}, {outcome}"


def describe_validation(result: dict[str, Any], metric: str) -> str | None:
    value, trials = listing(result, metric, prefix="validation_"), result.get("trials")
    return f"{value}, after {counted(trials, 'trial')}" if trials else None


def describe_holdout(result: dict[str, Any]) -> str | None:
    by = result.get("split_by")
    if by == "cell" and result.get("loss") == "choice":
        return "whole choice sets, at random"
    return by and f"split by {by}: {HELD_OUT[by]}"


def unknown_note(result: dict[str, Any]) -> str:
    unknown = result.get("n_test_unknown")
    return f" ({unknown:,} with an unknown id)" if unknown else ""


def value_lines(result: dict[str, Any]) -> dict[str, str | None]:
    """Of a completion, or a fit to tasks."""
    standardized = [
        f"{name} {result[name]}"
        for name in ("precenter", "scale")
        if result.get(name, "none") != "none"
    ]
    new_ids = [
        f"about {result[key]:.4g} for new {name}"
        for side, name in (("rows", "rows"), ("cols", "columns"))
        if (key := f"validation_rmse_new_{side}") in result
    ]
    by_loss = {"logistic": ("error_rate", "log_loss", "RMSE"), "choice": ("hit_rate", "log_loss")}
    errors, unit = by_loss.get(result.get("loss", ""), ("RMSE", "MAE", "NMAE")), "value"
    if result.get("loss") == "choice" and result.get("n_test"):
        result, unit = result | {"test_hit_rate": 1 - result["test_error_rate"]}, "choice set"
    is_completion = "pattern" in result
    shape = listing(result, "lam", "k", "a", "gamma", "rank", "pattern")
    huber = result.get("loss") == "huber" and f"Huber's loss with {listing(result, 'delta')}"
    tested = listing(result, *errors, prefix="test_")
    return {
        "data": sizes(result, None if is_completion else result["n_cols"]),
        "model": ", ".join([f"{result['norm']} norm", shape, *standardized]),
        "loss": f"{huber}; far-out values: {result['n_outliers']:,}" if huber else None,
        "objective": describe_objective(result),
        "validation": describe_validation(result, "RMSE"),
        "intervals": "calibrated" if result.get("has_intervals") else None,
        "features": f"RMSE {', '.join(new_ids)}, by leaving out whole ids" if new_ids else None,
        "holdout": describe_holdout(result),
        "test": result.get("n_test")
        and f"{tested}, on {counted(result['n_test'], unit)}{unknown_note(result)}",
    }
