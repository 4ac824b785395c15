"""Matrices in arrays, read by a fit's own threads or cluster."""

import os
from typing import Any

from boxnorm.data.blocks import Dataset
from boxnorm.errors import InputError
from boxnorm.execution import open_workers
from boxnorm.io.arrays.cells import array_dataset
from boxnorm.io.arrays.matrix import Matrix
from boxnorm.io.arrays.objects import as_matrix, holds_matrix
from boxnorm.io.arrays.zarr_input import AbsentInDoubt, open_zarr
from boxnorm.io.sources import is_array
from boxnorm.settings import Layout


def read_array(matrix: Matrix, client: Any, n_jobs: int | None) -> Dataset:
    with open_workers(client, n_jobs, matrix.places) as workers:
        return array_dataset(matrix, workers)


def matrix_in(X: Any, implicit: bool) -> Matrix | None:
    """The matrix that an estimator's X is, or names. None for pairs of ids, files and stores."""
    is_path = isinstance(X, str | os.PathLike)
    if is_array(X) if is_path else holds_matrix(X, implicit):
        return estimators_matrix(X, implicit)
    return None


def estimators_matrix(X: Any, implicit: bool = False) -> Matrix:
    """An estimator has no options for reading, so a message says where to find them."""
    layout = Layout(implicit=implicit)
    try:
        return open_zarr(X, layout) if isinstance(X, str | os.PathLike) else as_matrix(X, layout)
    except AbsentInDoubt as error:
        raise InputError(
            f"{error}. Those are options of boxnorm.ingest; dask.array.from_zarr reads as Zarr does"
        ) from None
