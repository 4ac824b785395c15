"""The completion objective, and the solver's steps on it."""
