"""Hashes of whole numbers, and lots drawn from them: the same for a cell wherever it lies."""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from boxnorm.compiling import jit


@register_jitable
def uniform(bits: Any) -> Any:
    return (bits >> np.uint64(11)) * 2.0**-53


@register_jitable
def scramble(x: Any) -> Any:
    """SplitMix64's finaliser: every bit of the result depends on every bit of x, a uint64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@jit()
def lots_between(
    row_keys: NDArray[np.uint64],
    indptr: NDArray[np.int64],
    cols: NDArray[np.uint32],
    low: float,
    high: float,
    inside: bool,
) -> NDArray[np.bool_]:
    mask = np.empty(len(cols), np.bool_)
    for row, key in enumerate(row_keys):
        own, out = cols[indptr[row] : indptr[row + 1]], mask[indptr[row] : indptr[row + 1]]
        for t in range(len(own)):
            lot = uniform(scramble(key + np.uint64(own[t])))
            out[t] = ((lot >= low) & (lot < high)) == inside
    return mask
