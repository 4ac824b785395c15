"""A recipe's data: which problem they pose, and reading them."""

from collections.abc import Callable
from typing import Any

from boxnorm.data.blocks import Dataset
from boxnorm.data.cells import Cells
from boxnorm.errors import InputError
from boxnorm.fitting.array_inputs import read_array
from boxnorm.io.arrays.zarr_input import open_zarr
from boxnorm.io.clicks import with_implicit
from boxnorm.io.sources import holds_tasks, lone_array, open_source
from boxnorm.io.unpacking import unpacking_once
from boxnorm.settings import ClickSettings, CompletionSettings, FitSettings, TaskSettings
from boxnorm.settings.recipe import Data

Connect = Callable[[], Any]  # gives the job's Dask client, or None for threads


def choose_problem(
    data: Data, timed: bool, may_look: bool = True
) -> tuple[type[FitSettings], Data]:
    """The settings of the problem that the data pose, and `data` with `implicit` decided.

    `timed` says whether a split needs times. Files that it may not look at are taken for ratings.
    """
    if holds_tasks(data.source, data):
        if data.implicit is not None:
            raise InputError("`implicit` does not go with examples of tasks")
        return TaskSettings, data
    if may_look:
        data = with_implicit(data.source, data, timed)
    if data.implicit and data.row_features:
        raise InputError(
            "--row-features (`row_features`) is for completion alone, and these data are taken "
            "for clicks"
        )
    return ClickSettings if data.implicit else CompletionSettings, data


def open_data(data: Data, timed: bool, connect: Connect, n_jobs: int | None) -> Cells | Dataset:
    """A job's data. Those that its sender could not see are first checked to be ratings."""
    with unpacking_once():
        if data.implicit is None and choose_problem(data, timed)[0] is ClickSettings:
            raise InputError(
                "these are clicks, which could not be seen where the job was submitted; "
                "set implicit = true under [data]"
            )
        if not data.task and (array := lone_array(data.source)):
            return read_array(open_zarr(array, data), connect(), n_jobs)
        return open_source(data.source, data, timed)
