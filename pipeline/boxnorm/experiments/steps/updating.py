"""`update`: more cells for a saved model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from boxnorm.experiments.reading import Connect
from boxnorm.experiments.single_fit import Check, Saver
from boxnorm.fitting.listeners import Listener
from boxnorm.fitting.persistence import Outdated, check_updates_held, load_fit, seal_at
from boxnorm.fitting.result import Fit, Model
from boxnorm.fitting.update import update_for
from boxnorm.io.diagnostics import check_new_ids
from boxnorm.io.model_inputs import read_like
from boxnorm.io.options import check_options
from boxnorm.io.side_features import tables_of
from boxnorm.recommendation.list_model import list_model_of
from boxnorm.settings.steps import UpdateSettings
from boxnorm.settings.unused import ignored
from boxnorm.storage.archive import check_replaceable
from boxnorm.storage.filesystem import located
from boxnorm.tracking.runs import Recorder

log = logging.getLogger("boxnorm")


class AlreadyApplied(Exception):
    """The model holds the update of this very run."""


def update_model(
    settings: UpdateSettings,
    connect: Connect,
    record: Callable[[], Recorder | None],
    listeners: Sequence[Listener],
    check: Check | None = None,
) -> dict[str, Any]:
    """Update and save the model, and return the summary. If another writer replaces the model
    meanwhile, the newer one is updated.

    `record` gives the listener that fills in a try's run. `check` is as for a `Saver`.
    """
    while True:
        try:
            return update_once(settings, connect, record(), listeners, check)
        except Outdated:
            log.info(f"another writer has replaced {settings.model}, so the newer model is updated")


def update_once(
    settings: UpdateSettings,
    connect: Connect,
    recorder: Recorder | None,
    listeners: Sequence[Listener],
    check: Check | None,
) -> dict[str, Any]:
    layout, out, file = settings.layout, settings.out or settings.model, settings.file
    sides = settings.row_features, settings.col_features
    check_options(layout, [file, settings.test], ids=sides, timed=bool(file))
    earlier = load_fit(settings.model, lasting=True)
    if recorder and recorder.run.key in earlier.lineage:
        raise AlreadyApplied
    update = update_for(earlier)
    lists = list_model_of(earlier, None)
    layout.implicit = lists.implicit
    if layout.implicit:
        settings.refuse(["row_features"], "a model of clicks knows a row by its events alone")
    if layout.time_column and not earlier.cells().has_times:
        raise ignored("`time_column`", "the model's cells have no times")
    check_replaceable(out, "model")
    replaces = seal_at(out) if settings.overwrite else None

    names, untimed = earlier.model.id_names, replace(layout, time_column=None)
    more = read_like(file, layout, names) if file else None
    test = read_like(settings.test, untimed, names) if settings.test else None
    for cells, source in ((more, file), (test, settings.test)):
        if cells is not None:
            check_new_ids(cells, lists.ids, str(source))
    given = {name: getattr(settings, name) for name in settings.given(*settings.solving)}
    tables = tables_of(*sides, layout.encoding)
    pending = update(earlier, earlier.settings | given, more, tables, test)
    if str(located(out)) not in earlier.seals:
        replaces = check_updates_held(out, pending.inputs.data, [replaces, *earlier.seals.values()])
    if recorder:
        recorder.run.tags["saved"] = str(located(out))
        recorder.run.link_to(earlier)
    pending.settings.client, pending.inputs = connect(), replace(pending.inputs, out=out)
    saver = Saver(out, replaces, recorder.run if recorder else None, earlier, check)
    fit = pending.run([*listeners, saver, *filter(None, [recorder])])
    return fit.summary() | only_described(earlier, fit) | {"run_id": None, "model": out}


def only_described(earlier: Fit[Model], fit: Fit[Model]) -> dict[str, int]:
    """How many of the updated model's ids are new to it, and come from side features alone."""
    before, after = (list_model_of(one, None).ids for one in (earlier, fit))
    cells = fit.cells()
    sides = zip(("rows", "cols"), before, (cells.row_ids, cells.col_ids), after, strict=True)
    return {
        f"n_described_{side}": len(now) - len(old.including(own)) if len(now) > len(own) else 0
        for side, old, own, now in sides
    }
