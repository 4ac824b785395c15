"""A block's arrays in the smallest types that hold them exactly, and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

WIDE = {"indptr": np.int64, "cols": np.uint32}  # the rest are float64


def narrowed(array: NDArray[Any]) -> NDArray[Any]:
    """Exact means bit for bit, so that the fingerprint cannot tell."""
    if array.dtype.kind != "f":
        return array.astype(np.min_scalar_type(array.max(initial=0)), copy=False)
    for kind in (np.int8, np.int16, np.float32):
        # The first few rule out most types for next to nothing.
        if exactly(array[:64], kind) is not None and (small := exactly(array, kind)) is not None:
            return small
    return array


def exactly(array: NDArray[np.float64], kind: type) -> NDArray[Any] | None:
    with np.errstate(all="ignore"):
        small: NDArray[Any] = array.astype(kind)
    loses_sign = small.dtype.kind == "i" and np.any(np.signbit(array) & (small == 0))
    return small if np.array_equal(small, array) and not loses_sign else None


def widened(name: str, array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(WIDE.get(name, np.float64), copy=False)
