"""Many linear models whose coefficients share a spectral penalty. See docs/multitask.md."""
