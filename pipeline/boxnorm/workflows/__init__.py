"""Holds the one module that models published by 0.2.0 name."""
