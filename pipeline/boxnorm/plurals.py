"""Counts in messages."""


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
