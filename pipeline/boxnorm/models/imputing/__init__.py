"""Filling the holes of a table: its model, how that is fitted, and the transformer."""
