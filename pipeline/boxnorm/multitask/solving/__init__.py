"""The multitask objective, and the solver's steps on it."""
