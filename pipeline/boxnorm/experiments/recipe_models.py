"""The models of a recipe, from its [settings] and [models]. A setting that is of no use to them
is refused."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from boxnorm.errors import InputError
from boxnorm.experiments.steps.reading import TomlTable, as_table, inside
from boxnorm.fitting.registry import entry_for
from boxnorm.norms import NORMS
from boxnorm.settings import PROBLEMS, ClickSettings, CompletionSettings, FitSettings
from boxnorm.settings.fields import POSITIVE, refuse_unknown
from boxnorm.settings.recipe import Data, SingleFitSettings
from boxnorm.settings.shared import UNSET, USUAL_NORMS
from boxnorm.settings.unused import refuse_unused, unused_settings

DATA_KINDS = {"completion": "completion", "recommendation": "clicks", "multitask": "multitask data"}
RATINGS_TOP = 10  # the length of the lists that judge a sweep of ratings, unless it is given
RUN_BY_THE_SWEEP = {"random_state": "set `seed` at the top", "n_jobs": "pass --n-jobs to the sweep"}


@dataclass(frozen=True)
class ModelSpec:
    label: str
    settings: FitSettings
    published: float | None  # a figure to print beside ours


def set_top(models: list[ModelSpec]) -> None:
    """Give every model of a sweep that compares lists a length for them, and check it is one."""
    for model in models:
        settings: Any = model.settings
        settings.top = settings.top or RATINGS_TOP
    if len({model.settings.values()["top"] for model in models}) > 1:
        raise InputError("lists of different lengths do not compare; set top under [settings]")


def refuse_foreign(
    given: Iterable[str], kind: type[FitSettings], spelled: Callable[[str], str] = str
) -> None:
    """Refuse a setting that only other problems have."""
    for name in given:
        owners = [p for p, other in PROBLEMS.items() if name in {f.name for f in other.declared()}]
        if owners and kind.problem not in owners:
            cause = f"{spelled(name)} is for {' and '.join(DATA_KINDS[p] for p in owners)} alone"
            if kind is ClickSettings:
                cause += ", and these data are taken for clicks"
            elif kind is CompletionSettings and ClickSettings.problem in owners:
                cause += "; if the values count events, set `implicit`"
            raise InputError(cause)


def read_models(
    kind: type[FitSettings],
    data: Data,
    fit: SingleFitSettings | None,
    shared: TomlTable,
    listed: TomlTable,
) -> list[ModelSpec]:
    """A model named after a norm has that norm. It takes the shared settings that fit it."""
    with inside("[settings]"):
        usual = checked(kind, {n: v for n, v in shared.items() if n not in UNSET}).norm
    models = []
    unused_shared = dict.fromkeys(shared, "every model sets its own")
    for label, table in (listed or {usual: {}}).items():
        with inside(f"[models.{label}]"):
            own = ({"norm": label} if label in NORMS else {}) | as_table(label, table)
            if "norm" not in own | shared:
                raise InputError(
                    f"{label!r} is not a norm ({', '.join(USUAL_NORMS)}); give it a `norm`"
                )
            published = own.pop("published", None)
            norm = checked(kind, {"norm": own.get("norm", usual)}).norm
            fitting = {n: v for n, v in shared.items() if n not in UNSET or n in NORMS[norm].shape}
            figure = None if published is None else POSITIVE.check("published", published)
            settings = checked(kind, fitting | own)
            unused = unused_in(settings, data, fit)
            refuse_unused(own, unused)
            models.append(ModelSpec(label, settings, figure))
        replaced = {name for name in own if own[name] != shared.get(name)}
        for name in unused_shared.keys() - replaced:
            if name in unused:
                unused_shared[name] = f"none of the models uses it, as {unused[name]}"
            else:
                del unused_shared[name]
    with inside("[settings]"):
        refuse_unused(shared, unused_shared)
    return models


def unused_in(settings: FitSettings, data: Data, fit: SingleFitSettings | None) -> dict[str, str]:
    """Each setting that cannot change a fit to these data, with the reason."""
    reasons = unused_settings(settings, entry_for(settings.problem).unused(settings, data))
    if "cv" in reasons and not (fit and fit.holdout):
        reasons["split_by"] = "there is no holdout, and nothing is searched"
    if isinstance(settings, CompletionSettings) and fit and not (fit.holdout or fit.test):
        reasons["top"] = "it sets the lists of a test, and there is none"
    if isinstance(settings, CompletionSettings) and not fit:
        reasons["intervals"] = "a sweep keeps no model"
    return reasons


def checked(kind: type[FitSettings], table: TomlTable) -> FitSettings:
    refuse_foreign(table, kind)
    refuse_unknown(table, [*(field.name for field in kind.declared()), "published"])
    for name, advice in RUN_BY_THE_SWEEP.items():
        if name in table:
            raise InputError(f"{name} is the sweep's to set; {advice}")
    return kind.parse(table)
