"""What a finished fit or sweep prints."""

from typing import Any

from boxnorm.cli.common import aligned, sizes
from boxnorm.workflows.results import Study
from boxnorm.workflows.tables import as_text


def summary(result: dict[str, Any]) -> str:
    if "lines" not in result:
        return describe(result)
    advice = "\n\nNext: `boxnorm report` or `boxnorm ui`" * bool(result["run_id"])
    return as_text(Study.restored(result)) + advice


def describe(result: dict[str, Any]) -> str:
    def listing(*names: str, prefix: str = "") -> str:
        values = ((name, result.get(prefix + name.lower())) for name in names)
        return ", ".join(
            f"{name.replace('_', ' ')} {value:.4g}" for name, value in values if value is not None
        )

    if result["gap"] is not None:
        outcome = f"certified within {result['gap']:.1e} of the optimum"
    elif result["converged"]:
        outcome = f"stationary at the rank cap of {result['rank_cap']} (--rank none is certified)"
    else:
        outcome = f"stopped at {result['stop_reason']}"
    errors = ("error_rate", "RMSE") if result.get("loss") == "logistic" else ("RMSE", "MAE", "NMAE")
    unknown = result.get("n_test_unknown")
    return aligned(
        {
            "data": sizes(result, result["n_cols"] if "loss" in result else None),
            "model": f"{result['norm']} norm, "
            + listing("lam", "k", "a", "gamma", "rank", "pattern"),
            "objective": f"{result['objective']:.8g}, {outcome}",
            "validation": result.get("trials")
            and f"{listing('RMSE', prefix='validation_')}, after {result['trials']} trials",
            "test": result.get("n_test")
            and f"{listing(*errors, prefix='test_')}, on {result['n_test']:,} values"
            + f" ({unknown or 0:,} with an unknown id)" * bool(unknown),
            "time": f"{result['seconds']:.1f} s",
            "saved": result["model"],
            "run": result["run_id"] and f"{result['run_id']} (see it with `boxnorm ui`)",
        }
    )
