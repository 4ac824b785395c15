"""The bounds that an imputer keeps its estimates within.

Bounds are an array of shape (2, columns): the lower ones, and the upper. Infinity is no bound.
"""

import numpy as np
import pyarrow as pa

from boxnorm.data.cells import Floats
from boxnorm.imputation.columns import Mask
from boxnorm.imputation.tables import ArrowTable, PandasTable, Table

UNBOUNDED = np.array([[-np.inf], [np.inf]])
ENOUGH_CLIPPED = 5  # held-out cells, to decide on a bound whatever the other columns show


def evident_bounds(extremes: Floats, is_flag: Mask) -> Floats:
    """Zero, for a column that never changes its sign; and the values of one that has only two."""
    low, high = extremes
    return np.where(is_flag, extremes, np.where([low >= 0, high <= 0], 0.0, UNBOUNDED))


def supported(estimates: Floats, clipped: Floats, truth: Floats, unit: Floats) -> Mask:
    """Which of the columns' extremes are bounds, as far as held-out cells show.

    `clipped` is (2, rows, columns): the `estimates` of those cells, held to the least and to the
    greatest value that their fold saw. A few cells can gain by luck, so then clipping must also pay
    in the table as a whole, where a column's errors count in its `unit`.
    """
    gains = np.nansum(((estimates - truth) * unit) ** 2 - ((clipped - truth) * unit) ** 2, axis=1)
    counts = np.sum(np.abs(clipped - estimates) > 0, axis=1)
    return (gains > 0) & ((counts >= ENOUGH_CLIPPED) | (gains.sum() > 0))


def type_bounds(table: Table, extremes: Floats) -> Floats:
    """What each column's type can hold. Flags keep to their known values."""
    bounds = np.where(table.whole, extremes, UNBOUNDED)
    for n in np.flatnonzero(table.whole).tolist():
        dtype = None
        if isinstance(table, PandasTable):
            dtype = table.frame.dtypes.iloc[n]
        elif isinstance(table, ArrowTable) and pa.types.is_integer(table.table.field(n).type):
            dtype = np.dtype(table.table.field(n).type.to_pandas_dtype())
        if dtype is not None and dtype.kind in "iu":
            limits = np.iinfo(f"{dtype.kind}{dtype.itemsize}")
            bounds[:, n] = limits.min, np.floor(np.nextafter(limits.max + 1.0, 0))
    return bounds
