"""`test`: a model's figures on other cells, and whether they are good enough."""

from dataclasses import replace
from typing import Any

from boxnorm.completion.model.factored import FactoredModel
from boxnorm.completion.testing import refuse_training_cells
from boxnorm.data.cells import Cells
from boxnorm.errors import InputError
from boxnorm.execution import open_executor
from boxnorm.experiments.tables import ERROR_NAMES
from boxnorm.fitting.persistence import load_fit
from boxnorm.fitting.registry import entry_for
from boxnorm.fitting.result import Fit, Model, Summary
from boxnorm.io.diagnostics import check_new_ids
from boxnorm.io.model_inputs import read_like
from boxnorm.io.options import check_options
from boxnorm.io.writers import check_target, table_of, write_tables
from boxnorm.recommendation.list_model import list_model_of
from boxnorm.recommendation.testing import tested_ranking
from boxnorm.settings.recipe import RANKING
from boxnorm.settings.steps import ModelTestSettings

TOP = 10  # the length of the lists, unless it is given


def judge(fit: Fit[Model], settings: ModelTestSettings) -> dict[str, Any]:
    """The `figures` of the fit and those of any `baseline`; the name of the `error` that decides;
    and the `failure` in words, or None if the model passes."""
    if not entry_for(fit.model.problem).lists:
        raise InputError(
            f"this is a {fit.model.problem} model, which `fit` tests, by --test or --holdout"
        )
    check_options(settings.layout, [settings.file])
    if settings.out:
        check_target(settings.out, *settings.places(settings.inputs))
    lists = list_model_of(fit, None)
    error = settings.error or ("ndcg" if lists.implicit else "rmse")
    if lists.implicit and error not in RANKING:
        raise InputError(f"clicks have no {error}; set error to one of {', '.join(RANKING)}")
    layout = replace(settings.layout, implicit=lists.implicit)
    cells = read_like(settings.file, layout, [side.name for side in lists.ids])
    check_new_ids(cells, lists.ids, settings.file)
    top = settings.top or (TOP if error in RANKING else None)
    tested = {"model": figures_of(fit, cells, top)}
    if settings.baseline:
        baseline = load_fit(settings.baseline, lasting=True)
        if baseline.model.problem != fit.model.problem:
            raise InputError(f"{settings.baseline} is another kind of model, and no baseline")
        tested["baseline"] = figures_of(baseline, cells, top)
    if settings.out:
        lines = [{"tested": name, **figures} for name, figures in tested.items()]
        write_tables([table_of(list(lines[0]), lines)], settings.out)
    values = [figures[f"test_{error}"] for figures in tested.values()]
    if None in values:
        raise InputError(f"these values have no {error}; choose another error")
    return {
        "error": error,
        "figures": tested["model"],
        "baseline": tested.get("baseline"),
        "failure": failure(settings, error, *values),
    }


def figures_of(fit: Fit[Model], cells: Cells, top: int | None) -> dict[str, Any]:
    """Named as in a fit's summary."""
    model, figures = fit.model, Summary()
    with open_executor() as executor:
        if top:
            figures = tested_ranking(list_model_of(fit, -1), cells, top, executor, 0)
        if isinstance(model, FactoredModel):
            refuse_training_cells(fit.cells(), cells, executor)
            low, high = fit.facts.get("value_range", (0, 0))
            figures |= Summary(**model.errors(cells).reported(high - low))
    return dict(figures)


def failure(
    settings: ModelTestSettings, error: str, value: float, baseline: float | None = None
) -> str | None:
    sign, side = (-1, "below") if error in RANKING else (1, "above")
    limits = {"the threshold of {:g}": settings.threshold}
    if baseline is not None and (share := settings.max_worsening) is not None:
        words = f"{{:.4g}}, which is {100 * share:g}% {side} the baseline's {baseline:.4g}"
        limits[words if share else "the baseline's {:.4g}"] = baseline * (1 + sign * share)
    for words, limit in limits.items():
        if limit is not None and not sign * value <= sign * limit:  # so that NaN fails
            return f"its {ERROR_NAMES[error]} of {value:.4g} is {side} {words.format(limit)}"
    return None
