"""Recipes, and the fits, sweeps, jobs and reports that come from them."""
