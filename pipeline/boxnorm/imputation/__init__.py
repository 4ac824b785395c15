"""Filling the holes in a table."""
