"""The bounds that an imputer keeps its estimates within, when `clip` is "auto".

Bounds are an array of shape (2, columns): the lower ones, and the upper. Infinity is no bound.
"""

import numpy as np
import pyarrow as pa

from boxnorm.data.cells import Floats
from boxnorm.imputation.tables import ArrowTable, PandasTable, Table

UNBOUNDED = np.array([[-np.inf], [np.inf]])
LEAST_OF_EACH = 3  # cells, to show that a column has only two values
ENOUGH_CLIPPED = 5  # held-out cells, to decide on a bound whatever the other columns show


def evident_bounds(values: Floats, extremes: Floats) -> Floats:
    """Zero, for a column that never changes its sign; and the values of one that has only two."""
    low, high = extremes
    signs = np.where([low >= 0, high <= 0], 0.0, UNBOUNDED)
    at_extremes = (values == extremes[:, None]).sum(axis=1)
    two_values = at_extremes.sum(axis=0) == (~np.isnan(values)).sum(axis=0)
    return np.where(two_values & (at_extremes.max(axis=0) >= LEAST_OF_EACH), extremes, signs)


def supported(gains: Floats, clipped: Floats) -> np.ndarray:
    """Which of the columns' extremes are bounds, as far as held-out cells show.

    Each extreme `clipped` that many estimates, which saved `gains` in squared error. A few cells
    can gain by luck, so then clipping must also pay in the table as a whole.
    """
    return (gains > 0) & ((clipped >= ENOUGH_CLIPPED) | (gains.sum() > 0))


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
