"""Matrix completion. docs/method.md derives it."""
