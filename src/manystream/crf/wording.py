"""Phrases for messages."""


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 token" and "2,000 tokens"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
