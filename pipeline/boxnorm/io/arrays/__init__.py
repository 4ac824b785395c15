"""Matrices that come and go as arrays, with holes: Zarr, xarray, Dask and NumPy."""
