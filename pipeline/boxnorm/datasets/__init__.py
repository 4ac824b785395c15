"""Public data sets by name, and simulated ones."""
