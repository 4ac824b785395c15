"""Blocks on a Dask cluster. Only this folder imports Dask."""
