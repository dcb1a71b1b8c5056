"""Match the utterances of a file of references with those of a file of hypotheses."""

import re
import warnings

from manystream.lm.text.scripts import UNSPACED
from manystream.rescoring.transcripts import Transcript, looks_like_id, whole_text
from manystream.runtime.errors import InputError

Texts = dict[str, str]

_SENTENCE_ENDS = (".", "?", "!")
_TOO_MANY_FOR_CHANCE = 20  # lines that all start with different words


def _rows(transcript: Transcript) -> list[list[str]]:
    return [line.split(None, 1) for line in transcript.lines if line.strip() and not line.startswith("# ")]


def _is_label(row: list[str]) -> bool:
    """Whether a line's first field is plainly not the first word of its sentence."""
    first, rest = row[0], "".join(row[1:])
    if not rest:
        return looks_like_id(first) and first.isascii()
    is_other_script = first.isascii() and not rest.isascii() and not re.search("[A-Za-z]", rest)
    is_other_case = first.islower() and rest[0].isupper() and (rest.isupper() or rest.endswith(_SENTENCE_ENDS))
    is_sentence = len(UNSPACED.findall(first)) > 4
    return (looks_like_id(first) and not is_sentence) or (is_other_script and first.isalnum()) or is_other_case


def _is_prose(row: list[str]) -> bool:
    """Whether it plainly is that word."""
    first, rest = row[0], "".join(row[1:])
    opens_sentence = first.istitle() and rest[:1].islower() and (rest.endswith(_SENTENCE_ENDS) or not rest.islower())
    return opens_sentence or first.endswith((",", *_SENTENCE_ENDS))


def _starts_with_ids(transcript: Transcript) -> bool | None:
    """Return None if the file does not show it."""
    if transcript.texts is not None:
        return True
    rows = _rows(transcript)
    firsts = {row[0] for row in rows}
    has_tabs = all("\t" in line.strip() for line in transcript.lines if len(line.split(None, 1)) > 1)
    if not rows:
        return None
    if 2 * sum(map(_is_label, rows)) > len(rows):
        return True
    if len(firsts) < len(rows) or all(len(row) == 1 for row in rows) or any(map(_is_prose, rows)):
        return False
    are_letters = all(len(first) == 1 and first.isascii() and first.islower() for first in firsts)
    is_pronoun = firsts - {"a"} == {"i"}
    return True if has_tabs or (are_letters and not is_pronoun) else None


def _share_ids(first: Transcript, second: Transcript) -> bool:
    """Whether most ids or first words of the shorter file are also those of the other."""
    one, other = ({key.casefold() for key in side.texts or (row[0] for row in _rows(side))} for side in (first, second))
    return 2 * len(one & other) > min(len(one), len(other)) or not (one and other)


def _are_reordered(wanted: list[str], found: list[str]) -> bool:
    """Whether first fields that never repeat stand on other lines, so that matching in order would be wrong."""
    known = set(wanted)
    if not len(known) == len(wanted) == len(found) == len(set(found)):
        return False
    return any(first != other and other in known for first, other in zip(wanted, found, strict=True))


def _by_line(references: Transcript, hypotheses: Transcript) -> tuple[Texts, Texts]:
    """A blank line is an utterance with no words, unless only leaving such lines out makes the files agree."""
    sides = [[line.strip() for line in side.lines] for side in (references, hypotheses)]
    length = max((number for side in sides for number, line in enumerate(side, 1) if line), default=0)
    if min(map(len, sides)) >= length:
        sides = [side[:length] for side in sides]
    else:
        sides = [list(filter(None, side)) for side in sides]
    if min(map(len, sides)) <= 1:  # one text, wrapped in another way
        sides = [[" ".join(side)] for side in sides]
    if len(sides[0]) != len(sides[1]):
        raise InputError(
            f"{references.name} has {len(sides[0]):,} lines and {hypotheses.name} has {len(sides[1]):,}; "
            "give each utterance one line in both, or start the lines with ids and add --ids"
        )
    wanted, found = ({str(number): text for number, text in enumerate(side, 1)} for side in sides)
    return wanted, found


def _have_ids(references: Transcript, hypotheses: Transcript) -> bool:
    """Whether the lines of those sides that are plain start with ids."""
    sides = references, hypotheses
    verdicts, are_shared = set(map(_starts_with_ids, sides)), _share_ids(*sides)
    if any(side.texts is not None for side in sides):
        firsts = [row[0] for side in sides if side.texts is None for row in _rows(side)]
        return are_shared or all(looks_like_id(first) and first[0].isalpha() and first.isascii() for first in firsts)
    if verdicts == {True} or (True in verdicts and are_shared):
        return True
    if True in verdicts:
        keyed, plain = sides if _starts_with_ids(references) else sides[::-1]
        raise InputError(
            f"{plain.name}: its lines do not start with the ids of {keyed.name}, such as {_rows(keyed)[0][0]!r:.40}; "
            "add those ids, or --no-ids if they are words"
        )
    if not are_shared:
        return False
    wanted, found = ([row[0] for row in _rows(side)] for side in sides)
    if _are_reordered(wanted, found):
        return True
    if False in verdicts:
        return False
    if len(wanted) == len(found) and wanted != found:  # a first word was misheard
        return False
    if len(wanted) >= _TOO_MANY_FOR_CHANCE or not (wanted and found):
        return True
    raise InputError(
        f"{references.name}: cannot tell whether {wanted[0]!r:.40} is an id or the first word; add --ids or --no-ids"
    )


def _has_title(references: Texts, hypotheses: Texts) -> bool:
    """Whether the first line alone starts with no id, and has no hypothesis."""
    first, *others = list(references) or [""]
    return bool(others) and first not in hypotheses and not looks_like_id(first) and all(map(looks_like_id, others))


def paired(references: Transcript, hypotheses: Transcript, ids: bool | None = None) -> tuple[Texts, Texts]:
    """Return both sides by id. `ids` says whether plain lines start with one, and by default the files show it.

    Lines without ids are matched in order. Opposite a single utterance, they are joined.
    """
    has_ids = _have_ids(references, hypotheses) if ids is None else ids
    wanted, found = (side.keyed() if has_ids else side.texts for side in (references, hypotheses))
    if wanted is None and found is None:
        return _by_line(references, hypotheses)
    if wanted is not None and found is not None:
        is_named_by_file = references.is_one_recording or hypotheses.is_one_recording
        if is_named_by_file and len(wanted) == len(found) == 1:
            found = dict(zip(wanted, found.values(), strict=True))
        if references.texts is None and _has_title(wanted, found):
            title = next(iter(wanted))
            warnings.warn(f"{references.name}: the line of {title!r:.40} is left out as a title", stacklevel=2)
            del wanted[title]
        return wanted, found
    plain, other = (references, hypotheses) if wanted is None else (hypotheses, references)
    if len(other.keyed()) != 1:
        raise InputError(f"{plain.name}: its lines do not start with the ids of {other.name}; add those ids")
    joined = dict.fromkeys(other.keyed(), whole_text(plain))
    return wanted or joined, found or joined
