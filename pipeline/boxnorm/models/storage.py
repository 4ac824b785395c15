"""Models on disk: plain arrays in a checked Zarr archive, with no pickle. See docs/formats.md."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from boxnorm.data.amending import Amended, amended
from boxnorm.data.archive import Archive, ArchiveWriter, read_manifest, writing
from boxnorm.data.blocks import Dataset
from boxnorm.data.places import located
from boxnorm.data.store import read_cells, read_ids, reopen, write_cells, write_ids
from boxnorm.errors import InputError, StorageError
from boxnorm.execution.base import identity
from boxnorm.models.completion.factored import FactoredModel
from boxnorm.models.fit import Fit
from boxnorm.models.imputing.model import TableModel
from boxnorm.models.linear import LinearModel
from boxnorm.models.multitask.model import TaskModel
from boxnorm.search.choice import Choice
from boxnorm.search.completion.bench import CompletionChoice
from boxnorm.search.multitask import TaskChoice
from boxnorm.search.trials import Trial
from boxnorm.solver import Round

MOST_READ_AHEAD = 20_000_000  # measurements

KINDS: dict[str, tuple[Any, type[Choice]]] = {
    FactoredModel.kind: (FactoredModel, CompletionChoice),
    TaskModel.kind: (TaskModel, TaskChoice),
    LinearModel.kind: (LinearModel, Choice),
    TableModel.kind: (TableModel, CompletionChoice),
}


def save_fit(fit: Fit, path: str | os.PathLike[str]) -> None:
    cells = None if fit.model.kind == TableModel.kind else fit.cells()  # an imputer needs none
    with writing(path, "model") as writer:
        fit.model.write(writer)
        if cells:
            write_training_cells(writer, cells)
        writer.facts |= {
            "problem": fit.model.kind,
            "settings": fit.settings,
            "choice": asdict(fit.choice),
            "summary": fit.facts,
            "trials": [asdict(trial) for trial in fit.trials],
            "rounds": [asdict(record) for record in fit.rounds],
        }


def load_fit(path: str | os.PathLike[str], lasting: bool = False) -> Fit:
    """A `lasting` fit reads its folder now, so that an update of the folder cannot disturb it."""
    archive = Archive.open(path, "model")
    if "summary" not in archive.facts:
        raise StorageError(f"{path} is part of a published model; open that with mlflow.pyfunc")
    facts, own = archive.facts, partial(own_cells, archive)
    if lasting and ("store" in facts or facts["summary"]["n_observed"] <= MOST_READ_AHEAD):
        own = partial(identity, in_memory(own()))
    cells = partial(training_cells, archive, own)
    kind, choice = KINDS[facts["problem"]]
    model = kind.read(archive, cells)
    if lasting and getattr(model, "priors", None):
        model = replace(model, priors=partial(identity, model.priors()))
    return Fit(
        model,
        facts["settings"],
        choice(**facts["choice"]),
        facts["summary"],
        cells,
        [Trial(**trial | {"choice": choice(**trial["choice"])}) for trial in facts["trials"]],
        [Round(**record) for record in facts["rounds"]],
    )


def update_at(path: str | None) -> str | None:
    """The seal of the model at this place, if an update made it. Only it holds the added cells."""
    manifest = (path and read_manifest(located(path))) or {}
    return manifest["seal"] if "n_added" in manifest.get("facts", {}).get("summary", {}) else None


def load_completion(path: str | os.PathLike[str]) -> Fit:
    fit = load_fit(path)
    if fit.model.kind != FactoredModel.kind:
        raise InputError(f"{path} is a {fit.model.kind} model, and this needs one fitted to cells")
    return fit


def write_training_cells(writer: ArchiveWriter, cells: Dataset) -> None:
    """A store is named. Cells that are in none, or that amend one, are written."""
    stored, own = (cells, None) if cells.origin else (None, cells)
    if isinstance(cells, Amended):
        stored, own = cells.base, cells.added
    if stored:
        writer.facts["store"] = {"origin": stored.origin, "fingerprint": stored.fingerprint()}
    if own:
        write_ids(writer, own.row_ids, own.col_ids)
        write_cells(writer, own)


def own_cells(archive: Archive) -> Dataset | None:
    return read_cells(archive, *read_ids(archive)) if "cells" in archive.facts else None


def in_memory(data: Dataset | None) -> Dataset | None:
    return data and replace(data, blocks=[source.load() for source in data.blocks])


def training_cells(archive: Archive, open_own: Callable[[], Dataset | None]) -> Dataset:
    own = open_own()
    if own and "store" not in archive.facts:
        return own
    try:
        stored = reopen(**archive.facts["store"])
    except StorageError as error:
        raise StorageError(
            f"the model {archive.folder} needs its training cells, but {error}"
        ) from None
    return amended(stored, own.cells()) if own else stored
