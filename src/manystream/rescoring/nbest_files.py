"""Read n-best lists: JSON, JSON Lines, tables, Kaldi's parallel files, ESPnet's folders and rnnlm's lines."""

import os
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from manystream.rescoring.json_lists import lists_from_json
from manystream.rescoring.nbest import Collector, Hypothesis, NBest, as_score
from manystream.rescoring.nbest_tables import find_layout, read_table
from manystream.rescoring.transcripts import Keyed, WordTable, by_key, keyed_lines
from manystream.runtime.errors import InputError, OptionError, require_choice
from manystream.runtime.files import FilePath, check_readable, display_name, read_text

FORMATS = ("auto", "json", "table", "kaldi", "rnnlm")
# The names that Kaldi's scripts give to the outputs of nbest-to-linear.
_KALDI_FILES = (("words_text", "text", "words"), ("ac_cost", "acwt"), ("lm_cost", "lmwt.withlm", "lmwt"))
_RANKED_KEY = re.compile(r"(.+)-(0|[1-9]\d{0,8})")
_RANK_FOLDER = re.compile(r"(\d+)best_recog")
_TENSOR = re.compile(r"tensor\(([^,)]*).*\)")


def _scores(path: FilePath, entries: Iterable[Keyed], encoding: str, sign: int) -> list[float]:
    """For each entry, the number under its key in a parallel file."""
    name, found, scores = display_name(path), by_key(list(keyed_lines(path, encoding)), path), []
    for entry in entries:
        if entry.key not in found:
            raise InputError(f"{name}: no score for {entry.key:.60}; give the file that was written with the words")
        line, _, text = found[entry.key]
        scores.append(sign * as_score(_TENSOR.sub(r"\1", text), f"{name}, line {line}"))
    return scores


def _add_kaldi(
    collector: Collector, path: FilePath, entries: list[Keyed], costs: tuple[FilePath, ...] | None, encoding: str
) -> None:
    by_key(entries, path)
    columns = [_scores(file, entries, encoding, -1) for file in costs or ()]
    lists: dict[str, list[tuple[int, int, Hypothesis]]] = {}
    for entry, *scores in zip(entries, *columns, strict=True):
        if not (match := _RANKED_KEY.fullmatch(entry.key)):
            raise InputError(
                f"{display_name(path)}, line {entry.line}: {entry.key:.60} has no rank; write 'id-1 words'"
            )
        lists.setdefault(match[1], []).append((int(match[2]), entry.line, Hypothesis(entry.text, *scores)))
    for key, ranked in lists.items():
        collector.add(key, [item for _, _, item in sorted(ranked)], f"{display_name(path)}, line {ranked[0][1]}")


def _looks_ranked(keys: list[str]) -> bool:
    """Whether keys are `utterance-rank`: hardly any repeats, and each utterance has a first rank."""
    if len(set(keys)) < 0.75 * len(keys):
        return False
    matches = [match for key in keys if (match := _RANKED_KEY.fullmatch(key))]
    return len(matches) == len(keys) and {m[1] for m in matches} == {m[1] for m in matches if m[2] in "01"}


def _repeated_ids(rows: list[list[str]], name: str) -> NBest:
    """From each line's id and text, or less."""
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


def _spelled(entries: list[Keyed], table: WordTable | None, name: str) -> list[Keyed]:
    if table is None:
        return entries
    return [
        Keyed(line, key, " ".join(table.spell(word, f"{name}, line {line}") for word in text.split() if word != "0"))
        for line, key, text in entries
    ]


def _folder(folder: Path, table: WordTable | None, encoding: str) -> NBest:
    collector = Collector()
    ranks = [
        (int(m[1]), path) for path in sorted(folder.rglob("*best_recog")) if (m := _RANK_FOLDER.fullmatch(path.name))
    ]
    for _, job in groupby(sorted(ranks, key=lambda pair: (pair[1].parent, pair[0])), lambda pair: pair[1].parent):
        lists: dict[str, list[Hypothesis]] = {}
        for _, path in job:
            entries = list(by_key(list(keyed_lines(path / "text", encoding)), path / "text").values())
            for entry, score in zip(entries, _scores(path / "score", entries, encoding, 1), strict=True):
                lists.setdefault(entry.key, []).append(Hypothesis(entry.text, score))
        for key, hypotheses in lists.items():
            collector.add(key, hypotheses, str(path.parent))
    for job_folder in [] if ranks else [folder, *sorted(folder.glob("archives.*"))]:
        words, *costs = (
            next((job_folder / n for n in names if (job_folder / n).is_file()), None) for names in _KALDI_FILES
        )
        if words and costs[0] and costs[1]:
            entries = _spelled(list(keyed_lines(words, encoding)), table, str(words))
            _add_kaldi(collector, words, entries, (costs[0], costs[1]), encoding)
    if not collector.lists:
        raise InputError(
            f"{folder}: no lists in this folder; give one with ESPnet's 1best_recog, "
            "or with Kaldi's words_text, ac_cost and lm_cost"
        )
    return collector.finish(str(folder))


def read_nbest(
    path: FilePath,
    *,
    costs: tuple[FilePath, FilePath] | None = None,
    words: FilePath | None = None,
    format: str = "auto",
    encoding: str = "utf-8",
) -> NBest:
    """Read a file or a folder. For Kaldi's lists, `costs` are the acoustic and graph files, and `words` the
    table that turns numbers into words."""
    require_choice("--format", format, FORMATS)
    name, table = display_name(path), None if words is None else WordTable(words, encoding)
    if os.path.isdir(path):
        if costs:
            raise OptionError(f"--costs needs a file of hypotheses, and {name} is a folder; give that file")
        return _folder(Path(path), table, encoding)
    check_readable(path)
    text = "".join(read_text(path, encoding))
    if format == "json" or (format == "auto" and re.match(r"\s*[\[{]", text)):
        return lists_from_json(text, name)
    lines = text.split("\n")
    if format == "table" or (format == "auto" and not costs and not table):
        if layout := find_layout(lines):
            return read_table(lines, layout, name)
        if format == "table":
            raise InputError(f"{name}: not a table of hypotheses; write id, rank, score, text in each row")
    rows, collector = [line.split(None, 1) for line in lines], Collector()
    if table:
        spelled = _spelled([Keyed(n, row[0], "".join(row[1:])) for n, row in enumerate(rows, 1) if row], table, name)
        for line, key, words_text in spelled:
            rows[line - 1] = [key, words_text]
    keys = [row[0] for row in rows if row]
    if format == "kaldi" or costs or (format == "auto" and _looks_ranked(keys)):
        entries = [Keyed(line, row[0], "".join(row[1:]).rstrip()) for line, row in enumerate(rows, 1) if row]
        _add_kaldi(collector, path, entries, costs, encoding)
    elif keys:
        return _repeated_ids(rows, name)
    return collector.finish(name)
