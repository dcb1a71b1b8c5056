"""Tell which format a file of n-best lists has, and read it."""

import os
from pathlib import Path

from manystream.rescoring.collector import Collector
from manystream.rescoring.fields import id_of_file
from manystream.rescoring.json_lists import add_records
from manystream.rescoring.json_records import opens_json, parse_records
from manystream.rescoring.kaldi_tables import (
    KeyedLine,
    WordTable,
    archive_path,
    are_word_numbers,
    missing_table_error,
    read_keyed,
    spell_entries,
)
from manystream.rescoring.nbest import NBest, all_texts, build_nbest, with_texts
from manystream.rescoring.nbest_beams import are_beams, is_pocketsphinx, parse_pocketsphinx, read_beams
from manystream.rescoring.nbest_folders import read_folder
from manystream.rescoring.nbest_lines import (
    add_ranked,
    group_by_id,
    look_up_scores,
    looks_ranked,
    refuse_other_formats,
)
from manystream.rescoring.nbest_tables import find_layout, read_table
from manystream.rescoring.recognised import read_whole_text, recognised_texts
from manystream.runtime.errors import InputError, OptionError, require_choice
from manystream.runtime.files import FilePath, check_readable, display_name

FORMATS = ("auto", "json", "table", "kaldi", "rnnlm")


def _keyed_lines(rows: list[list[str]]) -> list[KeyedLine]:
    """Number the rows that are not blank. A row is a line that was split once, after its first word."""
    return [KeyedLine(number, row[0], "".join(row[1:]).rstrip()) for number, row in enumerate(rows, 1) if row]


def _read_json(text: str, file_name: str) -> NBest:
    collector = Collector()
    add_records(collector, parse_records(text, file_name))
    return build_nbest(collector, file_name)


def _read_with_costs(
    lines: list[str], file_name: str, cost_files: list[FilePath], table: WordTable | None, encoding: str
) -> NBest:
    """Read Kaldi's `id-rank words` lines, with the acoustic and graph costs that other files hold."""
    entries = _keyed_lines([line.split(None, 1) for line in lines])
    entries = spell_entries(entries, table, file_name)
    score_columns = []
    for path in cost_files:
        costs = look_up_scores(entries, read_keyed(path, encoding), display_name(path))
        score_columns.append([-cost for cost in costs])
    collector = Collector()
    add_ranked(collector, entries, score_columns, file_name)
    return build_nbest(collector, file_name)


def _read_plain_lines(lines: list[str], file_name: str, format: str) -> NBest:
    """Read Kaldi's `id-rank words` or rnnlm's `id words`."""
    rows = [line.split(None, 1) for line in lines]
    keys = [row[0] for row in rows if row]
    collector = Collector()
    if format == "kaldi" or (format == "auto" and looks_ranked(keys)):
        add_ranked(collector, _keyed_lines(rows), [], file_name)
    elif keys:
        return group_by_id(rows, file_name)
    return build_nbest(collector, file_name)


def _read_any_lines(lines: list[str], file_name: str) -> NBest:
    """Read lines of whichever format they show. `id words` comes last, since any text would pass for it."""
    texts = recognised_texts(lines, file_name, "hypothesis")
    if texts is not None:
        return NBest(list(texts), [1] * len(texts), list(texts.values()))
    if is_pocketsphinx(lines, file_name):
        collector = Collector()
        collector.add(id_of_file(file_name), parse_pocketsphinx(enumerate(lines, 1), file_name), file_name)
        return build_nbest(collector, file_name)
    if layout := find_layout(lines, file_name):
        return read_table(lines, layout, file_name)
    refuse_other_formats(lines, file_name)
    return _read_plain_lines(lines, file_name, "auto")


def _read_lines(lines: list[str], file_name: str, format: str) -> NBest:
    """Read lines that need no second file."""
    if format == "auto":
        return _read_any_lines(lines, file_name)
    if format != "table":
        return _read_plain_lines(lines, file_name, format)
    layout = find_layout(lines, file_name)
    if layout is None:
        raise InputError(f"{file_name}: not a table of hypotheses; write id, rank, score, text in each row")
    return read_table(lines, layout, file_name)


def _spell_lists(lists: NBest, table: WordTable | None, file_name: str) -> NBest:
    """Return the lists in words, if they are in word numbers and there is a table."""
    texts = all_texts(lists)
    if table is None or not table.is_needed_for(texts):
        return lists
    return with_texts(lists, [table.spell_text(text, file_name) for text in texts])


def refuse_word_numbers(lists: NBest, name: str) -> None:
    """Refuse lists that are most likely Kaldi's word numbers. Single digits may really have been spoken."""
    texts = all_texts(lists)
    if are_word_numbers(texts) and any(len(word) > 1 for text in texts for word in text.split()):
        raise missing_table_error(name)


def read_nbest(
    path: FilePath,
    *,
    costs: tuple[FilePath, FilePath] | None = None,
    words: FilePath | None = None,
    manifest: FilePath | None = None,
    beam_size: int | None = None,
    format: str = "auto",
    encoding: str = "utf-8",
) -> NBest:
    """Read n-best lists from a file or a folder.

    For Kaldi's lists, `costs` are the acoustic and graph files, and `words` the table that turns numbers into words.
    For NeMo's beams, `manifest` gives the ids, and `beam_size` is checked against it.
    """
    require_choice("--format", format, FORMATS)
    path = archive_path(path)
    cost_files = [archive_path(file) for file in costs or ()]
    file_name = display_name(path)
    table = None if words is None else WordTable(words, encoding)
    if os.path.isdir(path):
        if costs:
            raise OptionError(f"--costs needs a file of hypotheses, and {file_name} is a folder; give that file")
        return read_folder(Path(path), table, encoding)

    for file in (path, *cost_files):
        check_readable(file)
    text = read_whole_text(path, encoding)
    if format == "json" or (format == "auto" and opens_json(text)):
        if costs:
            raise OptionError(f"--costs needs Kaldi's lines of hypotheses, and {file_name} is JSON; leave it out")
        return _spell_lists(_read_json(text, file_name), table, file_name)

    lines = text.split("\n")
    del text  # a large file must not stay in memory twice
    if costs:
        return _read_with_costs(lines, file_name, cost_files, table, encoding)
    if format == "auto" and are_beams(lines):
        lists = read_beams(lines, file_name, manifest, beam_size, encoding)
    else:
        lists = _read_lines(lines, file_name, format)
    return _spell_lists(lists, table, file_name)
