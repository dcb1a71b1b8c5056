"""Match the utterances of a file of references with those of a file of hypotheses."""

import re
import warnings

from manystream.lm.text.scripts import UNSPACED
from manystream.rescoring.transcripts import Transcript, looks_like_id, whole_text
from manystream.runtime.errors import InputError
from manystream.runtime.wording import counted

Texts = dict[str, str]

_SENTENCE_ENDS = (".", "?", "!")
_TOO_MANY_FOR_CHANCE = 20  # lines that all start with different words
_MAX_UNSPACED_IN_ID = 4  # characters of a script without spaces; a field with more is a sentence


def _split_lines(transcript: Transcript) -> list[list[str]]:
    """Return each line that is neither blank nor a comment as its first field and, if there is more, the rest."""
    return [line.split(None, 1) for line in transcript.lines if line.strip() and not line.startswith("# ")]


def _first_fields(transcript: Transcript) -> list[str]:
    return [row[0] for row in _split_lines(transcript)]


def _plainly_has_id(row: list[str]) -> bool:
    """Return whether a line's first field is plainly not the first word of its sentence."""
    first = row[0]
    if len(row) == 1:
        return looks_like_id(first) and first.isascii()
    rest = row[1]
    if looks_like_id(first) and len(UNSPACED.findall(first)) <= _MAX_UNSPACED_IN_ID:
        return True
    is_other_script = first.isascii() and first.isalnum() and not rest.isascii() and not re.search("[A-Za-z]", rest)
    is_other_case = first.islower() and rest[0].isupper() and (rest.isupper() or rest.endswith(_SENTENCE_ENDS))
    return is_other_script or is_other_case


def _plainly_has_no_id(row: list[str]) -> bool:
    """Return whether a line's first field plainly is the first word of its sentence."""
    first = row[0]
    rest = "".join(row[1:])
    is_written_prose = rest.endswith(_SENTENCE_ENDS) or not rest.islower()
    opens_sentence = first.istitle() and rest[:1].islower() and is_written_prose
    return opens_sentence or first.endswith((",", *_SENTENCE_ENDS))


def _starts_with_ids(transcript: Transcript) -> bool | None:
    """Return whether a file's utterances have ids, or None if the file alone does not show it."""
    if transcript.texts is not None:
        return True
    rows = _split_lines(transcript)
    if not rows:
        return None
    if 2 * sum(map(_plainly_has_id, rows)) > len(rows):
        return True
    first_fields = {row[0] for row in rows}
    has_repeats = len(first_fields) < len(rows)
    if has_repeats or all(len(row) == 1 for row in rows) or any(map(_plainly_has_no_id, rows)):
        return False
    has_tabs = all("\t" in line.strip() for line in transcript.lines if len(line.split(None, 1)) > 1)
    are_letters = all(len(field) == 1 and field.isascii() and field.islower() for field in first_fields)
    are_english_words = first_fields - {"a"} == {"i"}
    if has_tabs or (are_letters and not are_english_words):
        return True
    return None


def _possible_ids(transcript: Transcript) -> set[str]:
    """Return a file's ids, or else the first fields of its lines, without letter case."""
    return {key.casefold() for key in transcript.texts or _first_fields(transcript)}


def _share_ids(references: Transcript, hypotheses: Transcript) -> bool:
    """Return whether most ids or first fields of the shorter file are also those of the other."""
    reference_ids = _possible_ids(references)
    hypothesis_ids = _possible_ids(hypotheses)
    fewest = min(len(reference_ids), len(hypothesis_ids))
    return fewest == 0 or 2 * len(reference_ids & hypothesis_ids) > fewest


def _are_reordered(reference_fields: list[str], hypothesis_fields: list[str]) -> bool:
    """Return whether first fields that never repeat stand on other lines, so that matching in order would be wrong."""
    known = set(reference_fields)
    if not len(known) == len(reference_fields) == len(hypothesis_fields) == len(set(hypothesis_fields)):
        return False
    pairs = zip(reference_fields, hypothesis_fields, strict=True)
    return any(actual != expected and actual in known for expected, actual in pairs)


def _numbered(texts: list[str]) -> Texts:
    return {str(number): text for number, text in enumerate(texts, 1)}


def _pair_in_order(references: Transcript, hypotheses: Transcript) -> tuple[Texts, Texts]:
    """Return both sides by line number.

    A blank line is an utterance with no words, unless only leaving such lines out makes the files agree.
    """
    sides = [[line.strip() for line in side.lines] for side in (references, hypotheses)]
    last_filled = max((number for side in sides for number, line in enumerate(side, 1) if line), default=0)
    if min(map(len, sides)) >= last_filled:
        sides = [side[:last_filled] for side in sides]
    else:
        sides = [list(filter(None, side)) for side in sides]
    if min(map(len, sides)) <= 1:  # one text, wrapped in another way
        sides = [[" ".join(side)] for side in sides]
    reference_lines, hypothesis_lines = sides
    if len(reference_lines) != len(hypothesis_lines):
        raise InputError(
            f"{references.name} has {counted(len(reference_lines), 'line')} and {hypotheses.name} has "
            f"{len(hypothesis_lines):,}; "
            "give each utterance one line in both, or start the lines with ids and add --ids"
        )
    return _numbered(reference_lines), _numbered(hypothesis_lines)


def _shared_fields_are_ids(references: Transcript, hypotheses: Transcript, either_is_prose: bool) -> bool:
    """Decide for two plain files that share most first fields, and of which neither plainly has ids."""
    reference_fields = _first_fields(references)
    hypothesis_fields = _first_fields(hypotheses)
    if _are_reordered(reference_fields, hypothesis_fields):
        return True
    if either_is_prose:
        return False
    if len(reference_fields) == len(hypothesis_fields) and reference_fields != hypothesis_fields:
        return False  # a first word was misheard
    if len(reference_fields) >= _TOO_MANY_FOR_CHANCE or not reference_fields or not hypothesis_fields:
        return True
    raise InputError(
        f"{references.name}: cannot tell whether {reference_fields[0]!r:.40} is an id or the first word; "
        "add --ids or --no-ids"
    )


def _have_ids(references: Transcript, hypotheses: Transcript) -> bool:
    """Return whether the lines start with ids, on each side that is plain lines."""
    sides = (references, hypotheses)
    are_shared = _share_ids(references, hypotheses)
    if any(side.texts is not None for side in sides):
        fields = [field for side in sides if side.texts is None for field in _first_fields(side)]
        return are_shared or all(looks_like_id(field) and field[0].isalpha() and field.isascii() for field in fields)

    verdicts = [_starts_with_ids(side) for side in sides]
    if all(verdicts) or (any(verdicts) and are_shared):
        return True
    if any(verdicts):
        keyed, plain = sides if verdicts[0] else sides[::-1]
        raise InputError(
            f"{plain.name}: its lines do not start with the ids of {keyed.name}, "
            f"such as {_first_fields(keyed)[0]!r:.40}; add those ids, or --no-ids if they are words"
        )
    return are_shared and _shared_fields_are_ids(references, hypotheses, either_is_prose=False in verdicts)


def _has_title(references: Texts, hypotheses: Texts) -> bool:
    """Return whether the first line alone starts with no id, and has no hypothesis."""
    if len(references) < 2:
        return False
    first, *others = references
    return first not in hypotheses and not looks_like_id(first) and all(map(looks_like_id, others))


def _join_lines(plain: Transcript, keyed: Transcript) -> Texts:
    """Return all the lines of `plain` as one text, under the id of the other side's only utterance."""
    ids = keyed.texts_by_id()
    if len(ids) != 1:
        raise InputError(f"{plain.name}: its lines do not start with the ids of {keyed.name}; add those ids")
    return dict.fromkeys(ids, whole_text(plain))


def pair_transcripts(references: Transcript, hypotheses: Transcript, ids: bool | None = None) -> tuple[Texts, Texts]:
    """Return both sides by id. `ids` says whether plain lines start with one, and by default the files show it.

    Lines without ids are matched in order. Opposite a single utterance, they are joined.
    """
    has_ids = _have_ids(references, hypotheses) if ids is None else ids
    reference_texts = references.texts_by_id() if has_ids else references.texts
    hypothesis_texts = hypotheses.texts_by_id() if has_ids else hypotheses.texts
    if reference_texts is None:
        if hypothesis_texts is None:
            return _pair_in_order(references, hypotheses)
        return _join_lines(references, hypotheses), hypothesis_texts
    if hypothesis_texts is None:
        return reference_texts, _join_lines(hypotheses, references)

    is_named_by_file = references.is_one_recording or hypotheses.is_one_recording
    if is_named_by_file and len(reference_texts) == len(hypothesis_texts) == 1:
        hypothesis_texts = dict(zip(reference_texts, hypothesis_texts.values(), strict=True))
    if references.texts is None and _has_title(reference_texts, hypothesis_texts):
        title = next(iter(reference_texts))
        warnings.warn(f"{references.name}: the line of {title!r:.40} is left out as a title", stacklevel=2)
        del reference_texts[title]
    return reference_texts, hypothesis_texts
