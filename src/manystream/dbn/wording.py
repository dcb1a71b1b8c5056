"""Help with the text of messages."""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 image" or "2,000 images"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
