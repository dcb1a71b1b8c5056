"""Read lists whose lines are a text and a score, with no id: NeMo's beam files, and pocketsphinx's n-best files."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from pathlib import PurePath

from manystream.rescoring.json_records import file_records, opens_json
from manystream.rescoring.nbest import Collector, Hypothesis, NBest, as_score
from manystream.rescoring.nbest_lines import SAMPLE_LINES
from manystream.rescoring.recognised import held_text
from manystream.runtime.errors import InputError, require_range
from manystream.runtime.files import FilePath, display_name

_BEAM_LINE = re.compile(r"[^\t]*\t *(-\d+|-?\d+\.\d+)([eE][-+]?\d+)?\s*")
_POCKETSPHINX_LINE = re.compile(r"(?:(.*)\s)?(-\d{1,12}|0)")
# Pocketsphinx's scores are logs to base 1.0001, divided by 1024. They hold its language model with a weight of 9.5,
# so dividing by that puts them on the scale of a language model's.
_POCKETSPHINX_SCALE = math.log(1.0001) * 1024 / 9.5


def are_beams(lines: Iterable[str]) -> bool:
    sample = list(islice(filter(str.strip, lines), SAMPLE_LINES))
    return 2 * sum(_BEAM_LINE.fullmatch(line) is not None for line in sample) > len(sample)


def _manifest_ids(manifest: FilePath, encoding: str) -> list[str]:
    name, text = display_name(manifest), held_text(manifest, encoding)
    if not opens_json(text) or not (ids := [record.key for record in file_records(text, name)]):
        raise InputError(f"{name}: not a manifest; NeMo's beams need the manifest that was decoded, as --manifest")
    return ids


def _beam(line: str, place: str) -> Hypothesis:
    text, tab, score = line.rstrip().rpartition("\t")
    if not tab:
        raise InputError(f"{place}: expected a text, a tab and a score, as NeMo writes; repair or remove the line")
    return Hypothesis(text.strip(), as_score(score, place))


def read_beams(
    lines: Sequence[str], name: str, manifest: FilePath | None, beam_size: int | None, encoding: str
) -> NBest:
    """NeMo writes the same number of lines for each entry of its manifest, in the manifest's order."""
    require_range("--beam-size", beam_size, 1, 10**6)
    if manifest is None:
        raise InputError(f"{name}: has texts and scores but no ids, as NeMo's beams do; give their --manifest")
    ids = _manifest_ids(manifest, encoding)
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    size = beam_size or max(1, len(numbers) // len(ids))
    if size * len(ids) != len(numbers):
        raise InputError(
            f"{name}: its {len(numbers):,} lines are not {beam_size or 'the same number'} for each of the {len(ids):,} "
            f"entries of {display_name(manifest)}; give the manifest that was decoded, and a file with whole beams"
        )
    collector = Collector()
    for key, start in zip(ids, range(0, len(numbers), size), strict=True):
        place = f"{name}, line {numbers[start]}"
        beam = [_beam(lines[number - 1], f"{name}, line {number}") for number in numbers[start : start + size]]
        # Falling scores show that the beams were cut apart at the right lines.
        if beam_size is None and any(after.score > before.score for before, after in pairwise(beam)):  # type: ignore[operator]
            raise InputError(
                f"{place}: the scores of {key:.60} do not fall over {size} lines; check the manifest, "
                f"and if each beam does have {size} lines, add --beam-size {size}"
            )
        collector.add(key, beam, place)
    return collector.finish(name)


def is_pocketsphinx(lines: Iterable[str], name: str) -> bool:
    """Only the file's ending tells its lines from `id words score`."""
    sample = islice(filter(None, map(str.strip, lines)), SAMPLE_LINES)
    return ".hyp" in PurePath(name).suffixes and all(map(_POCKETSPHINX_LINE.fullmatch, sample))


def pocketsphinx_list(lines: Iterable[tuple[int, str]], name: str) -> list[Hypothesis]:
    """Return the distinct texts, best first. The file repeats a text for each timing, and is only roughly in order."""
    scores: dict[str, int] = {}
    for number, line in lines:
        if match := _POCKETSPHINX_LINE.fullmatch(line.strip()):
            text = "" if match[1] in (None, "(null)") else match[1].strip()
            scores[text] = max(int(match[2]), scores.get(text, int(match[2])))
        elif line.strip():
            raise InputError(
                f"{name}, line {number}: expected words and a score, as pocketsphinx writes to -nbestdir; "
                "repair this file, or move it away"
            )
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    return [Hypothesis(text, scores[text] * _POCKETSPHINX_SCALE) for text in ranked]
