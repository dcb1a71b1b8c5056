"""Read n-best lists that are plain lines: Kaldi's `id-rank words`, and rnnlm's `id words`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice

from manystream.rescoring.kaldi_tables import Keyed, by_key
from manystream.rescoring.nbest import Collector, Hypothesis, NBest, as_score
from manystream.runtime.errors import InputError

FORMS = (
    "lists are read from JSON, tables of id, rank, score and text, lines of 'id words', "
    "and the files of ESPnet, icefall, Kaldi, NeMo, pocketsphinx, Vosk and Whisper"
)
SAMPLE_LINES = 200
_JUDGED_CHARACTERS = 500  # at each end of a line
_RANKED_KEY = re.compile(r"(.+)-(0|[1-9]\d{0,8})")
_TENSOR = re.compile(r"tensor\(([^,)]*+).*\)")
_NUMBER = r"[-+−]?\d++(?:[.,]\d++)?(?:e[-+]?\d++)?"
_SCORE = r"(?:[-−]\d++(?:[.,]\d++)?|\d++\.\d++)(?:e[-+]?\d++)?"  # a number that is unlikely to be a spoken word
# What a line is instead of `id words`. One line of these kinds is enough to tell.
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
    return bool(_LEADING_SCORE.match(text) or _TRAILING_SCORE.search(text[-60:]))


def _both_ends(line: str) -> str:
    return line[:_JUDGED_CHARACTERS] + line[_JUDGED_CHARACTERS:][-_JUDGED_CHARACTERS:]


def _first_cause(patterns: Mapping[str, str], line: str) -> str | None:
    return next((cause for cause, pattern in patterns.items() if re.match(pattern, line)), None)


def refuse_other_formats(lines: Iterable[str], name: str) -> None:
    """Any text splits into a first word and a rest, so the first lines must show that they are nothing else."""
    filled = ((number, _both_ends(text)) for number, line in enumerate(lines, 1) if (text := line.strip()))
    sample = list(islice(filled, SAMPLE_LINES))
    for patterns, most_allowed in ((_NEVER_WORDS, 0), (_SELDOM_WORDS, len(sample) / 2)):
        causes = [(number, cause) for number, line in sample if (cause := _first_cause(patterns, line))]
        if len(causes) > most_allowed:
            number, cause = causes[0]
            raise InputError(
                f"{name}, line {number}: {cause}, and is in no known format; {FORMS}. "
                "If these are 'id words' lines, add --format rnnlm"
            )


def looks_ranked(keys: Sequence[str]) -> bool:
    """Return whether keys are `utterance-rank`: hardly any repeats, and each utterance has a first rank."""
    if len(set(keys)) < 0.75 * len(keys):
        return False
    matches = [match for key in keys if (match := _RANKED_KEY.fullmatch(key))]
    with_first = {match[1] for match in matches if match[2] in ("0", "1")}
    return len(matches) == len(keys) and {match[1] for match in matches} == with_first


def parallel_scores(entries: Iterable[Keyed], scores: Mapping[str, Keyed], name: str) -> list[float]:
    """Return, for each entry, the number under its key in the file `name`."""
    found = []
    for entry in entries:
        if entry.key not in scores:
            raise InputError(f"{name}: no score for {entry.key:.60}; give the file that was written with the words")
        line, _, text = scores[entry.key]
        tensor = _TENSOR.fullmatch(text)  # ESPnet prints PyTorch's form of a number
        found.append(as_score(tensor[1] if tensor else text, f"{name}, line {line}"))
    return found


def add_ranked(collector: Collector, entries: list[Keyed], scores: Sequence[Sequence[float]], name: str) -> None:
    """Add hypotheses whose keys are `utterance-rank`. `scores` has no, one or two columns."""
    by_key(entries, name)
    lists: dict[str, list[tuple[int, int, Hypothesis]]] = {}
    for entry, *own_scores in zip(entries, *scores, strict=True):
        if not (match := _RANKED_KEY.fullmatch(entry.key)):
            raise InputError(f"{name}, line {entry.line}: {entry.key:.60} has no rank; write 'id-1 words'")
        lists.setdefault(match[1], []).append((int(match[2]), entry.line, Hypothesis(entry.text, *own_scores)))
    for key, ranked in lists.items():
        collector.add(key, [hypothesis for _, _, hypothesis in sorted(ranked)], f"{name}, line {ranked[0][1]}")


def with_repeated_ids(rows: list[list[str]], name: str) -> NBest:
    """Make lists from each line's id and text. A row is shorter if its text is empty or its line is blank."""
    sizes: dict[str, int] = {}
    for key, run in groupby([row[0] for row in rows if row]):
        if key in sizes:
            line = [number for number, row in enumerate(rows, 1) if row][sum(sizes.values())]
            raise InputError(
                f"{name}, line {line}: the id {key:.60} comes again after other ids; "
                "give each utterance its own id, with its hypotheses together"
            )
        sizes[key] = len(list(run))
    return NBest(list(sizes), sizes.values(), [row[1].rstrip() if len(row) > 1 else "" for row in rows if row])
