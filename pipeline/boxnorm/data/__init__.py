"""Observations in memory: cells, ids, row blocks, and splits of them."""
