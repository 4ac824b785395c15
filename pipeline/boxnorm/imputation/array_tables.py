"""A table with holes that comes as an array of Zarr, xarray or Dask. It is read into memory."""

from typing import Any

import pandas as pd
import pyarrow as pa

from boxnorm.data.array_form import as_ids
from boxnorm.errors import InputError
from boxnorm.imputation.tables import ArrayTable, Fills
from boxnorm.io.arrays.matrix import ENCODING, Matrix
from boxnorm.io.arrays.zarr_input import open_zarr
from boxnorm.io.arrays.zarr_output import writing_array
from boxnorm.io.numbers import plain_numbers
from boxnorm.settings import Layout
from boxnorm.settings.imputation import TableLayout
from boxnorm.storage.filesystem import Place


def open_matrix(place: Place, layout: TableLayout) -> Matrix:
    if any(not plain_numbers([mark]) and mark.upper() != "NA" for mark in layout.missing):
        raise InputError("in an array, `missing` must be a number")
    return open_zarr(place, Layout(absent=layout.absent), plain_numbers(layout.missing))


class MatrixTable(ArrayTable):
    """Its columns are named by their coordinate, if they have one."""

    def __init__(self, matrix: Matrix) -> None:
        super().__init__(matrix.dense())
        self.form = matrix.form
        if self.form.index(1):
            self.keys = self.names = list(map(str, self.form.labels(1)))

    def index_named(self, name: str | int) -> pd.Series | None:
        index = self.form.index(0)
        return pd.Series(index.values) if index and index.name == name else None

    def filled(self, fills: Fills) -> pa.Table:
        """For a file of another kind: the rows' labels, if any, and then the columns."""
        values = super().filled(fills)
        names = self.names or [f"column {n + 1}" for n in range(values.shape[1])]
        table = pa.table([pa.array(column, from_pandas=True) for column in values.T], names)
        index = self.form.index(0)
        return table.add_column(0, index.name, pa.array(as_ids(index.values))) if index else table

    def filled_like(self, source: Any, fills: Fills) -> Any:
        """Of the kind of the array that it was read from. A Zarr array gives one of NumPy."""
        values: Any = super().filled(fills)
        if hasattr(getattr(source, "data", source), "numblocks"):
            from boxnorm.execution.dask.arrays import chunked

            values = chunked(values, self.form.chunks)
        if not hasattr(source, "dims"):
            return values
        filled = source.copy(data=values).drop_encoding()
        filled.attrs = {name: value for name, value in source.attrs.items() if name not in ENCODING}
        return filled

    def write(self, fills: Fills, out: Place, overwrite: bool) -> None:
        with writing_array(out, self.form, overwrite) as (target, _):
            target[...] = super().filled(fills)
