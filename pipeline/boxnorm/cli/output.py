"""What the commands print as their result."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from boxnorm.settings.splits import HELD_OUT


def show(args: Namespace, result: Mapping[str, Any], text: str) -> None:
    import json  # which `--help` does without

    print(json.dumps(result, allow_nan=False) if args.json else text, flush=True)


def sizes(facts: Mapping[str, Any], n_features: int | None) -> str:
    if n_features:
        return (
            "{n_observed:,} examples of {n_rows:,} tasks".format(**facts)
            + f", with {n_features:,} features"
        )
    return "{n_observed:,} values of a {n_rows:,} x {n_cols:,} matrix".format(**facts)


def aligned(lines: Mapping[str, str | None]) -> str:
    shown = {name: text for name, text in lines.items() if text}
    width = max(map(len, shown)) + 2
    return "\n".join(f"{name:{width}}{text}" for name, text in shown.items())


def summary(result: dict[str, Any]) -> str:
    from boxnorm.experiments.results import Study
    from boxnorm.experiments.tables import as_text

    if "lines" not in result:
        return describe_fit(result)
    advice = "\n\nNext: `boxnorm report` or `boxnorm ui`" if result["run_id"] else ""
    return as_text(Study.restored(result)) + advice


def describe_fit(result: dict[str, Any]) -> str:
    def listing(*names: str, prefix: str = "") -> str:
        values = ((name, result.get(prefix + name.lower())) for name in names)
        return ", ".join(
            f"{name.replace('_', ' ')} {value:.4g}" for name, value in values if value is not None
        )

    if not result["converged"]:
        outcome = f"not converged ({result['stop_reason']})"
    elif result["gap"] is None:
        outcome = f"stationary at the rank cap of {result['rank_cap']} (--rank none is certified)"
    else:
        outcome = f"certified within {result['gap']:.1e} of the optimum"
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
    saved_note = ", after solving on the holdout too" if result.get("holdout_kept") is False else ""
    errors = ("error_rate", "RMSE") if result.get("loss") == "logistic" else ("RMSE", "MAE", "NMAE")
    is_completion = "pattern" in result
    huber = f"Huber's loss with {listing('delta')}" if result.get("loss") == "huber" else None
    by, unknown = result.get("split_by"), result.get("n_test_unknown")
    unknown_note = f" ({unknown:,} with an unknown id)" if unknown else ""
    return aligned(
        {
            "data": sizes(result, None if is_completion else result["n_cols"]),
            "model": ", ".join(
                [
                    f"{result['norm']} norm",
                    listing("lam", "k", "a", "gamma", "rank", "pattern"),
                    *standardized,
                ]
            ),
            "loss": huber and f"{huber}; far-out values: {result['n_outliers']:,}",
            "objective": f"{result['objective']:.8g}, {outcome}",
            "validation": result.get("trials")
            and f"{listing('RMSE', prefix='validation_')}, after {result['trials']} trials",
            "features": f"RMSE {', '.join(new_ids)}, by leaving out whole ids" if new_ids else None,
            "holdout": by and f"split by {by}: {HELD_OUT[by]}",
            "test": result.get("n_test")
            and f"{listing(*errors, prefix='test_')}, on {result['n_test']:,} values{unknown_note}",
            "time": f"{result['seconds']:.1f} s",
            "saved": result["model"] and result["model"] + saved_note,
            "run": result["run_id"] and f"{result['run_id']} (see it with `boxnorm ui`)",
        }
    )
