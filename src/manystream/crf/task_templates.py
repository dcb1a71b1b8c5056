"""The built-in templates of each task."""

from manystream.crf.templates import Templates

Offsets = tuple[int, ...]
PLACES = "BMES"  # the labels of a character in its word: beginning, middle, end, single

# `text.segmenter` builds its tables from these, and stored models have them. So they must never change.
CHARACTER_OFFSETS: list[Offsets] = [(-2,), (-1,), (0,), (1,), (2,)]
PAIR_OFFSETS: list[Offsets] = [(-2, -1), (-1, 0), (0, 1), (1, 2)]
SKIP_OFFSETS: Offsets = (-1, 1)
KIND_OFFSETS: Offsets = (-1, 0, 1)


def _reads(function: str, *runs: Offsets) -> list[str]:
    """Return a template's body for each run of offsets."""
    return ["/".join(f"%f[{offset},0,{function}]" for offset in offsets) for offsets in runs]


def _templates(bodies: list[str]) -> Templates:
    lines = [f"U{number:02}:{body}" for number, body in enumerate(bodies)]
    return Templates.parse(enumerate([*lines, "B"], 1), "the built-in template", "crf++")


def _character_bodies() -> list[str]:
    return _reads("fold", *CHARACTER_OFFSETS, *PAIR_OFFSETS, SKIP_OFFSETS) + _reads("kinds", KIND_OFFSETS)


def for_cutting() -> Templates:
    """Return the templates that find the place of each character in its word."""
    return _templates(_character_bodies())


def for_words(is_unspaced: bool) -> Templates:
    """Return the templates that label words. `is_unspaced` says whether they are of a script such as Chinese."""
    bodies = _reads("fold", *CHARACTER_OFFSETS, (-1, 0), (0, 1)) + _reads("kinds", (0,))
    for length in (1, 2) if is_unspaced else (1, 2, 3, 4):
        bodies += _reads(f"foldprefix{length}", (0,)) + _reads(f"foldsuffix{length}", (0,))
    bodies += _reads("foldsuffix1" if is_unspaced else "foldsuffix3", (-1,), (1,))
    return _templates(bodies if is_unspaced else bodies + _reads("shape", (-1,), (0,), (1,), (-1, 0, 1)))


def for_entities(is_unspaced: bool) -> Templates:
    """Return the templates that find entities among characters, or among the words of a script with spaces."""
    if not is_unspaced:
        return for_words(is_unspaced)
    return _templates(_character_bodies() + _reads("fold", (-2, -1, 0), (-1, 0, 1), (0, 1, 2)))
