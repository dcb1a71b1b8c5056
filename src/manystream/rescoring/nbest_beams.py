"""Read lists whose lines are a text and a score, with no id: NeMo's beam files, and pocketsphinx's n-best files."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from pathlib import PurePath

from manystream.rescoring.collector import Collector, Hypothesis, parse_score
from manystream.rescoring.json_records import opens_json, parse_records
from manystream.rescoring.nbest import NBest, build_nbest
from manystream.rescoring.nbest_lines import SAMPLE_LINES
from manystream.rescoring.recognised import read_whole_text
from manystream.runtime.errors import InputError, require_range
from manystream.runtime.files import FilePath, display_name
from manystream.runtime.wording import counted

_BEAM_LINE = re.compile(r"[^\t]*\t *(-\d+|-?\d+\.\d+)([eE][-+]?\d+)?\s*")
_POCKETSPHINX_LINE = re.compile(r"(?:(.*)\s)?(-\d{1,12}|0)")
# Pocketsphinx's scores are logs to base 1.0001, divided by 1024. They hold its language model with a weight of 9.5,
# so dividing by that puts them on the scale of a language model's.
_POCKETSPHINX_SCALE = math.log(1.0001) * 1024 / 9.5


def are_beams(lines: Iterable[str]) -> bool:
    """Return whether most of the first lines are a text, a tab and a score, as in NeMo's beam files."""
    sample = list(islice(filter(str.strip, lines), SAMPLE_LINES))
    matching = sum(_BEAM_LINE.fullmatch(line) is not None for line in sample)
    return 2 * matching > len(sample)


def _manifest_ids(manifest: FilePath, encoding: str) -> list[str]:
    file_name = display_name(manifest)
    text = read_whole_text(manifest, encoding)
    ids = [record.key for record in parse_records(text, file_name)] if opens_json(text) else []
    if not ids:
        raise InputError(f"{file_name}: not a manifest; NeMo's beams need the manifest that was decoded, as --manifest")
    return ids


def _parse_beam_line(line: str, location: str) -> Hypothesis:
    text, tab, score = line.rstrip().rpartition("\t")
    if not tab:
        raise InputError(f"{location}: expected a text, a tab and a score, as NeMo writes; repair or remove the line")
    return Hypothesis(text.strip(), parse_score(score, location))


def _has_rising_score(beam: Sequence[Hypothesis]) -> bool:
    scores = [hypothesis.score for hypothesis in beam if hypothesis.score is not None]
    return any(later > earlier for earlier, later in pairwise(scores))


def read_beams(
    lines: Sequence[str], file_name: str, manifest: FilePath | None, beam_size: int | None, encoding: str
) -> NBest:
    """Read NeMo's beam file, which has the same number of lines for each entry of its manifest, in that order."""
    require_range("--beam-size", beam_size, 1, 10**6)
    if manifest is None:
        raise InputError(f"{file_name}: has texts and scores but no ids, as NeMo's beams do; give their --manifest")
    ids = _manifest_ids(manifest, encoding)
    line_numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    size = beam_size or max(1, len(line_numbers) // len(ids))
    if size * len(ids) != len(line_numbers):
        raise InputError(
            f"{file_name}: its {counted(len(line_numbers), 'line is', 'lines are')} not "
            f"{beam_size or 'the same number'} for each of the {counted(len(ids), 'entry', 'entries')} "
            f"of {display_name(manifest)}; "
            "give the manifest that was decoded, and a file with whole beams"
        )
    collector = Collector()
    for key, start in zip(ids, range(0, len(line_numbers), size), strict=True):
        numbers = line_numbers[start : start + size]
        beam = [_parse_beam_line(lines[number - 1], f"{file_name}, line {number}") for number in numbers]
        location = f"{file_name}, line {numbers[0]}"
        # Falling scores show that the beams were cut apart at the right lines.
        if beam_size is None and _has_rising_score(beam):
            raise InputError(
                f"{location}: the scores of {key:.60} do not fall over {size} lines; check the manifest, "
                f"and if each beam does have {size} lines, add --beam-size {size}"
            )
        collector.add(key, beam, location)
    return build_nbest(collector, file_name)


def is_pocketsphinx(lines: Iterable[str], file_name: str) -> bool:
    """Return whether this is pocketsphinx's list. Only the file's ending tells its lines from `id words score`."""
    sample = islice(filter(None, map(str.strip, lines)), SAMPLE_LINES)
    return ".hyp" in PurePath(file_name).suffixes and all(map(_POCKETSPHINX_LINE.fullmatch, sample))


def parse_pocketsphinx(lines: Iterable[tuple[int, str]], file_name: str) -> list[Hypothesis]:
    """Return the distinct texts, best first. The file repeats a text for each timing, and is only roughly in order."""
    best_scores: dict[str, int] = {}
    for number, line in lines:
        if match := _POCKETSPHINX_LINE.fullmatch(line.strip()):
            text = "" if match[1] in (None, "(null)") else match[1].strip()
            score = int(match[2])
            best_scores[text] = max(score, best_scores.get(text, score))
        elif line.strip():
            raise InputError(
                f"{file_name}, line {number}: expected words and a score, as pocketsphinx writes to -nbestdir; "
                "repair this file, or move it away"
            )
    ranked = sorted(best_scores, key=best_scores.__getitem__, reverse=True)
    return [Hypothesis(text, best_scores[text] * _POCKETSPHINX_SCALE) for text in ranked]
