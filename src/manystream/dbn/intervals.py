"""How far an error rate that was measured on a few images may be from the truth."""

_LEVEL = 0.95


def error_interval(errors: int, images: int) -> tuple[float, float]:
    """Return Clopper and Pearson's 95% interval, which is exact however few the images are."""
    from scipy.special import betaincinv

    tail = (1 - _LEVEL) / 2
    low = betaincinv(errors, images - errors + 1, tail) if errors else 0
    high = betaincinv(errors + 1, images - errors, 1 - tail) if errors < images else 1
    return float(low), float(high)
