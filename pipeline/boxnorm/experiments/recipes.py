"""Reading a TOML recipe. All of it is checked before any work starts."""

import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from boxnorm.errors import InputError
from boxnorm.experiments.reading import choose_problem
from boxnorm.experiments.recipe_models import ModelSpec, read_models, set_top
from boxnorm.experiments.steps.reading import NEW_DATA, TomlTable, as_table, inside, read_steps
from boxnorm.io.sources import is_published, listed, outermost
from boxnorm.settings import (
    PROBLEMS,
    ClickSettings,
    CompletionSettings,
    FitSettings,
    Settings,
    TaskSettings,
)
from boxnorm.settings.fields import options, refuse_unknown
from boxnorm.settings.recipe import (
    RANKING,
    Data,
    Simulation,
    SingleFitSettings,
    Split,
    SweepSettings,
)
from boxnorm.settings.splits import BY_TIME
from boxnorm.settings.steps import STEPS, IngestSettings, StepSettings, UpdateSettings
from boxnorm.settings.toml_text import rebuilt
from boxnorm.settings.unused import ignored, refuse_unused
from boxnorm.storage.filesystem import is_there, located

TABLES = ("data", "simulation", "split", "fit", "settings", "models", *STEPS)
GROUPS: dict[str, type[Settings]] = {
    "sweep": SweepSettings,
    "data": Data,
    "simulation": Simulation,
    "split": Split,
    "fit": SingleFitSettings,
}
ORDER = ["ingest", "fit", *list(STEPS)[1:]]


@dataclass(frozen=True)
class Recipe:
    """A sweep of the `models` or, with `fit`, one fit of the only one; or `steps`, of which such
    a fit may be one. Steps have their paths in full.

    `text` is TOML that is safe to record: it has the file's values, and none of its comments.
    """

    sweep: SweepSettings
    data: Data
    models: list[ModelSpec]
    split: Split = field(default_factory=Split)
    simulation: Simulation | None = None
    fit: SingleFitSettings | None = None
    text: str | None = None
    steps: dict[str, StepSettings] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return "steps" if self.steps else "fit" if self.fit else "sweep"

    @property
    def problem(self) -> str | None:
        """None if it has no fit."""
        return self.models[0].settings.problem if self.models else None

    @property
    def step_names(self) -> list[str]:
        """In order. A fit comes after the ingest."""
        return sorted([*self.steps, *["fit"] * bool(self.fit)], key=ORDER.index)

    def places(self) -> list[str]:
        """What its fits read, apart from named data sets."""
        data = self.data
        named = [data.row_features, data.col_features, self.fit and self.fit.test]
        named = [*map(str, listed(data.source)), *named] if data.source else named
        return [place for place in named if place and not is_published(place)]

    def inputs_of(self, name: str) -> list[str]:
        if not (step := self.steps.get(name)):
            return self.places()
        return [place for place in step.places(step.inputs) if not is_published(place)]

    def outputs_of(self, name: str) -> list[str]:
        if not (step := self.steps.get(name)):
            return [self.fit.out] if self.fit and self.fit.out else []
        in_place = [step.model] if isinstance(step, UpdateSettings) else []
        return step.places(step.outputs) or in_place

    def split_by(self, model: ModelSpec, has_times: bool = False) -> str:
        """How the model's validation is split and, in a single fit, its holdout.

        Clicks with times are split by them, as only that can show what recent events are worth.
        `has_times` says that a store brings some.
        """
        if model.settings.split_by:
            return model.settings.split_by
        if self.fit:
            if self.data.implicit:
                return "time" if self.data.time_column or has_times else "cell"
            return "time" if self.fit.holdout and self.data.time_column else "cell"
        return self.split.validation

    @property
    def needs_times(self) -> bool:
        half_lives = [model.settings.values().get("half_life") for model in self.models]
        if any(half_lives if self.data.time_column else (any(options(h)) for h in half_lives)):
            return True  # a half-life is given, or can be searched
        return any(by in BY_TIME for by in (self.split.by, *map(self.split_by, self.models)))

    def stored(self) -> dict[str, Any]:
        """As JSON can hold it, with every default written out and every path in full."""
        full = anchored(self, Path.cwd())
        groups = {name: group.values() for name in GROUPS if (group := getattr(full, name))}
        models = [[m.label, m.settings.recorded(), m.published] for m in self.models]
        stored = groups | {"problem": self.problem, "models": models, "text": self.text}
        return stored | {"steps": {name: step.values() for name, step in self.steps.items()}}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Recipe":
        groups: Any = {n: kind.parse(stored[n]) for n, kind in GROUPS.items() if n in stored}
        models = [
            ModelSpec(label, PROBLEMS[stored["problem"]].parse(own), figure)
            for label, own, figure in stored["models"]
        ]
        steps = {name: STEPS[name].parse(own) for name, own in stored.get("steps", {}).items()}
        return cls(models=models, text=stored["text"], steps=steps, **groups)


def read_recipe(
    path: Path, source: str | None = None, repeats: int | None = None, out: str | None = None
) -> Recipe:
    """Paths in a recipe start from its folder. The other arguments replace the recipe's values."""
    if path.suffix.lower() in (".csv", ".zarr", ".parquet", ".xlsx"):
        raise InputError(
            f"{path} is data; give a TOML recipe such as conf/single-fit.toml, and --data"
        )
    try:
        with inside(str(path)):
            return parse(path.read_text(encoding="utf-8-sig"), path, source, repeats, out)
    except FileNotFoundError:
        raise InputError(f"there is no recipe {path}") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def parse(
    text: str, path: Path, source: str | None, repeats: int | None, out: str | None
) -> Recipe:
    document = tomllib.loads(text)
    refuse_unknown(document, [*TABLES, *(field.name for field in SweepSettings.declared())])
    tables = {name: as_table(name, document.pop(name)) for name in TABLES if name in document}
    sweep = SweepSettings.parse(
        {"name": path.stem} | document | ({"repeats": repeats} if repeats else {})
    )
    groups: dict[str, Any] = {"sweep": sweep}
    for name in sorted(GROUPS.keys() & {"data", *tables, *(["fit"] if out else [])}):
        with inside(f"[{name}]"):
            groups[name] = GROUPS[name].parse(tables.get(name, {}))
    recipe = anchored(Recipe(models=[], text=rebuilt(text), **groups), path.parent)
    if tables.keys() & STEPS.keys():
        recipe = with_steps(recipe, tables, path.parent, source, out)
        source = out = None
        if not recipe.fit:
            given = [*document, *(f"[{name}]" for name in tables if name not in STEPS)]
            if idle := sorted({*given, *["repeats"] * bool(repeats)} - {"name"}):
                raise ignored(idle[0], "the recipe has steps, and no [fit] among them")
            return recipe
    data, simulation = recipe.data, recipe.simulation
    data.source = source or data.source
    if bool(data.source) == bool(simulation):
        raise InputError("a recipe needs either `source` under [data], or a [simulation]")
    if simulation and tables.get("data"):
        raise ignored("[data]", "a [simulation] makes its own")
    with inside("[split]"):
        unused = "train" if recipe.split.by == "folds" else "folds"
        refuse_unused(tables.get("split", {}), {unused: f"the split is by {recipe.split.by}"})

    shared, own = tables.get("settings", {}), tables.get("models", {})
    kind: type[FitSettings]
    if simulation:
        kind = TaskSettings if simulation.kind == "clusters" else CompletionSettings
    else:
        splits = [t.get("split_by") for t in (shared, *own.values()) if isinstance(t, dict)]
        timed = any(by in BY_TIME for by in (recipe.split.by, *splits))
        raw = before_ingest(data, recipe.steps.get("ingest"))
        is_visible = all(is_there(outermost(place)) for place in listed(raw.source))
        kind, raw = choose_problem(raw, timed, may_look=is_visible)
        data = replace(data, implicit=raw.implicit)
    if kind is ClickSettings:
        sweep.error = sweep.error or "ndcg"
    check_error(sweep.error, kind)
    if data.implicit and data.time_column and not (recipe.fit or "by" in tables.get("split", {})):
        recipe.split.by = "time"
        recipe.split.check_together()
    if (by := recipe.split.by) in BY_TIME and sweep.repeats > 1:
        raise InputError(f"[split]: a split by {by} is the same in every repeat; set repeats = 1")
    models = read_models(kind, data, recipe.fit, shared, own)
    if sweep.error in RANKING:
        set_top(models)
    recipe = replace(recipe, data=data, models=models)
    if data.time_column and not recipe.needs_times:
        raise InputError('[data]: time_column goes with a split by "time" or "latest"')
    if recipe.fit:
        if len(models) > 1 or sweep.repeats > 1 or simulation or "split" in tables:
            raise InputError(
                "a single fit has one model, and no repeats, [split] or [simulation]; "
                "to test it, set holdout or test under [fit]"
            )
        if "error" in document:
            raise ignored("error", "a single fit reports all of its errors")
        if models[0].published:
            raise ignored("published", "a single fit has no table to print it in")
        if "fit" in tables and (repeats or "repeats" in document):
            raise ignored("repeats", "a single fit is made once")
        recipe.fit.out = out or recipe.fit.out
        models[0].settings.random_state = sweep.seed
    return recipe


def with_steps(
    recipe: Recipe, tables: dict[str, TomlTable], folder: Path, source: str | None, out: str | None
) -> Recipe:
    """With its steps, and with the paths of any fit in full, as theirs are. `source` replaces the
    new data, and `out` the fit's."""

    def full(place: Any, start: Path = folder) -> Any:
        if isinstance(place, list):
            return [full(one, start) for one in place]
        if not (place and isinstance(place, str)):
            return place  # which the settings refuse
        return one if is_published(one := in_folder(place, start)) else str(located(one))

    fit, data = recipe.fit, recipe.data
    if out and "fit" not in tables:
        raise ignored("--out", "the recipe has steps, and no [fit] among them")
    if source and (first := next((name for name in NEW_DATA if name in tables), None)):
        tables[first][NEW_DATA[first]] = full(source, Path())
    elif source and not fit:
        raise ignored("--data", "the recipe has no [ingest], [fit] or [update]")
    else:
        data.source = source or data.source
    fitted = full(out or fit.out, Path()) if fit else None
    steps = read_steps(tables, full, fitted, has_fit=bool(fit))
    if fit:
        ingest, update = steps.get("ingest"), steps.get("update")
        fit.out = fitted or (update.model if isinstance(update, UpdateSettings) else None)
        if not fit.out:
            raise InputError("[fit]: `out` is missing, and a fit among steps needs it")
        if "test" in steps and (fit.test or fit.holdout):
            raise ignored(f"[fit]: {'test' if fit.test else 'holdout'}", "[test] tests the fit")
        new = (ingest and ingest.values()["store"]) or (update and update.values()["file"])
        data.source = full(data.source, Path()) or new
    return replace(recipe, steps=steps)


def before_ingest(data: Data, ingest: StepSettings | None) -> Data:
    """The files that the data will be ingested from, if they are yet to be; and else the data."""
    if not (isinstance(ingest, IngestSettings) and ingest.store == data.source):
        return data
    raw = Data(**ingest.layout.values(), source=ingest.files, row_features=data.row_features)
    return raw if data.implicit is None else replace(raw, implicit=data.implicit)


def check_error(error: str | None, kind: type[FitSettings]) -> None:
    if error in ("task_rmse", "error_rate", "log_loss") and kind is not TaskSettings:
        raise InputError(f"the error {error} is for multitask data")
    if error in RANKING and kind is TaskSettings:
        raise InputError(f"the error {error} judges top lists, which multitask data do not have")
    if error not in RANKING and kind is ClickSettings:
        raise InputError(f"clicks have no {error}; set error to one of {', '.join(RANKING)}")


def anchored(recipe: Recipe, folder: Path) -> Recipe:
    """With its paths taken from this folder."""

    def within(group: Any, *names: str) -> Any:
        full = {name: in_folder(getattr(group, name), folder) for name in names if group}
        return group and replace(group, **full)

    data = within(recipe.data, "source", "row_features", "col_features")
    return replace(recipe, data=data, fit=within(recipe.fit, "test", "out"))


def in_folder(place: Any, folder: Path) -> Any:
    if isinstance(place, list):
        return [in_folder(one, folder) for one in place]
    if not place or (is_published(place) and not (folder / place).exists()):
        return place
    return str(located(place) if "://" in place else folder / Path(place).expanduser())
