"""Tell which form a file of n-best lists has, and read it."""

import os
from pathlib import Path

from manystream.rescoring.fields import id_of_file
from manystream.rescoring.json_lists import lists_from_json
from manystream.rescoring.json_records import opens_json
from manystream.rescoring.kaldi_tables import (
    Keyed,
    WordTable,
    archive_path,
    are_numbers,
    numbers_error,
    read_keyed,
    spelled,
)
from manystream.rescoring.nbest import Collector, NBest, all_texts, with_texts
from manystream.rescoring.nbest_beams import are_beams, is_pocketsphinx, pocketsphinx_list, read_beams
from manystream.rescoring.nbest_folders import read_folder
from manystream.rescoring.nbest_lines import (
    add_ranked,
    looks_ranked,
    parallel_scores,
    refuse_other_formats,
    with_repeated_ids,
)
from manystream.rescoring.nbest_tables import find_layout, read_table
from manystream.rescoring.recognised import held_text, recognised_texts
from manystream.runtime.errors import InputError, OptionError, require_choice
from manystream.runtime.files import FilePath, check_readable, display_name

FORMATS = ("auto", "json", "table", "kaldi", "rnnlm")


def _with_costs(lines: list[str], name: str, costs: list[FilePath], table: WordTable | None, encoding: str) -> NBest:
    entries, collector = spelled(_entries([line.split(None, 1) for line in lines]), table, name), Collector()
    columns = [parallel_scores(entries, read_keyed(path, encoding), display_name(path)) for path in costs]
    add_ranked(collector, entries, [[-cost for cost in column] for column in columns], name)
    return collector.finish(name)


def _entries(rows: list[list[str]]) -> list[Keyed]:
    return [Keyed(line, row[0], "".join(row[1:]).rstrip()) for line, row in enumerate(rows, 1) if row]


def _plain_lines(lines: list[str], name: str, format: str) -> NBest:
    rows, collector = [line.split(None, 1) for line in lines], Collector()
    keys = [row[0] for row in rows if row]
    if format == "kaldi" or (format == "auto" and looks_ranked(keys)):
        add_ranked(collector, _entries(rows), [], name)
    elif keys:
        return with_repeated_ids(rows, name)
    return collector.finish(name)


def _any_lines(lines: list[str], name: str) -> NBest:
    """Read lines of whichever form they show. `id words` comes last, since any text would pass for it."""
    if (texts := recognised_texts(lines, name, "hypothesis")) is not None:
        return NBest(list(texts), [1] * len(texts), list(texts.values()))
    if is_pocketsphinx(lines, name):
        collector = Collector()
        collector.add(id_of_file(name), pocketsphinx_list(enumerate(lines, 1), name), name)
        return collector.finish(name)
    if layout := find_layout(lines, name):
        return read_table(lines, layout, name)
    refuse_other_formats(lines, name)
    return _plain_lines(lines, name, "auto")


def _in_words(lists: NBest, table: WordTable | None, name: str) -> NBest:
    texts = all_texts(lists)
    if table is None or not table.is_needed_for(texts):
        return lists
    return with_texts(lists, [table.spell_text(text, name) for text in texts])


def refuse_numbers(lists: NBest, name: str) -> None:
    """Refuse lists that are most likely Kaldi's word numbers. Single digits may really have been spoken."""
    texts = all_texts(lists)
    if are_numbers(texts) and any(len(word) > 1 for text in texts for word in text.split()):
        raise numbers_error(name)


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
    """Read a file or a folder.

    For Kaldi's lists, `costs` are the acoustic and graph files, and `words` the table that turns numbers into words.
    For NeMo's beams, `manifest` gives the ids, and `beam_size` is checked against it.
    """
    require_choice("--format", format, FORMATS)
    path, cost_files = archive_path(path), [archive_path(file) for file in costs or ()]
    name, table = display_name(path), None if words is None else WordTable(words, encoding)
    if os.path.isdir(path):
        if costs:
            raise OptionError(f"--costs needs a file of hypotheses, and {name} is a folder; give that file")
        return read_folder(Path(path), table, encoding)
    for file in (path, *cost_files):
        check_readable(file)
    text = held_text(path, encoding)
    if format == "json" or (format == "auto" and opens_json(text)):
        if costs:
            raise OptionError(f"--costs needs Kaldi's lines of hypotheses, and {name} is JSON; leave it out")
        return _in_words(lists_from_json(text, name), table, name)
    lines = text.split("\n")
    del text
    if costs:
        return _with_costs(lines, name, cost_files, table, encoding)
    if format == "auto" and are_beams(lines):
        lists = read_beams(lines, name, manifest, beam_size, encoding)
    elif format == "table":
        if not (layout := find_layout(lines, name)):
            raise InputError(f"{name}: not a table of hypotheses; write id, rank, score, text in each row")
        lists = read_table(lines, layout, name)
    else:
        lists = _any_lines(lines, name) if format == "auto" else _plain_lines(lines, name, format)
    return _in_words(lists, table, name)
