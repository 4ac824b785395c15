"""A recipe's tables of steps. What a step leaves out, it takes from the steps before it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tomllib import TOMLDecodeError
from typing import Any

from boxnorm.errors import InputError
from boxnorm.settings.fields import refuse_unknown
from boxnorm.settings.steps import STEPS, StepSettings
from boxnorm.settings.unused import ignored

TomlTable = dict[str, Any]

NEEDED = {
    "ingest": ("files", "store"),
    "update": ("model",),
    "test": ("model", "file"),
    "publish": ("model",),
    "predict": ("model", "pairs", "out"),
    "recommend": ("model", "out"),
}
# The keys that `submit --data` replaces: that of the first of these tables which the recipe has.
NEW_DATA = {"ingest": "files", "update": "file"}


def read_steps(
    tables: dict[str, TomlTable], full: Callable[[Any], Any], fitted: str | None, has_fit: bool
) -> dict[str, StepSettings]:
    """`full` gives a path in full. `fitted` is where the recipe's fit saves its model."""
    steps: dict[str, StepSettings] = {}
    model, store = fitted, None
    for name, kind in STEPS.items():
        if name not in tables:
            continue
        with inside(f"[{name}]"):
            table = tables[name]
            refuse_unknown(table, [field.name for field in kind.declared()])
            table = table | {n: full(table[n]) for n in (*kind.inputs, *kind.outputs) if n in table}
            taken = {} if name == "ingest" else {"model": model}
            table = taken | ({"file": store} if name == "update" else {}) | table
            for key in NEEDED[name]:
                if not table.get(key):
                    raise InputError(f"`{key}` is missing")
            steps[name] = kind.parse(table)
            check_step(name, table, model, has_fit or "update" in tables)
        store = table.get("store", store)
        if name in ("update", "test"):
            model = (name == "update" and table.get("out")) or table["model"]
    if "test" in tables and "test" in tables.get("update", {}):
        raise ignored("[update]: test", "[test] tests the update")
    return steps


def check_step(name: str, table: TomlTable, model: str | None, makes_model: bool) -> None:
    """`model` is that of the steps before."""
    if "n_jobs" in table:
        raise ignored("n_jobs", "a job runs on all the threads that it is given")
    if name == "recommend" and "test" in table:
        raise InputError("`test` writes no lists; the table [test] tests them")
    if name in ("update", "test") and model and table["model"] != model:
        raise InputError(f"`model` must be that of the step before, {model}; leave it out")
    if name == "test" and "max_worsening" in table and not (makes_model or "baseline" in table):
        raise ignored("max_worsening", "there is no `baseline`, and no [update] or [fit]")


@contextmanager
def inside(place: str) -> Iterator[None]:
    try:
        yield
    except (InputError, TOMLDecodeError) as error:
        raise InputError(f"{place}: {error}") from None


def as_table(name: str, value: Any) -> TomlTable:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table, written [{name}]")
    return value
