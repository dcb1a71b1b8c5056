"""Help with the text of messages."""


def counted(number: float, singular: str, plural: str | None = None) -> str:
    """Return a number with its noun, such as "1 image", "2,000 images" or "0.25 epochs"."""
    digits = f"{number:.3g}" if abs(number) < 100 else f"{number:,.0f}"
    return f"1 {singular}" if digits == "1" else f"{digits} {plural or singular + 's'}"
