"""The release number, read by the build and written into stores, models and runs."""

__version__ = "0.3.0"
