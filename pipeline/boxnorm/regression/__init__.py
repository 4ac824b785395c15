"""One matrix or vector, learned from linear measurements."""
