"""The solver's pass over the cells at rank 32, beside `scipy.sparse @ dense`, each on one thread.

    python -m jobs.speed.pass [--only small|large]

A pass takes, for each cell, a dot product with its column's factor row and then adds a multiple of
that row: it finds the errors and the rows' gradient. SciPy's product does only the second half.
The solver runs this pass as the first part of each row's step, and here it is run alone. The whole
step, which is two such passes' work, is timed too. Both sides have single precision.
"""

import argparse
import sys
from statistics import median

import numpy as np
import scipy.sparse
from numba import njit

from boxnorm.linalg import factors
from boxnorm.linalg.kernels import vector
from boxnorm.linalg.kernels.vector import at, errors_and_gradient
from jobs.harness import describe_machine, judge, power_law_cells, timed

RANK = 32
SIZES = {"small": (6_000, 3_700, 1_200_000, 41), "large": (500_000, 50_000, 108_000_000, 5)}


@njit(fastmath={"contract", "reassoc", "nsz"})
def one_pass(indptr, cols, values, left, right, gradient):
    errors, ones, mean = np.empty(len(right) + vector.GROUP, np.float32), values[:0], np.float32(0)
    for i in range(len(left)):
        start, stop, own, total = indptr[i], indptr[i + 1], at(left, i), at(gradient, i)
        errors_and_gradient(
            right,
            cols,
            start,
            stop,
            at(values, start),
            at(ones, 0),
            mean,
            own,
            at(errors, 0),
            total,
        )
    return gradient


def measure(height: int, width: int, count: int, turns: int) -> bool:
    rng, pattern = np.random.default_rng(0), power_law_cells(height, width, count)
    values = rng.standard_normal(pattern.nnz, np.float32)
    matrix = scipy.sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)
    cells = matrix.indptr.astype(np.int64), matrix.indices.view(np.uint32), values
    left, right = (factors.join(rng.standard_normal((n, RANK), np.float32)) for n in matrix.shape)
    mass, ones = np.diff(cells[0]).astype(np.float32), np.ones(height, np.float32)

    def blank(like: np.ndarray) -> np.ndarray:
        return factors.zeros(*like.shape, np.float32)

    def step() -> None:
        moved = left.copy()
        ridge = vector.Ridge(moved, mass, ones, ones[:RANK], ones[:RANK], 0, 1.0)
        vector.refine_rows(*cells, values[:0], np.float32(0), moved, right, ridge, blank(right))

    work = {
        "scipy.sparse @ dense": lambda: matrix @ right,
        "one pass": lambda: one_pass(*cells, left, right, blank(left)),
        "the rows' whole step": step,
    }
    first = matrix[[0]]
    errors = first.data - right[first.indices] @ left[0]
    assert np.allclose(work["one pass"]()[0], errors @ right[first.indices], rtol=1e-3, atol=1e-2)
    step()
    times = [[timed(run)[0] / matrix.nnz * 1e9 for run in work.values()] for _ in range(turns)]
    theirs, ours, _ = each = [median(column) for column in zip(*times, strict=True)]
    print("; ".join(f"{name} {ns:.2f} ns a cell" for name, ns in zip(work, each, strict=True)))
    claim = (
        f"{matrix.nnz / 1e6:.0f} million cells in {width:,} columns: {ours:.2f} ns a cell against "
        f"SciPy's {theirs:.2f}, so {theirs / ours:.1f} times as fast."
    )
    return judge(claim, theirs >= 2.5 * ours, "at least 2.5 times")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=SIZES)
    args = parser.parse_args()
    describe_machine()
    verdicts = [measure(*size) for name, size in SIZES.items() if args.only in (None, name)]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
