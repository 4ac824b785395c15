"""A block's arrays in the smallest types that hold them exactly, and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDE = {"indptr": np.int64, "cols": np.uint32}  # the rest are float64


def downcast(array: NDArray[Any]) -> NDArray[Any]:
    """The array in the smallest type that `upcast` restores bit for bit, as fingerprints need."""
    if array.dtype.kind != "f":
        return array.astype(np.min_scalar_type(array.max(initial=0)), copy=False)
    for kind in (np.int8, np.int16, np.float32, np.int32):
        # The first few rule out most types for next to nothing.
        might_fit = cast_exactly(array[:64], kind) is not None
        if might_fit and (small := cast_exactly(array, kind)) is not None:
            return small
    return array


def cast_exactly(array: NDArray[np.float64], kind: type) -> NDArray[Any] | None:
    """None if the type would change a value, or the sign of a zero."""
    with np.errstate(all="ignore"):
        small: NDArray[Any] = array.astype(kind)
    loses_sign = small.dtype.kind == "i" and np.any(np.signbit(array) & (small == 0))
    return small if np.array_equal(small, array) and not loses_sign else None


def upcast(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """The block's array of this name, in the type that it has in memory."""
    return array.astype(WIDE.get(name, np.float64), copy=False)
