"""Measures of a model on held-out data, as sums that add up over blocks."""
