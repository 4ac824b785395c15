"""A fitted completion, and what it answers."""
