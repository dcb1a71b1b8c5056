"""Read n-best lists that are plain lines: Kaldi's `id-rank words`, and rnnlm's `id words`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from manystream.rescoring.collector import Collector, Hypothesis, parse_score
from manystream.rescoring.kaldi_tables import KeyedLine, index_by_key
from manystream.rescoring.nbest import NBest
from manystream.runtime.errors import InputError

SAMPLE_LINES = 200  # a file's format is told from this many lines
_KNOWN_FORMATS = (
    "lists are read from JSON, tables of id, rank, score and text, lines of 'id words', "
    "and the files of ESPnet, icefall, Kaldi, NeMo, pocketsphinx, Vosk and Whisper"
)
_INSPECTED_CHARACTERS = 500  # at each end of a line
_TRAILING_SCORE_CHARACTERS = 60
_MIN_DISTINCT_KEYS = 0.75  # as a share of all keys, if they are to hold ranks
_RANKED_KEY = re.compile(r"(.+)-(0|[1-9]\d{0,8})")
_TENSOR = re.compile(r"tensor\(([^,)]*+).*\)")
_NUMBER = r"[-+−]?\d++(?:[.,]\d++)?(?:e[-+]?\d++)?"
_SCORE = r"(?:[-−]\d++(?:[.,]\d++)?|\d++\.\d++)(?:e[-+]?\d++)?"  # a number that is unlikely to be a spoken word
# Signs that a line is something other than `id words`, by what the error says of it. One such line is enough.
_NEVER_WORDS = {
    "has more columns than an id and a text": r"\S++\s++[^\t]++\t",
    "holds JSON or a Python list": r""".*?(\{\s*+["'][^"']*+["']\s*+:|\[["'][^"']*+["'][,\]])""",
    "is from subtitles": r"WEBVTT$|.*?\d --> \d",
    "is from a lattice": r"(VERSION|UTTERANCE|[IJN])=|(\d++\s++){2}\S++\s++[-\d.]++,[-\d.]++",
    "is markup": r"<[?!/a-zA-Z]|```|---$|\\data\\",
}
# A sentence may look like these, so they must hold of most lines.
_SELDOM_WORDS = {
    "ends in a score": rf".*[\s,;|=:]{_SCORE}\)?$",
    "has scores or times among its words": rf"\(?{_SCORE}\)?\s|\S++\s++(\S++\s++)?(\(?[-−]\d|\d++\.\d++\s++\d++\.\d)",
    "ends in an id, as in a trn file": r".*\s\([^\s()]*\d[^\s()]*\)$",
    "starts with a word, where an id should stand": r"[^\W\d_]{2,}+(\s|$)",
    "does not start with an id": r"""[^\s,;|"]*+[,;|"]|\S*:(\s|$)|[^\w\s]++(\s|$)|\S++\s++[|;,:=]\s""",
}
_LEADING_SCORE = re.compile(rf"\(?[-−]\d|{_NUMBER} *+([\t;|]|,\D)|\d++\.\d++[,\s]++[-−]\d")
_TRAILING_SCORE = re.compile(rf"[\t;|]\s*+{_NUMBER}$|[\s,][-−]\d++(\.\d++)?$|,\d++\.\d++$")


def holds_score(text: str) -> bool:
    """Return whether a hypothesis starts or ends with what is more likely a column of scores than a word."""
    return bool(_LEADING_SCORE.match(text) or _TRAILING_SCORE.search(text[-_TRAILING_SCORE_CHARACTERS:]))


def _sample_lines(lines: Iterable[str]) -> list[tuple[int, str]]:
    """Return the first lines that are not blank, with their numbers. A long line loses its middle."""
    sample = []
    for number, line in enumerate(lines, 1):
        if text := line.strip():
            start = text[:_INSPECTED_CHARACTERS]
            end = text[_INSPECTED_CHARACTERS:][-_INSPECTED_CHARACTERS:]
            sample.append((number, start + end))
            if len(sample) == SAMPLE_LINES:
                break
    return sample


def _suspicious_lines(sample: list[tuple[int, str]], signs: Mapping[str, str]) -> list[tuple[int, str]]:
    """Return the number of each line that shows one of these signs, with the description of its first sign."""
    suspicious = []
    for number, line in sample:
        for description, pattern in signs.items():
            if re.match(pattern, line):
                suspicious.append((number, description))
                break
    return suspicious


def refuse_other_formats(lines: Iterable[str], file_name: str) -> None:
    """Refuse a file whose first lines look like anything but `id words`, since any text could be read that way."""
    sample = _sample_lines(lines)
    for signs, allowed in ((_NEVER_WORDS, 0), (_SELDOM_WORDS, len(sample) / 2)):
        suspicious = _suspicious_lines(sample, signs)
        if len(suspicious) > allowed:
            number, description = suspicious[0]
            raise InputError(
                f"{file_name}, line {number}: {description}, and is in no known format; {_KNOWN_FORMATS}. "
                "If these are 'id words' lines, add --format rnnlm"
            )


def looks_ranked(keys: Sequence[str]) -> bool:
    """Return whether keys are `utterance-rank`: hardly any repeats, and each utterance has a first rank."""
    if len(set(keys)) < _MIN_DISTINCT_KEYS * len(keys):
        return False
    matches = list(filter(None, map(_RANKED_KEY.fullmatch, keys)))
    if len(matches) < len(keys):
        return False
    utterances = {match[1] for match in matches}
    with_first_rank = {match[1] for match in matches if match[2] in ("0", "1")}
    return utterances == with_first_rank


def look_up_scores(entries: Iterable[KeyedLine], score_lines: Mapping[str, KeyedLine], file_name: str) -> list[float]:
    """Return, for each entry, the number under its key. `file_name` is that of the scores."""
    scores = []
    for entry in entries:
        if entry.key not in score_lines:
            raise InputError(
                f"{file_name}: no score for {entry.key:.60}; give the file that was written with the words"
            )
        line, _, text = score_lines[entry.key]
        tensor = _TENSOR.fullmatch(text)  # ESPnet prints a number as PyTorch does: tensor(-1.5)
        scores.append(parse_score(tensor[1] if tensor else text, f"{file_name}, line {line}"))
    return scores


def add_ranked(
    collector: Collector, entries: list[KeyedLine], score_columns: Sequence[Sequence[float | None]], file_name: str
) -> None:
    """Add hypotheses whose keys are `utterance-rank`. There may be a column of scores, and then one of graph scores."""
    index_by_key(entries, file_name)  # refuses a repeated key
    lists: dict[str, list[tuple[int, int, Hypothesis]]] = {}  # the rank and the line of each hypothesis
    for entry, *scores in zip(entries, *score_columns, strict=True):
        match = _RANKED_KEY.fullmatch(entry.key)
        if not match:
            raise InputError(f"{file_name}, line {entry.line}: {entry.key:.60} has no rank; write 'id-1 words'")
        utterance, rank = match.groups()
        lists.setdefault(utterance, []).append((int(rank), entry.line, Hypothesis(entry.text, *scores)))
    for utterance, ranked in lists.items():
        _, first_line, _ = ranked[0]
        hypotheses = [hypothesis for _, _, hypothesis in sorted(ranked)]
        collector.add(utterance, hypotheses, f"{file_name}, line {first_line}")


def group_by_id(rows: list[list[str]], file_name: str) -> NBest:
    """Make lists from each line's id and text. A row is shorter if its text is empty or its line is blank."""
    sizes: dict[str, int] = {}
    for key, run in groupby([row[0] for row in rows if row]):
        if key in sizes:
            line_numbers = [number for number, row in enumerate(rows, 1) if row]
            line = line_numbers[sum(sizes.values())]
            raise InputError(
                f"{file_name}, line {line}: the id {key:.60} comes again after other ids; "
                "give each utterance its own id, with its hypotheses together"
            )
        sizes[key] = len(list(run))
    texts = [row[1].rstrip() if len(row) > 1 else "" for row in rows if row]
    return NBest(list(sizes), sizes.values(), texts)
