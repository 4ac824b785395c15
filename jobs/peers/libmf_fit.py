"""LIBMF, from the shared library that LIBMF names. See requests_loop.py for the usage.

Only its `mf_train` is timed. Packing the cells as it wants them is not, nor taking out the offsets.
"""

import ctypes
import os
from ctypes import POINTER, c_bool, c_float, c_int, c_longlong, c_void_p

import numpy as np
from requests_loop import answer, offsets, split, threads, timing


class Problem(ctypes.Structure):
    _fields_ = (("m", c_int), ("n", c_int), ("nnz", c_longlong), ("R", c_void_p))


class Parameters(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("fun", "k", "nr_threads", "nr_bins", "nr_iters")),
        *((name, c_float) for name in ("lambda_p1", "lambda_p2", "lambda_q1", "lambda_q2", "eta")),
        *((name, c_bool) for name in ("do_nmf", "quiet", "copy_data")),
    )


class Model(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("fun", "m", "n", "k")),
        ("b", c_float),
        *((name, POINTER(c_float)) for name in ("P", "Q")),
    )


library = ctypes.CDLL(os.environ["LIBMF"])
library.mf_train.argtypes = POINTER(Problem), Parameters
library.mf_train.restype = POINTER(Model)
height, width = np.maximum(split["pairs"].max(axis=0), split["test_pairs"].max(axis=0)) + 1
OFFSETS = offsets()


def fit_and_predict(l2: float, centered: bool, **options: float) -> np.ndarray:
    taken, added = OFFSETS if centered else (0, 0)
    cells = np.rec.fromarrays([*split["pairs"].T, split["values"] - taken], formats="i4,i4,f4")
    problem = Problem(height, width, len(cells), cells.ctypes.data)
    parameters = Parameters(**options, lambda_p2=l2, lambda_q2=l2, nr_threads=threads, quiet=True)
    with timing():
        fitted = library.mf_train(problem, parameters)
    model, (rows, cols) = fitted.contents, split["test_pairs"].T
    left = np.ctypeslib.as_array(model.P, (height, model.k))[rows]
    right = np.ctypeslib.as_array(model.Q, (width, model.k))[cols]
    predicted = np.nan_to_num(np.einsum("ij,ij->i", left, right), nan=model.b)
    library.mf_destroy_model(ctypes.byref(fitted))
    return predicted + added


answer(fit_and_predict)
