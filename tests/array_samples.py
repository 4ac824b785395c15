"""A small matrix with holes, as xarray, Dask and Zarr write it."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from samples import planted


def with_holes(rows=60, cols=40):
    """Its values are multiples of 1/4, which every type here holds exactly."""
    pairs, values = planted(rows, cols)
    matrix = np.full((rows, cols), np.nan)
    matrix[tuple(pairs.T)] = np.round(4 * values) / 4 + 0.0  # without a negative zero
    return matrix


def labelled(matrix):
    """Stations in no order by days, with further coordinates and attributes."""
    rng, (rows, cols) = np.random.default_rng(0), matrix.shape
    coords = {
        "station": [f"s{n}" for n in rng.permutation(rows)],
        "day": pd.date_range("2024-01-01", periods=cols),
        "height": ("station", rng.random(rows), {"units": "m"}),
        "level": 850,
    }
    return xr.DataArray(matrix, coords, ("station", "day"), "rain", {"units": "mm"})


def write_array(path, matrix, chunks=(16, 12), fill_value=np.nan, **options):
    return zarr.create_array(path, data=matrix, chunks=chunks, fill_value=fill_value, **options)


def write_group(path, variable, encoding=(), **options):
    encodings = {"rain": {"chunks": (16, 12), **dict(encoding)}}
    with warnings.catch_warnings(action="ignore"):
        variable.to_zarr(path, encoding=encodings, **options)
