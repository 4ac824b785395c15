"""Checked Zarr folders, on disk or at a URL: stores, and the archives that hold models."""
